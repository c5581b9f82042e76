// The function sink: calls f(batch jsonb) for each delivery, in the transaction that moves the cursor.
#include "core/event_json.h"
#include "core/json.h"
#include "pg/sql.h"
#include "pg/text.h"
#include "pg/transaction.h"
#include "pg/user_code.h"
#include "sink/database/target.h"

extern "C" {
#include <catalog/pg_proc.h>
#include <storage/lmgr.h>
#include <utils/fmgrprotos.h>
}

namespace mdm::sink {

namespace {

struct Function {
    Oid oid = InvalidOid;
    Oid role = InvalidOid;  // that runs it
    std::string name;
};

[[noreturn]] void throw_missing(const std::string& name) {
    throw Error(sqlstate::undefined_function, concat("target function ", name, "(jsonb) does not exist"),
                "Create a function that takes one argument of type jsonb.");
}

Function find_function(const ResolvedTarget& place, Oid handler_owner) {
    database::check_name_length("function", place.name, "Choose a shorter target.");
    const pg::Result found = pg::query(R"(
        SELECT p.oid, p.proowner, p.prokind = 'f' AND NOT p.proretset AND p.prorettype <> 'trigger'::regtype,
          has_function_privilege($3, p.oid, 'EXECUTE') AND has_schema_privilege($3, n.oid, 'USAGE')
        FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
        WHERE n.nspname = $1::name AND p.proname = $2::name AND p.pronargs = 1
          AND p.proargtypes[0] = 'jsonb'::regtype)",
                                       {place.schema, place.name, handler_owner});
    if (found.rows.empty()) {
        throw_missing(database::quoted(place));
    }
    const pg::ResultRow& row = found.rows[0];
    const std::string name = database::quoted(place) + "(jsonb)";
    if (!row.boolean(2)) {
        throw Error(sqlstate::wrong_object_type, concat("target ", name, " is not a plain function"),
                    "Use a function that returns void or one value. It may CALL a procedure.");
    }
    if (!row.boolean(3)) {
        throw Error(sqlstate::insufficient_privilege,
                    concat("the handler's owner ", in_quotes(pg::role_name(handler_owner)),
                           " may not call target function ", name),
                    "Grant it EXECUTE on the function, and USAGE on its schema.");
    }
    return {row.oid(0), pg::role_to_run(handler_owner, row.oid(1), "target function " + name), name};
}

// By OID, so that the function that was checked is the one that runs.
void call_function(Oid oid, Datum batch) {
    pg::call([&] {
        LockDatabaseObject(ProcedureRelationId, oid, 0, AccessShareLock);
        FmgrInfo function;
        fmgr_info(oid, &function);
        auto* call = static_cast<FunctionCallInfo>(palloc0(SizeForFunctionCallInfo(1)));
        InitFunctionCallInfoData(*call, &function, 1, InvalidOid, nullptr, nullptr);
        call->args[0] = {.value = batch, .isnull = false};
        FunctionCallInvoke(call);
    });
}

class FunctionSink final : public DatabaseSink {
  public:
    explicit FunctionSink(const Spec& spec)
        : owner_(spec.config.handler_of(spec.publisher).owner),
          schema_(spec.publisher.target_schema),
          payload_(spec.payload),
          timeout_(pg::read_timeout(spec.publisher_options)) {}

    void write(const Messages& messages, std::span<const Unit> /*units*/) override {
        const pg::Deadline deadline(timeout_);
        database::for_each_target(messages, SIZE_MAX, [&](const std::string& target, auto part) {
            const pg::ScratchMemory memory;
            const Function function = find_function({schema_, target}, owner_);
            const Datum batch = to_jsonb(function, messages, part);
            pg::run_user_code(owner_, function.role, schema_, [&] { call_function(function.oid, batch); });
        });
    }

  private:
    Datum to_jsonb(const Function& function, const Messages& messages,
                   std::span<const Message* const> part) const {
        Buffer array;
        array.append('[');
        for (const Message* message : part) {
            const std::string_view value = messages.text(message->value.value_or(Slice()));
            if (payload_.syntax == Payload::Syntax::json) {
                array.append(value);
            } else {
                append_json_string(array, value);
            }
            array.append(',');
        }
        close_json(array, ']');
        const std::string_view json =
            payload_.one_per_delivery ? array.view().substr(1, array.size() - 2) : array.view();
        try {
            const char* text = pg::to_server(json);
            return pg::call([&] { return DirectFunctionCall1(jsonb_in, CStringGetDatum(text)); });
        } catch (const Error& error) {
            throw Error(error.code(),
                        concat("the jsonb argument of ", function.name,
                               " cannot hold the message: ", error.message()),
                        error.hint(), error.detail());
        }
    }

    Oid owner_;
    std::string schema_;
    Payload payload_;
    Duration timeout_;
};

// By the caller's search path.
std::string find_schema(const std::string& function) {
    const pg::Result found = pg::execute(R"(
        SELECT n.nspname
        FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
        WHERE p.oid = pg_catalog.to_regprocedure($1)::pg_catalog.oid)",
                                         {pg::quote_name(function) + "(pg_catalog.jsonb)"});
    if (found.rows.empty()) {
        throw_missing(pg::quote_name(function));
    }
    return found.rows[0].text(0);
}

std::optional<ResolvedTarget> set_up(const Spec& spec) {
    pg::read_timeout(spec.publisher_options);
    if (spec.payload.tombstones) {
        catalog::refuse(spec.publisher, "cannot send tombstones to a function",
                        "A function gets only the values of messages. Use another sink, or set the option "
                        "\"tombstones\" to false if the format has it.");
    }
    ResolvedTarget target = database::parse_target(spec.publisher);
    if (spec.publisher.target_schema.empty() && target.name.ends_with("(jsonb)")) {
        target.name.resize(target.name.rfind('('));
    }
    const std::vector<std::string> names = database::known_routes(spec, target.name);
    if (target.schema.empty()) {
        target.schema = names.empty() ? database::creation_schema() : find_schema(names.front());
    }
    for (const std::string& name : names) {
        find_function({target.schema, name}, spec.config.handler_of(spec.publisher).owner);
    }
    return target;
}

}  // namespace

extern const SinkType function_sink{
    .name = "function",
    .built_in = true,
    .runs_user_code = true,
    .set_up = set_up,
    .open_database = [](const Spec& spec) -> std::unique_ptr<DatabaseSink> {
        return std::make_unique<FunctionSink>(spec);
    },
};

}  // namespace mdm::sink
