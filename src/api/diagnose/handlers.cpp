// Findings about a handler's owner and the tables that it captures.
#include "api/access.h"
#include "api/capturable.h"
#include "api/column_names.h"
#include "api/diagnose/findings.h"
#include "api/publications.h"
#include "api/table_keys.h"
#include "pg/inheritance.h"
#include "pg/text.h"
#include "pg/transaction.h"

namespace mdm::api {
namespace {

using catalog::Config;
using catalog::Handler;

// A check that set-up makes, made again.
void recheck(Findings& findings, const std::function<void()>& check) {
    if (const std::optional<Error> error = pg::attempt(check)) {
        findings.emplace(Severity::error, error->message(), error->hint());
    }
}

// Unlike the checks of set-up, it locks no table, so a migration does not hold it up.
void check_logging(Findings& findings, Oid relid) {
    const std::vector<IdentityConflict> conflicts = identity_conflicts(relid);
    for (const IdentityConflict& conflict : conflicts) {
        findings.emplace(
            Severity::error,
            conflict.failing
                ? conflict.problem()
                : concat("table ", pg::qualified_name(conflict.relid),
                         " cannot have the REPLICA IDENTITY FULL that it needs: ", conflict.cause),
            conflict.fix);
    }
    const pg::Result faulty = pg::query(pg::with_tables_below("$1") + R"(
        SELECT oid::regclass::text, relkind = 'f' OR relpersistence = 't', relpersistence = 'u', $1::regclass::text, oid,
               relreplident <> 'f'
        FROM class_below
        WHERE relkind = 'f' OR relkind = 'r' AND (relreplident <> 'f' OR relpersistence <> 'p'))",
                                        {relid});
    for (const pg::ResultRow& row : faulty.rows) {
        const std::string table = row.text(0);
        if (row.boolean(1)) {
            findings.emplace(Severity::error,
                             concat("table ", table, " is foreign or temporary, so it gives no events"),
                             concat("Detach it from ", row.text(3), ", or move its rows to a logged table."));
            continue;
        }
        if (row.boolean(2)) {
            findings.emplace(Severity::error, concat("table ", table, " is unlogged, so it gives no events"),
                             concat("ALTER TABLE ", table, " SET LOGGED;"));
        }
        if (row.boolean(5) && std::ranges::count(conflicts, row.oid(4), &IdentityConflict::relid) == 0) {
            findings.emplace(
                Severity::error,
                concat("table ", table, " lacks REPLICA IDENTITY FULL, so its events lack old values"),
                concat("ALTER TABLE ", table, " REPLICA IDENTITY FULL;"));
        }
    }
}

// An interrupted DETACH CONCURRENTLY has taken the rows out, and only its end asks for the backfill.
void check_detaching(Findings& findings, Oid relid) {
    const pg::Result pending = pg::query(pg::with_tables_below("$1") + R"(
        SELECT inhrelid::regclass::text, inhparent::regclass::text
        FROM pg_inherits JOIN below ON inhrelid = relid WHERE inhdetachpending AND relid <> $1)",
                                         {relid});
    for (const pg::ResultRow& row : pending.rows) {
        findings.emplace(
            Severity::warning,
            concat("partition ", row.text(0), " is being detached, so its rows have left ", row.text(1),
                   " with no events"),
            concat("ALTER TABLE ", row.text(1), " DETACH PARTITION ", row.text(0), " FINALIZE;"));
    }
}

}  // namespace

void diagnose_handler(Findings& findings, const Config& config, const Handler& handler) {
    const pg::Result owner = pg::query(R"(
        SELECT has_database_privilege(oid, $2, 'CONNECT'),
        current_database() FROM pg_roles WHERE oid = $1)",
                                       {handler.owner, MyDatabaseId});
    if (owner.rows.empty()) {
        findings.emplace(Severity::error,
                         concat("the owner of ", titled("handler", handler.name), " was dropped"),
                         "Give it another with mdm_events.alter_handler.");
        return;
    }
    if (!owner.rows[0].boolean(0)) {
        findings.emplace(
            Severity::error,
            concat("the owner of ", titled("handler", handler.name), " may not connect to this database"),
            concat("GRANT CONNECT ON DATABASE ", pg::quote_name(owner.rows[0].text(1)), " TO ",
                   pg::quote_name(pg::role_name(handler.owner)), ";"));
    }
    recheck(findings, [&] { check_can_own_handler(handler.owner); });
    for (const int32_t id : config.entities_of(handler)) {
        const catalog::Entity& entity = config.entity(id);
        recheck(findings, [&] { check_readable(handler, entity.relid); });
        recheck(findings, [&] {
            check_logging(findings, entity.relid);
            check_detaching(findings, entity.relid);
            if (!entity.key.empty() && !is_unique(entity.relid, names_of(entity.key), true)) {
                findings.emplace(Severity::notice,
                                 concat("nothing keeps the key of ", titled("entity", entity.name),
                                        " unique and not null"),
                                 "Make its columns NOT NULL and give them a unique index.");
            }
            for (const Superseded& column : superseded_columns(config, entity)) {
                findings.emplace(Severity::warning, column.problem, column.fix);
            }
        });
    }
}

}  // namespace mdm::api
