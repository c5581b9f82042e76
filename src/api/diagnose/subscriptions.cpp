// Findings about the subscriptions that feed captured tables.
#include "api/access.h"
#include "api/diagnose/findings.h"
#include "api/operate/upstreams.h"
#include "api/subscribed_tables.h"
#include "pg/inheritance.h"
#include "pg/text.h"

namespace mdm::api {
namespace {

std::string refresh_fix(const std::string& subscription) {
    return concat("ALTER SUBSCRIPTION ", pg::quote_name(subscription),
                  " REFRESH PUBLICATION; -- once the publication upstream has it, unless it is written here");
}

// A subscription passes over the changes of a table that it has not been told of, with no error. A partition
// that has been written to is a local one. This locks no table, so that a migration does not hold it up.
void check_partitions(Findings& findings, const UpstreamHealth& upstream, Oid relid) {
    const pg::Result left_out = pg::query(pg::with_tables_below("$1") + R"(
        SELECT c.oid FROM class_below c
        WHERE relkind = 'r' AND relispartition AND pg_stat_get_tuples_inserted(c.oid) = 0 AND NOT EXISTS (
            SELECT FROM pg_partition_ancestors(c.oid) a JOIN pg_subscription_rel ON srrelid = a.relid))",
                                          {relid});
    for (const pg::ResultRow& row : left_out.rows) {
        findings.emplace(Severity::warning,
                         concat("partition ", pg::qualified_name(row.oid(0)),
                                " is in no subscription, so it gets no rows from upstream"),
                         refresh_fix(upstream.subscription));
    }
}

// Nothing tells a table that the publication lacks from one that is written here on purpose, but that the
// first is often empty.
void check_unfed_tables(Findings& findings, const catalog::Config& config, const catalog::Handler& handler,
                        const std::vector<UpstreamHealth>& upstreams) {
    const auto feeder_of = [&](int32_t entity_id) {
        return std::ranges::find_if(
            upstreams, [&](const UpstreamHealth& each) { return each.entity_ids.contains(entity_id); });
    };
    const std::vector<int32_t> entities = config.entities_of(handler);
    const auto fed =
        std::ranges::find_if(entities, [&](int32_t id) { return feeder_of(id) != upstreams.end(); });
    for (const int32_t id : fed != entities.end() ? entities : std::vector<int32_t>()) {
        if (feeder_of(id) != upstreams.end()) {
            continue;
        }
        const Oid relid = config.entity(id).relid;
        const bool has_had_rows =
            !pg::query(pg::with_tables_below("$1") +
                           "SELECT FROM below WHERE pg_stat_get_tuples_inserted(relid) > 0",
                       {relid})
                 .rows.empty();
        findings.emplace(
            has_had_rows ? Severity::notice : Severity::warning,
            concat("table ", pg::qualified_name(relid), " is in no subscription, though other tables of ",
                   titled("handler", handler.name), " are"),
            refresh_fix(feeder_of(*fed)->subscription));
    }
}

// As one is after a restore, or WITH (connect = false). It passes over every change.
void check_empty_subscriptions(Findings& findings) {
    const pg::Result empty = pg::query(R"(
        SELECT subname::text FROM pg_subscription s
        WHERE subdbid = $1 AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubid = s.oid))",
                                       {MyDatabaseId});
    for (const pg::ResultRow& row : empty.rows) {
        findings.emplace(
            Severity::warning, concat(titled("subscription", row.text(0)), " has no tables"),
            concat("Enable it, and run ALTER SUBSCRIPTION ", pg::quote_name(row.text(0)),
                   " REFRESH PUBLICATION. After a restore, copy the tables again as for a lost slot."));
    }
}

}  // namespace

void diagnose_subscriptions(Findings& findings, const catalog::Config& config) {
    const std::vector<UpstreamHealth> upstreams = upstream_health(config);
    for (const UpstreamHealth& upstream : upstreams) {
        if (upstream.state == UpstreamState::copying) {
            findings.emplace(Severity::notice,
                             concat(titled("subscription", upstream.subscription),
                                    " has tables left to copy: ", upstream.tables_copying),
                             upstream.hint);
        } else if (upstream.state != UpstreamState::streaming) {
            findings.emplace(Severity::error, upstream.problem(), upstream.hint);
        }
        for (const int32_t id : upstream.entity_ids) {
            check_partitions(findings, upstream, config.entity(id).relid);
        }
    }
    for (const auto& [id, handler] : config.handlers) {
        if (handler.enabled && may_monitor(handler)) {
            check_unfed_tables(findings, config, handler, upstreams);
            check_empty_subscriptions(findings);
        }
    }
    for (const Oid relid : upstreams.empty() ? std::vector<Oid>() : tables_without_truncate_trigger()) {
        findings.emplace(Severity::error,
                         concat("table ", pg::qualified_name(relid),
                                " lacks the trigger that captures the rows of a TRUNCATE from upstream"),
                         "ALTER SUBSCRIPTION ... REFRESH PUBLICATION puts it back.");
    }
}

}  // namespace mdm::api
