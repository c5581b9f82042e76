// Handlers, and the tables that they watch.
#include "api/access.h"
#include "api/capturable.h"
#include "api/entity_rows.h"
#include "api/kept_masks.h"
#include "api/lost_events.h"
#include "api/publications.h"
#include "api/reconfiguration.h"
#include "api/row_change.h"
#include "api/staleness.h"
#include "api/table_names.h"
#include "pg/rights.h"
#include "pg/text.h"
#include "store/repairs.h"
#include "worker/control/server_settings.h"
#include "worker/control/stream.h"

extern "C" {
#include <utils/acl.h>
}

namespace mdm::api {
namespace {

constexpr size_t max_handlers = 1000;
constexpr auto hard_delete_names = std::to_array<std::string_view>({"PURGE", "DELETE"});

RowChange handler_row(const Call& call, const std::string& what) {
    check_interval(call, "max_wait", "0", "1 day", what);
    check_interval(call, "retention", "0", "10 years", what);
    check_range(call, "batch_size", 1, 1'000'000, what);
    if (call.has("scopes") && call.texts("scopes").empty()) {
        throw Error(sqlstate::invalid_parameter_value, concat(what, " needs at least one scope"),
                    "With no scopes given, it takes them all.");
    }
    RowChange row(call, "handler");
    row.copy({"description", "enabled", "streaming", "max_wait", "batch_size", "retention"});
    row.copy_list("scopes", [](const std::string& word) { return keyword("scope", word, scope_names); });
    row.copy_keyword("hard_delete", hard_delete_names);
    return row;
}

void check_new_owner(Oid owner) {
    if (!is_administrator() && !pg::acts_as(GetUserId(), owner)) {
        throw Error(sqlstate::insufficient_privilege,
                    concat("must be a member of ", titled("role", pg::role_name(owner))),
                    "A handler acts as its owner. Ask an administrator to hand it over.");
    }
    check_can_own_handler(owner);
}

// Names every setting at once, since each takes a restart.
void check_server(const std::string& what) {
    Names problems;
    Names fixes;
    for (const worker::SettingProblem& setting : worker::server_problems()) {
        problems.push_back(setting.problem);
        fixes.push_back(setting.fix);
    }
    if (!problems.empty()) {
        throw Error(sqlstate::not_in_prerequisite_state,
                    concat("cannot create ", what, ": ", join(problems, "; ")), join(fixes, "\n"));
    }
}

void create_handler(const Call& call) {
    call.require({"name", "enabled", "streaming", "max_wait", "batch_size", "hard_delete", "retention"});
    const std::string name = call.text("name");
    const std::string what = titled("handler", name);
    check_name("handler", name);
    check_server(what);

    Reconfiguration change;
    if (skip_existing(change.before().find_handler(name) != nullptr, call.flag("if_not_exists"), what)) {
        return;
    }
    if (change.before().handlers.size() >= max_handlers) {
        throw Error(sqlstate::program_limit_exceeded,
                    concat("a database can have at most ", max_handlers, " handlers"),
                    "One handler can watch many tables and feed many publishers.");
    }
    check_can_own_handler(GetUserId());
    RowChange row = handler_row(call, what);
    row.set("name", name);
    row.set("owner", GetUserId());

    warn_of_exposures();
    worker::ensure_stream();
    const int32_t id = row.insert();
    copy_expression(call, "filter", {.handler_id = id});
    worker::start_handler(id);
    change.finish();
}

void alter_handler(const Call& call) {
    call.allow_reset({"description", "scopes", "filter"});
    if (call.has("filter")) {
        lock_tables_ahead(call.text("name"));
    }
    Reconfiguration change;
    const catalog::Handler* handler = handler_to_change(call, change.before(), "name");
    if (handler == nullptr) {
        return;
    }
    RowChange row = handler_row(call, titled("handler", handler->name));
    if (call.has("new_name")) {
        copy_new_name(call, row, "handler", change.before().find_handler(call.text("new_name")) != nullptr);
    }
    if (call.has("owner")) {
        check_new_owner(call.role("owner"));
        row.set("owner", call.role("owner"));
    }
    if (call.has("owner") || call.has("streaming")) {
        change.touch_handler(handler->id);
    }
    row.update(handler->id);
    copy_expression(call, "filter", {.handler_id = handler->id});
    change.finish();
}

void drop_handler(const Call& call) {
    Reconfiguration change;
    if (const catalog::Handler* handler = handler_to_change(call, change.before(), "name")) {
        warn_of_handlers_lost_events(handler->id);
        pg::query("DELETE FROM mdm_events.handler WHERE id = $1", {handler->id});
        change.finish();
    }
}

void watch(const Call& call) {
    const Oid relid = call.table("source");
    Reconfiguration change;
    const catalog::Handler& handler = handler_named(change.before(), call.text("handler"));
    check_readable(handler, relid);
    const int32_t entity_id = ensure_entity(relid);
    if (forget_dropped_namesake(handler.id, relid)) {
        for (const auto& [id, publisher] : change.before().publishers) {
            if (publisher.handler_id == handler.id && publisher.root_id == 0) {
                const std::string reason =
                    concat("table ", pg::relation_name(relid), " was dropped and made anew");
                mark_reshaped(publisher, reason);
                store::ask_for_repair(id, reason);
            }
        }
    }
    if (handler.watch(entity_id) == nullptr) {
        pg::query("INSERT INTO mdm_events.watched VALUES ($1, $2)", {handler.id, entity_id});
    } else {
        ensure_replica_identity(relid);
    }
    store_expression("filter", {.handler_id = handler.id, .entity_id = entity_id},
                     call.optional_text("filter").value_or(""));
    change.finish();
}

void unwatch(const Call& call) {
    const Oid relid = call.table("source");
    Reconfiguration change;
    const catalog::Handler* handler = handler_to_change(call, change.before(), "handler");
    if (handler == nullptr) {
        return;
    }
    const bool had_namesake = forget_dropped_namesake(handler->id, relid);
    const catalog::Entity* entity = change.before().find_entity(relid);
    if (entity == nullptr || handler->watch(entity->id) == nullptr) {
        if (had_namesake) {
            return;
        }
        const std::string problem =
            concat(titled("handler", handler->name), " does not watch ", pg::relation_name(relid));
        if (!call.flag("if_exists")) {
            throw Error(
                sqlstate::undefined_object, problem,
                "The view mdm_events.watches lists what is watched. A table in a tree needs no watch.");
        }
        pg::report(NOTICE, problem + ", skipping");
        return;
    }
    pg::query("DELETE FROM mdm_events.watched WHERE handler_id = $1 AND entity_id = $2",
              {handler->id, entity->id});
    pg::query(R"(
        DELETE FROM mdm_events.node n USING mdm_events.publisher p
        WHERE p.id = n.publisher_id AND p.handler_id = $1 AND p.root_id IS NULL AND n.top_entity_id = $2)",
              {handler->id, entity->id});
    store_expression("filter", {.handler_id = handler->id, .entity_id = entity->id}, "");
    change.finish();
    keep_masks(change.before());
}

}  // namespace

MDM_SQL_COMMAND(create_handler)
MDM_SQL_COMMAND(alter_handler)
MDM_SQL_COMMAND(drop_handler)
MDM_SQL_COMMAND(watch)
MDM_SQL_COMMAND(unwatch)

}  // namespace mdm::api
