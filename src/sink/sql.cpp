// The sql sink: runs a statement for each event, in the transaction that moves the cursor.
// Each ${...} becomes a bind parameter, so no value is ever part of the statement's text.
#include <map>

#include "catalog/load.h"
#include "expr/template_set.h"
#include "pg/sql.h"
#include "pg/text.h"
#include "pg/transaction.h"
#include "pg/user_code.h"
#include "sink/database/output_table.h"
#include "sink/database/target.h"

extern "C" {
#include <catalog/pg_type.h>
#include <executor/spi.h>
#include <nodes/makefuncs.h>
#include <parser/parse_node.h>
#include <parser/parsetree.h>
#include <utils/lsyscache.h>
#include <utils/plancache.h>
}

namespace mdm::sink {

namespace {

// Plans and the parser's allocations live until it ends.
class Connection {
  public:
    Connection() {
        pg::call([] { SPI_connect(); });
    }
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection() {
        if (!pg::unwinding()) {
            SPI_finish();
        }
    }
};

// One statement, prepared for one shape inside a Connection. The plan points back to it.
class Statement {
  public:
    Statement(expr::Template& source, const Shape& shape, const std::string& subject) : source_(source) {
        std::string sql = source.literal(0);
        for (size_t i = 0; i < source.size(); ++i) {
            types_.push_back(source.type(i, shape));
            sql += concat("($", i + 1, ')', source.literal(i + 1));
        }
        used_.resize(types_.size());
        const char* text = pg::to_server(sql);
        try {
            plan_ = pg::call([&] { return SPI_prepare_params(text, set_up_parser, this, 0); });
        } catch (const Error& error) {
            // Never permanent: the tables are at fault, not the event.
            throw Error(error.permanent() ? sqlstate::syntax_error : error.code(),
                        concat(subject, " is not valid: ", error.message()), error.hint(), error.detail());
        }
        inspect(subject);
        parameters_ = pg::call([&] { return makeParamList(static_cast<int>(types_.size())); });
    }
    Statement(const Statement&) = delete;
    Statement& operator=(const Statement&) = delete;
    ~Statement() = default;

    // The tables that it inserts into, updates or deletes from.
    const std::vector<Oid>& written() const { return written_; }

    void run(const Event& event) {
        for (size_t i = 0; i < types_.size(); ++i) {
            const expr::TypedDatum value = source_.datum(i, event);
            parameters_->params[i] = {value.datum, value.null, PARAM_FLAG_CONST, types_[i]};
        }
        pg::call([&] {
            SPIExecuteOptions options{};
            options.params = parameters_;
            options.dest = None_Receiver;
            if (const int status = SPI_execute_plan_extended(plan_, &options); status < 0) {
                elog(ERROR, "SPI_execute_plan_extended failed: %s", SPI_result_code_string(status));
            }
            SPI_freetuptable(SPI_tuptable);
        });
    }

  private:
    static void set_up_parser(ParseState* parser, void* self) {
        parser->p_ref_hook_state = self;
        parser->p_paramref_hook = resolve_parameter;
    }

    static Node* resolve_parameter(ParseState* parser, ParamRef* reference) {
        auto& self = *static_cast<Statement*>(parser->p_ref_hook_state);
        const auto index = static_cast<size_t>(reference->number) - 1;
        if (index >= self.types_.size()) {
            return nullptr;
        }
        self.used_[index] = true;
        if (self.types_[index] == UNKNOWNOID) {
            return reinterpret_cast<Node*>(makeNullConst(UNKNOWNOID, -1, InvalidOid));
        }
        Param* parameter = makeNode(Param);
        parameter->paramkind = PARAM_EXTERN;
        parameter->paramid = reference->number;
        parameter->paramtype = self.types_[index];
        parameter->paramtypmod = -1;
        parameter->paramcollid = get_typcollation(parameter->paramtype);
        parameter->location = reference->location;
        return reinterpret_cast<Node*>(parameter);
    }

    void inspect(const std::string& subject) {
        constexpr std::array allowed{CMDTAG_INSERT, CMDTAG_UPDATE, CMDTAG_DELETE,
                                     CMDTAG_MERGE,  CMDTAG_SELECT, CMDTAG_CALL};
        const List* sources = SPI_plan_get_plan_sources(plan_);
        bool runnable = sources != NIL;
        for (int i = 0; i < list_length(sources); ++i) {
            const auto* source = static_cast<const CachedPlanSource*>(list_nth(sources, i));
            runnable = runnable && std::ranges::count(allowed, source->commandTag) > 0;
            for (int k = 0; k < list_length(source->query_list); ++k) {
                note_written(*static_cast<const Query*>(list_nth(source->query_list, k)));
            }
        }
        if (!runnable) {
            throw Error(sqlstate::feature_not_supported,
                        concat(subject, " must be INSERT, UPDATE, DELETE, MERGE, SELECT or CALL"),
                        "For anything else, call a function.");
        }
        if (const auto unused = std::ranges::find(used_, false); unused != used_.end()) {
            throw Error(
                sqlstate::syntax_error,
                concat("${...} number ", unused - used_.begin() + 1, " in the ", subject,
                       " is inside quotes or a comment"),
                "It is a bind parameter: write ${new.name}, not '${new.name}', and join text with ||.");
        }
    }

    // NOLINTNEXTLINE(misc-no-recursion): as deep as the parser went
    void note_written(const Query& query) {
        if (query.resultRelation > 0) {
            written_.push_back(rt_fetch(query.resultRelation, query.rtable)->relid);
        }
        for (int i = 0; i < list_length(query.cteList); ++i) {
            const auto* with = static_cast<const CommonTableExpr*>(list_nth(query.cteList, i));
            note_written(*reinterpret_cast<const Query*>(with->ctequery));
        }
    }

    expr::Template& source_;
    std::vector<Oid> types_;
    std::vector<bool> used_;
    std::vector<Oid> written_;
    SPIPlanPtr plan_ = nullptr;
    ParamListInfo parameters_ = nullptr;
};

class SqlSink final : public DatabaseSink {
  public:
    SqlSink(const Spec& spec, std::string schema)
        : config_(spec.kept_config),
          handler_(spec.config.handler_of(spec.publisher)),
          subject_(concat("statement of publisher ", in_quotes(spec.publisher.name))),
          schema_(std::move(schema)),
          templates_(spec.publisher_options, "statement", spec.publisher.name),
          timeout_(pg::read_timeout(spec.publisher_options)) {}

    void check(const std::vector<ShapePtr>& entities) {
        templates_.check(entities);
        const Connection connection;
        Plans plans;
        for (const ShapePtr& shape : entities) {
            prepare(*shape, plans);
        }
    }

    // Statements are prepared for each delivery, so the tables that were checked stay locked while they run.
    void write(const Messages& /*messages*/, std::span<const Unit> units) override {
        const pg::Deadline deadline(timeout_);
        const Connection connection;
        Plans plans;
        std::vector<std::pair<const Event*, Prepared*>> steps;
        for (const Unit& unit : units) {
            for (const Event* event : unit.events) {
                steps.emplace_back(event, &prepare(*event->shape, plans));
            }
        }
        for (auto step = steps.begin(); step != steps.end();) {
            const Oid role = step->second->role;
            pg::run_user_code(handler_.owner, role, schema_, [&] {
                for (; step != steps.end() && step->second->role == role; ++step) {
                    step->second->statement->run(*step->first);
                }
            });
        }
    }

  private:
    struct Prepared {
        std::unique_ptr<Statement> statement;
        Oid role = InvalidOid;
    };
    using Plans = std::map<uint64_t, Prepared>;  // by Shape::serial

    Prepared& prepare(const Shape& shape, Plans& plans) {
        Prepared& prepared = plans[shape.serial];
        if (!prepared.statement) {
            pg::run_user_code(handler_.owner, handler_.owner, schema_, [&] {
                prepared.statement = std::make_unique<Statement>(templates_.of(shape), shape, subject_);
            });
            prepared.role = role_for(prepared.statement->written());
        }
        return prepared;
    }

    // The least trusted among the owners of the tables, whose triggers will run.
    Oid role_for(const std::vector<Oid>& tables) const {
        Oid role = handler_.owner;
        for (const Oid relid : tables) {
            database::check_not_captured(relid, database::captured_tables(*config_, handler_), handler_);
            role = pg::role_to_write(role, relid);
        }
        return role;
    }

    catalog::ConfigPtr config_;
    const catalog::Handler& handler_;
    std::string subject_;
    std::string schema_;
    expr::TemplateSet templates_;
    Duration timeout_;
};

std::optional<ResolvedTarget> set_up(const Spec& spec) {
    if (!spec.publisher.traits().plain_events) {
        catalog::refuse(
            spec.publisher,
            concat("cannot send format ", in_quotes(spec.publisher.format), " to the sql sink"),
            "A statement runs for each event: pass format => 'event'. For whole messages, use the "
            "function sink.");
    }
    const std::string schema =
        spec.publisher.target_schema.empty() ? database::creation_schema() : spec.publisher.target_schema;
    std::vector<ShapePtr> entities;
    for (const int32_t entity : spec.config.entities_of(spec.publisher)) {
        entities.push_back(catalog::shape_of(spec.config.entity(entity)));
    }
    SqlSink(spec, schema).check(entities);
    return ResolvedTarget{schema, spec.publisher.target};
}

}  // namespace

extern const SinkType sql_sink{
    .name = "sql",
    .built_in = true,
    .runs_user_code = true,
    .carrier = {.reads_rows = true},
    .set_up = set_up,
    .open_database = [](const Spec& spec) -> std::unique_ptr<DatabaseSink> {
        return std::make_unique<SqlSink>(spec, spec.publisher.target_schema);
    },
};

}  // namespace mdm::sink
