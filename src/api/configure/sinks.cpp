// Sinks, and who may use them.
#include "api/access.h"
#include "api/reconfiguration.h"
#include "api/roles.h"
#include "api/row_change.h"
#include "catalog/load.h"
#include "pg/text.h"
#include "sink/sink.h"
#include "worker/runtime/sink_host.h"

namespace mdm::api {
namespace {

using catalog::Config;
using catalog::Sink;

void check_sink_name(const std::string& name) {
    check_name("sink", name);
    if (is_built_in_sink(name)) {
        throw Error(sqlstate::duplicate_object, concat(titled("sink", to_lower(name)), " is built in"),
                    "Choose another name.");
    }
}

// A refused option may be a password, so the statement that holds it is kept out of the server's log.
[[noreturn]] void throw_unlogged(const Error& error) {
    const std::string& code = error.code();
    pg::call([&] {
        const char* message = pg::to_server_lossy(error.message());
        const char* hint = pg::to_server_lossy(error.hint());
        const char* detail = pg::to_server_lossy(error.detail());
        ereport(ERROR, errcode(MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4])),
                errmsg_internal("%s", message), *detail == '\0' ? 0 : errdetail_internal("%s", detail),
                *hint == '\0' ? 0 : errhint("%s", hint), errhidestmt(true), errhidecontext(true));
    });
    throw error;
}

void without_logging(void (*command)(const Call&), const Call& call) {
    try {
        command(call);
    } catch (const pg::Error& error) {
        error.data()->hide_stmt = true;
        error.data()->hide_ctx = true;
        throw;
    } catch (const Error& error) {
        throw_unlogged(error);
    }
}

void set_options(RowChange& row, const sink::SinkType& type, const std::string& name,
                 std::string_view present) {
    type.check_sink(Options(row.merge_options(present), titled("sink", name)), worker::sink_host());
}

const Sink* sink_to_change(const Call& call, const Config& config) {
    const std::string name = call.text("name");
    return skip_missing(config.find_sink(name) != nullptr, call.flag("if_exists"), titled("sink", name))
               ? nullptr
               : &sink_named(config, name);
}

void refuse_if_used(const Config& config, const Sink& sink, std::string_view action,
                    const std::function<bool(const catalog::Publisher&)>& affected) {
    Names users;
    for (const auto& [id, publisher] : config.publishers) {
        if (publisher.sink == sink.name && affected(publisher)) {
            users.push_back(publisher.name);
        }
    }
    if (!users.empty()) {
        throw Error(sqlstate::dependent_objects_still_exist,
                    concat("cannot ", action, " ", titled("sink", sink.name), " while publishers need it"),
                    "Drop them, or give them another sink.", concat("They are: ", join(users, ", "), "."));
    }
}

void create_sink(const Call& call) {
    call.require({"name", "type", "options"});
    require_administrator("create a sink");
    const std::string name = call.text("name");
    check_sink_name(name);
    const sink::SinkType& type = sink::find_type(to_lower(call.text("type")));
    if (type.built_in) {
        throw Error(sqlstate::invalid_parameter_value, concat(titled("sink", type.name), " is built in"),
                    concat("Give sink => '", type.name, "' and its options to create_publisher."));
    }
    Reconfiguration change;
    if (skip_existing(change.before().find_sink(name) != nullptr, call.flag("if_not_exists"),
                      titled("sink", name))) {
        return;
    }
    RowChange row(call, "sink");
    row.set("name", name);
    row.set("type", type.name);
    set_options(row, type, name, "{}");
    row.insert();
}

void alter_sink(const Call& call) {
    require_administrator("alter a sink");
    call.allow_reset({"options"});
    Reconfiguration change;
    const Sink* sink = sink_to_change(call, change.before());
    if (sink == nullptr) {
        return;
    }
    RowChange row(call, "sink");
    if (call.changes("options")) {
        set_options(row, sink::find_type(sink->type), sink->name, sink->options);
        for (const auto& [id, publisher] : change.before().publishers) {
            if (publisher.sink == sink->name) {
                change.touch_publisher(id);
            }
        }
    }
    if (call.has("new_name")) {
        const std::string name = call.text("new_name");
        check_sink_name(name);
        copy_new_name(call, row, "sink", change.before().find_sink(name) != nullptr);
        pg::query("UPDATE mdm_events.publisher SET sink = $2 WHERE sink = $1", {sink->name, name});
    }
    row.update(sink->id);
    change.finish();
}

void drop_sink(const Call& call) {
    require_administrator("drop a sink");
    const Reconfiguration change;
    if (const Sink* sink = sink_to_change(call, change.before())) {
        refuse_if_used(change.before(), *sink, "drop", [](const catalog::Publisher&) { return true; });
        pg::query("DELETE FROM mdm_events.sink WHERE id = $1", {sink->id});
        record_role_dependencies();
    }
}

void grant_sink(const Call& call) {
    require_administrator("grant a sink");
    const Oid role = call.role("role");
    const Reconfiguration change;
    const Sink& sink = sink_named(change.before(), call.text("name"));
    if (std::ranges::count(sink.grantees, role) == 0) {
        pg::query("INSERT INTO mdm_events.sink_grant VALUES ($1, $2)", {sink.id, role});
        record_role_dependencies();
    }
}

void revoke_sink(const Call& call) {
    require_administrator("revoke a sink");
    const Oid role = call.role("role");
    const Reconfiguration change;
    const Config& config = change.before();
    const Sink* sink = sink_to_change(call, config);
    if (sink == nullptr) {
        return;
    }
    Sink revoked = *sink;
    std::erase(revoked.grantees, role);
    refuse_if_used(config, *sink, "revoke", [&](const catalog::Publisher& publisher) {
        const Oid owner = config.handler_of(publisher).owner;
        return catalog::may_use(*sink, owner) && !catalog::may_use(revoked, owner);
    });
    pg::query("DELETE FROM mdm_events.sink_grant WHERE sink_id = $1 AND grantee = $2", {sink->id, role});
    record_role_dependencies();
}

}  // namespace

MDM_SQL_FUNCTION(create_sink) {
    without_logging(create_sink, Call(fcinfo));
    PG_RETURN_VOID();
}

MDM_SQL_FUNCTION(alter_sink) {
    without_logging(alter_sink, Call(fcinfo));
    PG_RETURN_VOID();
}

MDM_SQL_COMMAND(drop_sink)
MDM_SQL_COMMAND(grant_sink)
MDM_SQL_COMMAND(revoke_sink)

}  // namespace mdm::api
