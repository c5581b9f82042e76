#include "expr/expression.h"

#include "core/meta_value.h"
#include "core/sql_spelling.h"
#include "expr/name_resolution.h"
#include "expr/nodes.h"
#include "expr/purity.h"
#include "expr/time_limit.h"
#include "pg/backend.h"
#include "pg/text.h"

extern "C" {
#include <catalog/pg_language.h>
#include <catalog/pg_proc.h>
#include <catalog/pg_type.h>
#include <executor/executor.h>
#include <mb/pg_wchar.h>
#include <optimizer/optimizer.h>
#include <parser/parse_coerce.h>
#include <parser/parse_collate.h>
#include <parser/parse_expr.h>
#include <parser/parser.h>
#include <utils/builtins.h>
#include <utils/fmgroids.h>
#include <utils/guc.h>
#include <utils/lsyscache.h>
#include <utils/snapmgr.h>
#include <utils/syscache.h>
}

namespace mdm::expr {
namespace {

using From = Input::From;

// In the grammar, nothing can follow the expression in this statement. It is parsed, and never run.
constexpr std::string_view statement_prefix = "ALTER DOMAIN d SET DEFAULT ";

void pin_parser_settings(const pg::LocalSettings& settings) {
    settings.set("search_path", "pg_catalog, pg_temp");
    settings.set("standard_conforming_strings", "on");
    settings.set("array_nulls", "on");
    // Setting this one reads a file.
    if (std::string_view(pg::call([] { return GetConfigOption("timezone_abbreviations", false, false); })) !=
        "Default") {
        settings.set("timezone_abbreviations", "Default");
    }
    pg::pin_output_settings(false);
}

ParseState* parser_for(const char* statement) {
    ParseState* parser = make_parsestate(nullptr);
    parser->p_sourcetext = statement;
    return parser;
}

Node* parse(ParseState* parser) {
    const List* statements = raw_parser(parser->p_sourcetext, RAW_PARSE_DEFAULT);
    Node* first = linitial_node(RawStmt, statements)->stmt;
    if (list_length(statements) != 1 || !IsA(first, AlterDomainStmt)) {
        refuse(parser, -1, ERRCODE_SYNTAX_ERROR, "text is not one expression");
    }
    return castNode(AlterDomainStmt, first)->def;
}

Node* coerce_result(ParseState* parser, Node* value, Expression::Wanted wanted) {
    const Oid type = exprType(value);
    if (wanted == Expression::Wanted::any_type) {
        const bool is_string = type == UNKNOWNOID && !IsA(value, Const);
        return is_string ? coerce_to_specific_type(parser, value, TEXTOID, "a template") : value;
    }
    Node* condition = coerce_to_target_type(parser, value, type, BOOLOID, -1, COERCION_ASSIGNMENT,
                                            COERCE_IMPLICIT_CAST, -1);
    if (condition == nullptr) {
        refuse(parser, exprLocation(value), ERRCODE_DATATYPE_MISMATCH,
               psprintf("the result must be boolean, not %s", format_type_be(type)));
    }
    return condition;
}

bool is_not_internal(Oid function, void* /*context*/) {
    return GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(function)) != INTERNALlanguageId;
}

// Leakproof functions are comparisons and the like, which take no longer than reading their arguments.
bool can_be_slow(Oid function, void* /*context*/) {
    return !get_func_leakproof(function);
}

// NOLINTNEXTLINE(misc-no-recursion)
bool calls_any(Node* node, check_function_callback* test) {
    return node != nullptr && (check_functions_in_node(node, *test, nullptr) ||
                               expression_tree_walker(node, tree_callback(calls_any), test));
}

bool calls(Node* node, check_function_callback test) {
    return calls_any(node, &test);
}

// A bad pattern would otherwise show only when the first row arrives.
// NOLINTNEXTLINE(misc-no-recursion)
bool try_patterns(Node* node, ParseState* parser) {
    if (node == nullptr) {
        return false;
    }
    const auto* match = reinterpret_cast<OpExpr*>(node);
    if (IsA(node, OpExpr) && (match->opfuncid == F_TEXTREGEXEQ || match->opfuncid == F_TEXTREGEXNE ||
                              match->opfuncid == F_TEXTICREGEXEQ || match->opfuncid == F_TEXTICREGEXNE)) {
        const auto* pattern = static_cast<Const*>(lsecond(match->args));
        if (IsA(pattern, Const) && !pattern->constisnull) {
            ParseCallbackState position;
            setup_parser_errposition_callback(&position, parser, match->location);
            OidFunctionCall2Coll(match->opfuncid, match->inputcollid, CStringGetTextDatum(""),
                                 pattern->constvalue);
            cancel_parser_errposition_callback(&position);
        }
    }
    return expression_tree_walker(node, tree_callback(try_patterns), parser);
}

// PostgreSQL counts characters of the statement, from 1.
size_t source_offset(const RewrittenExpression& rewritten, const char* statement, int position) {
    const int bytes =
        pg_mbcharcliplen(statement, static_cast<int>(std::strlen(statement)), std::max(position - 1, 0));
    const size_t offset = pg::to_utf8({statement, static_cast<size_t>(bytes)}).size();
    return rewritten
        .origins[std::min(offset - std::min(offset, statement_prefix.size()), rewritten.sql.size())];
}

std::string spelling_for(const Error& error, std::string_view text, size_t offset) {
    // Only text lacks a + that another language has.
    const bool plus_of_other_types = text.substr(offset).starts_with('+') &&
                                     error.message().find("text") == std::string::npos &&
                                     error.message().find("character") == std::string::npos &&
                                     error.message().find("unknown") == std::string::npos;
    return plus_of_other_types ? "" : sql_spelling_hint(text, offset);
}

template <typename Row>
Row pick_row(From from, Row old_row, Row new_row, bool has_new) {
    return from == From::new_row || (from == From::current_row && has_new) ? new_row : old_row;
}

Names with_renames(Names names, const catalog::Filter& filter) {
    names.renames = filter.renames;
    return names;
}

}  // namespace

Expression::Expression(const SourceText& source, TextRange range, const Names& names, Wanted wanted) {
    const RewrittenExpression rewritten = rewrite_expression(source, range);
    const pg::InMemory in_memory(memory_.get());
    const pg::LocalSettings settings;
    pin_parser_settings(settings);

    const char* statement = pg::to_server(concat(statement_prefix, rewritten.sql));
    // The position is read before the callbacks of a calling function take it for one in their own text.
    int position = 0;
    ErrorContextCallback note_position{
        .previous = error_context_stack,
        .callback = [](void* into) { *static_cast<int*>(into) = geterrposition(); },
        .arg = &position};
    const auto build = [&] {
        // The fence takes the callback off again.
        pg::call([&] {
            error_context_stack = &note_position;
            pg::with_snapshot(true, [&] { compile(statement, names, wanted); });
        });
    };
    identity_ = std::hash<std::string>()(rewritten.sql) + (names.shape != nullptr ? names.shape->relid : 0);
    try {
        // Planning works out what is constant. Set-up refuses where that is slow, so workers need not look.
        pg::in_worker() ? build() : within_time_limit(identity_, build);
    } catch (const pg::Error& error) {
        if (is_interruption(error)) {
            throw;
        }
        const size_t offset = source_offset(rewritten, statement, position);
        const std::string spelling = position > 0 ? spelling_for(error, source.text, offset) : "";
        throw source.error_at(offset, error.code(), error.message(),
                              spelling.empty() ? error.hint() : spelling);
    }

    slots_.resize(bindings_.inputs.size());
    for (size_t i = 0; i < slots_.size(); ++i) {
        const Input& input = bindings_.inputs[i];
        slots_[i].param.ptype = input.type;
        slots_[i].attribute = input.from == From::meta ? 0 : names.shape->columns[input.column].attnum - 1;
    }
}

Expression::Expression(const catalog::Filter& filter, std::string_view subject, Names names)
    : Expression({filter.text, subject}, {0, filter.text.size()}, with_renames(names, filter),
                 Wanted::boolean) {}

void Expression::compile(const char* statement, const Names& names, Wanted wanted) {
    ParseState* parser = parser_for(statement);
    Node* tree = transformExpr(parser, bind(parser, parse(parser), names, bindings_), EXPR_KIND_OTHER);
    // Planning evaluates constants, so nothing is planned before it is known to be pure.
    tree = purify(parser, coerce_result(parser, tree, wanted));
    assign_expr_collations(parser, tree);
    analysed_ = tree;
    type_ = exprType(tree);
    is_input_ = IsA(tree, Param) && bindings_.inputs.size() == 1;

    tree = as_node(expression_planner(reinterpret_cast<Expr*>(tree)));
    convert_saop_to_hashed_saop(tree);
    try_patterns(tree, parser);
    needs_snapshot_ = calls(tree, is_not_internal);
    is_timed_ = calls(tree, can_be_slow);
    program_ = ExecInitExpr(reinterpret_cast<Expr*>(tree), nullptr);

    ParamListInfo parameters = makeParamList(0);
    parameters->numParams = static_cast<int>(bindings_.inputs.size());
    parameters->paramFetch = fetch;
    parameters->paramFetchArg = this;
    context_ = CreateStandaloneExprContext();
    context_->ecxt_param_list_info = parameters;
}

ParamExternData* Expression::fetch(ParamListInfo list, int number, bool /*speculative*/,
                                   ParamExternData* /*spare*/) {
    auto* self = static_cast<Expression*>(list->paramFetchArg);
    Slot& slot = self->slots_[number - 1];
    if (slot.unavailable) [[unlikely]] {
        self->unavailable_ = &self->bindings_.inputs[number - 1];
    }
    return &slot.param;
}

void Expression::load_json(size_t index, const Value& value) {
    Slot& slot = slots_[index];
    slot.unavailable = value.state == Value::State::unavailable;
    slot.param.isnull = !value.present();
    if (value.present()) {
        const pg::InMemory in_memory(context_->ecxt_per_tuple_memory);
        if (!slot.decoder) {
            slot.decoder.emplace(slot.param.ptype, -1);
        }
        slot.param.value = slot.decoder->decode(value.json());
    }
}

void Expression::load_meta(size_t index, const Event& event) {
    json_.clear();
    const bool present = append_derived_meta(json_, event, bindings_.inputs[index].meta);
    load_json(index, present ? Value::of(json_.view()) : Value{});
}

Expression::Result Expression::run() {
    Result result;
    unavailable_ = nullptr;
    const pg::InMemory in_memory(context_->ecxt_per_tuple_memory);
    const auto execute = [&] {
        pg::call([&] {
            pg::with_snapshot(needs_snapshot_,
                              [&] { result.value = ExecEvalExpr(program_, context_, &result.null); });
        });
    };
    is_timed_ ? within_time_limit(identity_, execute) : execute();
    result.unavailable = unavailable_;
    return result;
}

Expression::Result Expression::evaluate(const Event& event, const pg::Datums* old_row,
                                        const pg::Datums* new_row) {
    ResetExprContext(context_);
    for (size_t i = 0; i < slots_.size(); ++i) {
        const From from = bindings_.inputs[i].from;
        if (from == From::meta) {
            load_meta(i, event);
            continue;
        }
        Slot& slot = slots_[i];
        const pg::Datums* row = pick_row(from, old_row, new_row, new_row != nullptr);
        slot.unavailable = row != nullptr && row->unavailable != nullptr && row->unavailable[slot.attribute];
        slot.param.isnull = row == nullptr || row->nulls[slot.attribute];
        slot.param.value = slot.param.isnull ? 0 : row->values[slot.attribute];
    }
    return run();
}

Expression::Result Expression::evaluate(const Event& event) {
    ResetExprContext(context_);
    for (size_t i = 0; i < slots_.size(); ++i) {
        if (const Input& input = bindings_.inputs[i]; input.from == From::meta) {
            load_meta(i, event);
        } else {
            load_json(i, stored_value(input, event));
        }
    }
    return run();
}

Bindings survey(std::string_view text) {
    const RewrittenExpression rewritten = rewrite_expression({text, "expression"}, {0, text.size()});
    const pg::Memory memory;
    const pg::InMemory in_memory(memory.get());
    const pg::LocalSettings settings;
    pin_parser_settings(settings);
    const char* statement = pg::to_server(concat(statement_prefix, rewritten.sql));
    Bindings bindings;
    pg::call([&] {
        ParseState* parser = parser_for(statement);
        bind(parser, parse(parser), {}, bindings);
    });
    return bindings;
}

Value stored_value(const Input& input, const Event& event) {
    const Row old_row = event.has(event_flag::has_old) ? event.old_row : Row();
    const Row new_row = event.has(event_flag::has_new) ? event.new_row : Row();
    const Row row = pick_row(input.from, old_row, new_row, !new_row.empty());
    return row.empty() ? Value{} : row[input.column];
}

void warn_of_lacking(std::string_view subject, const Shape& entity, const std::vector<std::string>& columns) {
    for (const std::string& column : columns) {
        pg::report(WARNING,
                   concat("entity ", in_quotes(entity.entity), " has no column ", in_quotes(column),
                          ", so it is null there in the ", subject),
                   hint_for_lacking(column, entity));
    }
}

void warn_of_pitfalls(std::string_view subject, const std::set<Pitfall>& pitfalls) {
    for (const Pitfall& pitfall : pitfalls) {
        pg::report(WARNING, concat("in the ", subject, ", ", pitfall.problem), pitfall.hint);
    }
}

}  // namespace mdm::expr
