#include "api/operate/upstreams.h"

#include "api/access.h"
#include "catalog/load.h"
#include "catalog/subscriptions.h"
#include "pg/text.h"
#include "worker/runtime/subscription_workers.h"

namespace mdm::api {
namespace {

using catalog::SubscribedTable;

struct SubscriptionFacts {
    Oid oid = InvalidOid;
    bool enabled = false;
    bool shows_errors = false;  // to the current role; one can quote a row or the upstream's address
    bool on_standby = false;
    // An apply worker asks for a sign of life after half of this time. With zero it never does.
    Duration receiver_timeout{};
    std::vector<SubscribedTable> tables;
};

std::string fix_for(const worker::SubscriptionFailure& failure, std::string_view subscription) {
    const std::string alter = concat("ALTER SUBSCRIPTION ", pg::quote_name(subscription));
    if (failure.code.starts_with("08")) {
        return concat(
            "See that the upstream is running, and has the publication, the slot, and the role with SELECT "
            "on each table. ",
            alter,
            " CONNECTION gives it another address or password. If the slot is gone, or the publication "
            "was for a time, the tables have to be copied again: pause the publishers, ",
            alter,
            " DISABLE and SET (slot_name = NONE), drop it and any slot upstream, remove its rows here, "
            "subscribe again, and resume.");
    }
    if (failure.code == sqlstate::not_in_prerequisite_state) {
        return "Run here the DDL that was run upstream, with ALTER TABLE or CREATE TABLE: a column that was "
               "renamed must be renamed, not added. "
               "Give each table a primary key on the columns of its replica identity upstream.";
    }
    if (failure.code == sqlstate::feature_not_supported) {
        return "If a foreign key is in the way of a TRUNCATE, drop it on this server. Trees do not need it.";
    }
    if (failure.code.starts_with("22") || failure.code.starts_with("23")) {
        return "Make the table take the row: give the column the upstream's type, or remove the constraint "
               "or the local row that is in the way.";
    }
    return "Fix the cause in last_error. The server's log has more.";
}

void conclude_failing(UpstreamHealth& health, std::string error, std::string hint) {
    health.state = UpstreamState::failing;
    health.error = std::move(error);
    health.hint = std::move(hint);
}

// The apply worker's, or else that of a table's copy.
std::optional<worker::SubscriptionFailure> find_failure(UpstreamHealth& health,
                                                        const SubscriptionFacts& facts) {
    auto failure = worker::subscription_failure(facts.oid, InvalidOid);
    if (failure) {
        health.last_message_at = std::max(health.last_message_at, failure->last_message_at);
        return failure;
    }
    for (const SubscribedTable& table : facts.tables) {
        if (auto found = table.copied ? std::nullopt : worker::subscription_failure(facts.oid, table.relid)) {
            failure = std::move(found);
            health.failing_entity_ids.insert(table.entity_id);
        }
    }
    return failure;
}

void judge_silence(UpstreamHealth& health, const SubscriptionFacts& facts,
                   const std::optional<worker::SubscriptionWorker>& apply) {
    if (!apply) {
        if (!facts.on_standby && worker::subscription_workers_are_due()) {
            conclude_failing(health, "it has no apply worker",
                             "If this lasts, raise max_logical_replication_workers and max_worker_processes, "
                             "and restart the server.");
        }
        return;
    }
    const Duration silence = now() - apply->last_message_at.value_or(apply->started_at);
    if (facts.receiver_timeout > Duration::zero() && silence > facts.receiver_timeout) {
        conclude_failing(
            health,
            concat("its apply worker, process ", apply->pid, ", has read nothing from upstream for ",
                   silence / std::chrono::seconds(1), " s"),
            concat("See what it is doing in pg_stat_activity. It may be connecting, or wait for a "
                   "lock of one of these: SELECT pg_blocking_pids(",
                   apply->pid, ");"));
    }
}

void judge_upstream(UpstreamHealth& health, const SubscriptionFacts& facts) {
    std::set<Oid> copying;
    for (const SubscribedTable& table : facts.tables) {
        health.entity_ids.insert(table.entity_id);
        if (!table.copied) {
            copying.insert(table.relid);
        }
    }
    health.tables_copying = std::ssize(copying);
    if (!copying.empty()) {
        health.state = UpstreamState::copying;
        health.hint = "Documents wait for these tables. See pg_stat_progress_copy.";
    }
    const auto apply = worker::subscription_worker(facts.oid, InvalidOid);
    health.last_message_at = apply ? apply->last_message_at : std::nullopt;
    if (const auto failure = find_failure(health, facts)) {
        conclude_failing(
            health, facts.shows_errors ? failure->text : "<insufficient privilege>",
            fix_for(*failure, health.subscription) + (facts.enabled ? " It tries again by itself." : ""));
    } else if (facts.enabled) {
        judge_silence(health, facts, apply);
    }
    if (!facts.enabled) {
        health.hint =
            concat(health.error.empty() ? "Its slot holds WAL upstream. Run" : health.hint + " Then run",
                   " ALTER SUBSCRIPTION ", pg::quote_name(health.subscription), " ENABLE;");
        health.state = UpstreamState::disabled;
        health.failing_entity_ids.clear();
    }
}

std::vector<int32_t> monitored_entities(const catalog::Config& config) {
    std::set<int32_t> ids;
    for (const auto& [id, handler] : config.handlers) {
        if (handler.enabled && may_monitor(handler)) {
            std::ranges::copy(config.entities_of(handler), std::inserter(ids, ids.end()));
        }
    }
    return {ids.begin(), ids.end()};
}

}  // namespace

std::string UpstreamHealth::problem() const {
    return concat(titled("subscription", subscription), " is ", name_of(state), error.empty() ? "" : ": ",
                  error);
}

std::vector<UpstreamHealth> upstream_health(const catalog::Config& config) {
    std::vector<UpstreamHealth> all;
    const std::vector<SubscribedTable> tables =
        catalog::subscribed_tables(config, monitored_entities(config));
    if (tables.empty()) {
        return all;
    }
    const pg::Result subscriptions = pg::query(R"(
        SELECT oid, subname::text, subenabled, pg_has_role($1, subowner, 'USAGE'), pg_is_in_recovery(),
               current_setting('wal_receiver_timeout')::interval
        FROM pg_subscription ORDER BY 2)",
                                               {GetUserId()});
    for (const pg::ResultRow& row : subscriptions.rows) {
        SubscriptionFacts facts{row.oid(0), row.boolean(2), row.boolean(3) || is_administrator(),
                                row.boolean(4), row.duration(5)};
        std::ranges::copy_if(tables, std::back_inserter(facts.tables),
                             [&](const SubscribedTable& table) { return table.subscription == facts.oid; });
        if (!facts.tables.empty()) {
            judge_upstream(all.emplace_back(UpstreamHealth{row.text(1)}), facts);
        }
    }
    return all;
}

void show_upstreams(PublisherHealth& health, const catalog::Config& config,
                    const std::vector<UpstreamHealth>& upstreams) {
    if (health.state != State::running || upstreams.empty()) {
        return;
    }
    const std::vector<int32_t> covered = config.entities_of(*health.publisher);
    for (const UpstreamHealth& upstream : upstreams) {
        const bool disabled = upstream.state == UpstreamState::disabled;
        const auto& held_up =
            upstream.failing_entity_ids.empty() ? upstream.entity_ids : upstream.failing_entity_ids;
        if ((disabled || upstream.state == UpstreamState::failing) &&
            std::ranges::find_first_of(covered, held_up) != covered.end()) {
            health.state = disabled ? State::stopped : State::retrying;
            health.error = upstream.problem();
            health.hint = upstream.hint;
            return;
        }
    }
    if (const auto table = catalog::awaited_copy(config, *health.publisher)) {
        health.state = State::starting;
        health.hint = concat("It waits for ", catalog::describe_copy(*table), ". See mdm_events.upstreams.");
    }
}

MDM_SQL_FUNCTION(upstreams) {
    const catalog::ConfigPtr config = catalog::current_config();
    RowSet rows(fcinfo);
    for (const UpstreamHealth& health : upstream_health(*config)) {
        rows.add({health.subscription, name_of(health.state), health.tables_copying, health.last_message_at,
                  null_if_empty(health.error), null_if_empty(health.hint)});
    }
    return RowSet::done();
}

}  // namespace mdm::api
