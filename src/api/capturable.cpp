// Checks of tables and owners, and replica identity.
#include "api/capturable.h"

#include "api/access.h"
#include "api/publications.h"
#include "api/subscribed_tables.h"
#include "core/text.h"
#include "pg/catalog_rows.h"
#include "pg/compat.h"
#include "pg/extension.h"
#include "pg/rights.h"
#include "pg/settings.h"
#include "pg/sql.h"
#include "pg/text.h"

extern "C" {
#include <access/transam.h>
#include <catalog/namespace.h>
#include <catalog/pg_class.h>
#include <catalog/pg_inherits.h>
}

namespace mdm::api {
namespace {

// The table first, then its partitions and inheritance children.
std::vector<FormData_pg_class> family_of(Oid relid) {
    const List* members = pg::call([&] { return find_all_inheritors(relid, AccessShareLock, nullptr); });
    std::vector<FormData_pg_class> family(list_length(members));
    for (int i = 0; i < list_length(members); ++i) {
        family[i] = pg::class_row(list_nth_oid(members, i));
    }
    return family;
}

// Empty where there is none.
std::string_view obstacle(const FormData_pg_class& table) {
    if (table.relkind == RELKIND_FOREIGN_TABLE) {
        return "a foreign table";
    }
    if (table.relkind == RELKIND_MATVIEW) {
        return "a materialized view";
    }
    if (table.relkind != RELKIND_RELATION && table.relkind != RELKIND_PARTITIONED_TABLE) {
        return "not a table";
    }
    if (table.relpersistence != RELPERSISTENCE_PERMANENT) {
        return table.relpersistence == RELPERSISTENCE_TEMP ? "temporary" : "unlogged";
    }
    if (table.oid < FirstNormalObjectId) {
        return "a system catalog";
    }
    const Oid own_schema = pg::call([] { return get_namespace_oid(pg::extension_name, true); });
    return table.relnamespace == own_schema ? "in the extension's schema" : "";
}

}  // namespace

std::optional<Error> capture_problem(Oid relid) {
    for (const FormData_pg_class& table : family_of(relid)) {
        if (const std::string_view why = obstacle(table); !why.empty()) {
            return Error(
                sqlstate::wrong_object_type,
                concat("cannot capture ", pg::relation_name(relid), ": ",
                       table.oid == relid ? "it" : pg::relation_name(table.oid), " is ", why),
                why == "unlogged" ? concat("Run ALTER TABLE ", pg::qualified_name(table.oid), " SET LOGGED.")
                : table.relkind == RELKIND_VIEW || table.relkind == RELKIND_MATVIEW
                    ? "It gives no events. An ordinary view can be the root of a publisher, which follows "
                      "its tables."
                    : "Only ordinary and partitioned tables that are written to the WAL give events.");
        }
    }
    return std::nullopt;
}

void check_capturable(Oid relid) {
    lock_table(relid);
    if (const auto problem = capture_problem(relid)) {
        throw Error(*problem);
    }
}

void check_readable(const catalog::Handler& handler, Oid relid) {
    const std::string role = pg::quote_name(pg::role_name(handler.owner));
    const std::string refusal =
        concat(titled("handler", handler.name), " cannot capture ", pg::relation_name(relid), ": ");
    const pg::ReadAccess access = pg::read_access(handler.owner, relid);
    if (access == pg::ReadAccess::no_usage || access == pg::ReadAccess::no_select) {
        const FormData_pg_class table = pg::class_row(relid);
        const std::string granted =
            access == pg::ReadAccess::no_select
                ? "SELECT ON " + pg::qualified_name(relid)
                : "USAGE ON SCHEMA " + pg::quote_name(pg::schema_name(table.relnamespace));
        throw Error(
            sqlstate::insufficient_privilege,
            concat(refusal, "its owner may not read the ", table.relkind == RELKIND_VIEW ? "view" : "table"),
            concat("GRANT ", granted, " TO ", role, ";"));
    }
    if (access == pg::ReadAccess::some_rows) {
        throw Error(sqlstate::insufficient_privilege,
                    concat(refusal, "row-level security applies to its owner"),
                    "Give the handler to a role that sees every row, such as one with BYPASSRLS.");
    }
}

void check_all_readable(const catalog::Config& config, const catalog::Publisher& publisher) {
    for (const int32_t id : config.entities_of(publisher)) {
        check_readable(config.handler_of(publisher), config.entity(id).relid);
    }
}

std::optional<Error> try_replica_identity(Oid relid) {
    for (const IdentityConflict& conflict : identity_conflicts(relid)) {
        if (!conflict.failing) {
            return Error(
                sqlstate::not_in_prerequisite_state,
                concat("table ", pg::relation_name(conflict.relid),
                       " needs REPLICA IDENTITY FULL, which would make its writes fail: ", conflict.cause),
                conflict.fix);
        }
    }
    if (auto problem = identity_needed_by_subscription(relid)) {
        return problem;
    }
    bool changed = false;
    for (const FormData_pg_class& table : family_of(relid)) {
        if (table.relreplident == REPLICA_IDENTITY_FULL || table.relkind == RELKIND_FOREIGN_TABLE) {
            continue;
        }
        const std::string statement =
            concat("ALTER TABLE ONLY ", pg::qualified_name(table.oid), " REPLICA IDENTITY FULL");
        const std::string problem =
            concat("table ", pg::relation_name(table.oid), " needs REPLICA IDENTITY FULL");
        if (!pg::settings.set_replica_identity) {
            return Error(sqlstate::not_in_prerequisite_state, problem, concat("Run ", statement, "."),
                         "mdm_events.set_replica_identity is off.");
        }
        if (!pg::acts_as(GetUserId(), table.relowner)) {
            return Error(sqlstate::insufficient_privilege, problem,
                         concat("Have its owner run ", statement, "."));
        }
        pg::execute(statement);
        changed = true;
    }
    if (changed) {
        pg::report(NOTICE, concat("set REPLICA IDENTITY FULL on ", pg::relation_name(relid)));
    }
    return std::nullopt;
}

void ensure_replica_identity(Oid relid) {
    if (const auto problem = try_replica_identity(relid)) {
        throw Error(*problem);
    }
}

void check_can_own_handler(Oid role) {
    if (pg::compat::workers_need_login &&
        !pg::query("SELECT FROM pg_roles WHERE oid = $1 AND NOT rolcanlogin", {role}).rows.empty()) {
        throw Error(
            sqlstate::not_in_prerequisite_state,
            concat(titled("role", pg::role_name(role)), " cannot own a handler: it may not log in"),
            concat("Run ALTER ROLE ", pg::quote_name(pg::role_name(role)), " LOGIN. It needs no password."),
            "Delivery workers connect as the handler's owner.");
    }
}

}  // namespace mdm::api
