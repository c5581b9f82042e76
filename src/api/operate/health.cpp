// Decides each state and its hint, from the store's tables, the slot and the workers' shared memory.
#include "api/operate/health.h"

#include "api/access.h"
#include "api/operate/upstreams.h"
#include "core/text.h"
#include "pg/settings.h"
#include "pg/text.h"
#include "sink/sink.h"
#include "store/chunk_reader.h"
#include "store/cursor.h"
#include "worker/control/server_settings.h"
#include "worker/control/stream.h"
#include "worker/runtime/activity.h"
#include "worker/runtime/lanes.h"

extern "C" {
#include <access/xlog.h>
#include <replication/syncrep.h>
#include <utils/builtins.h>
}

namespace mdm::api {
namespace {

constexpr std::string_view no_free_worker = "no background worker is free";
constexpr std::string_view more_workers = "Raise max_worker_processes, and restart the server.";

std::optional<int64_t> optional_integer(const pg::ResultRow& row, size_t column) {
    return row.null(column) ? std::nullopt : std::optional(row.integer(column));
}

// An error can quote a row.
std::string shown_if(bool allowed, const std::string& error) {
    return allowed || error.empty() ? error : "<insufficient privilege>";
}

std::vector<Problem> obstacles() {
    std::vector<Problem> found = worker::server_problems();
    if (!pg::settings.enabled) {
        found.push_back({"mdm_events.enabled is off", "Set mdm_events.enabled = on, and reload the server."});
    }
    return found;
}

// A standby that is connected, behind and silent holds deliveries up as an absent one does.
std::optional<Problem> standby_wait() {
    if (SyncRepConfig == nullptr || *SyncRepStandbyNames == '\0') {
        return std::nullopt;
    }
    const int wanted = SyncRepConfig->num_sync;
    const int64_t answering = pg::query(R"(
        SELECT count(*) FROM pg_stat_replication
        WHERE sync_state IN ('sync', 'quorum')
          AND (flush_lsn >= pg_current_wal_flush_lsn() OR reply_time > clock_timestamp() - interval '15 s'))")
                                  .rows.at(0)
                                  .integer(0);
    if (answering >= wanted) {
        return std::nullopt;
    }
    return Problem{
        concat("deliveries wait for synchronous standbys: ", answering, " of ", wanted, " answer"),
        "Bring the standby back, or take it out of synchronous_standby_names and reload the server."};
}

void read_stream(CaptureHealth& health) {
    const std::string slot = worker::slot_name(MyDatabaseId);
    const pg::Result result = pg::query(R"(
        SELECT s.lsn, s.gap, r.slot_name IS NOT NULL, w.lsn,
               (w.lsn - r.restart_lsn)::bigint, r.safe_wal_size
        FROM (SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                          ELSE pg_current_wal_flush_lsn() END) w(lsn)
        LEFT JOIN mdm_events.stream s ON true
        LEFT JOIN pg_replication_slots r ON r.slot_name = $1)",
                                        {slot});
    const pg::ResultRow& row = result.rows.at(0);
    health.started = !row.null(0);
    health.gap = row.text(1);
    if (row.boolean(2)) {
        health.slot = slot;
        health.retained_wal_bytes = optional_integer(row, 4);
        health.safe_wal_bytes = optional_integer(row, 5);
    }
    if (!health.started) {
        return;
    }
    // The capture worker records a gap too, but it may not be running.
    if (health.gap.empty() && !health.standby) {
        health.gap = worker::stream_problem();
    }
    health.captured_lsn = std::max(row.lsn(0), health.activity.captured_lsn);
    if (!health.standby) {
        health.lag_bytes = std::max<int64_t>(0, static_cast<int64_t>(row.lsn(3) - *health.captured_lsn));
    }
}

template <typename Health>
void conclude(Health& health, State state, std::string_view error, std::string_view hint) {
    health.state = state;
    health.error = error;
    health.hint = hint;
}

constexpr Duration longest_silence = std::chrono::seconds(10);

template <typename Health>
void conclude_stuck(Health& health, std::string_view worker, int pid, Duration silence) {
    conclude(health, State::retrying,
             concat(worker, ", process ", pid, ", has made no progress for ",
                    silence / std::chrono::seconds(1), " s"),
             concat("See what it is doing in pg_stat_activity, and whether the system has stopped it. "
                    "Nothing is lost by "
                    "SELECT pg_terminate_backend(",
                    pid, ");"));
}

void judge(CaptureHealth& health, const catalog::Config& config) {
    const worker::Activity& activity = health.activity;
    const bool restored =
        std::ranges::none_of(config.handlers, [](const auto& h) { return h.second.started; });
    if (health.standby) {
        conclude(health, State::standby, "", "Workers run on the primary. They start here on promotion.");
    } else if (config.handlers.empty()) {
        conclude(health, State::idle, "", "Capture starts with the first mdm_events.create_handler.");
    } else if (!health.gap.empty() || restored) {
        conclude(health, State::gap, health.gap.empty() ? "no handler has been started here" : health.gap,
                 "Changes were missed. Call mdm_events.resync for each handler that is to go on.");
    } else if (!health.obstacles.empty()) {
        conclude(health, State::stopped, health.obstacles[0].problem, health.obstacles[0].fix);
    } else if (activity.capture_pid == 0 && activity.out_of_workers) {
        conclude(health, State::retrying, no_free_worker, more_workers);
    } else if (!activity.capture_error.empty()) {
        conclude(health, State::retrying, shown_if(is_administrator(), activity.capture_error),
                 "The capture worker keeps trying, and the slot holds WAL meanwhile. See the server's log.");
    } else if (!health.started) {
        conclude(health, State::starting, "",
                 "The slot is made once the transactions that are writing now have ended. "
                 "See pg_stat_activity and pg_prepared_xacts.");
    } else if (activity.capture_pid == 0) {
        conclude(health, State::starting, "",
                 "If this lasts, see the server's log for why no worker starts.");
    } else if (activity.capture_silence >= longest_silence) {
        conclude_stuck(health, "the capture worker", activity.capture_pid, activity.capture_silence);
    } else {
        conclude(health, State::running, "", health.standby_wait ? health.standby_wait->fix : "");
    }
}

std::optional<store::Cursor> read_progress(PublisherHealth& health) {
    const pg::Result result = pg::query(R"(
        SELECT (SELECT reason FROM mdm_events.stale WHERE publisher_id = $1 ORDER BY since DESC LIMIT 1),
               (SELECT count(*) FROM mdm_events.dead_letter WHERE publisher_id = $1),
               sum(greatest(rows_estimated - rows_done, 0)), bool_or(filter IS NULL)
        FROM mdm_events.backfill_job WHERE publisher_id = $1 AND finished_at IS NULL)",
                                        {health.publisher->id});
    const pg::ResultRow& row = result.rows.at(0);
    health.stale = row.text(0);
    health.dead_letters = row.integer(1);
    health.backfill_rows_left = row.integer(2);
    health.backfilling = row.boolean(3);

    std::optional<store::Cursor> cursor = store::read_cursor(health.publisher->id);
    if (!cursor) {
        return cursor;
    }
    health.gap = cursor->gap;
    health.published = cursor->published;
    health.next_retry_at = cursor->trouble ? cursor->trouble->next_retry : std::nullopt;
    if (health.publisher->enabled) {
        const store::Pending pending =
            store::pending_events(health.handler->id, health.publisher->id, cursor->position);
        health.pending_events = pending.events;
        if (pending.events > 0) {
            health.oldest_pending_age = std::max(Duration::zero(), now() - pending.oldest);
        }
    }
    return cursor;
}

const worker::Activity::Delivery* worker_of(const PublisherHealth& health, const worker::Activity& activity) {
    const auto found =
        std::ranges::find(activity.deliveries, worker::lane_key(*health.handler, *health.publisher),
                          &worker::Activity::Delivery::lane);
    return found == activity.deliveries.end() ? nullptr : &*found;
}

std::string hint_while_running(const PublisherHealth& health, const CaptureHealth& capture) {
    if (capture.standby) {
        return "This server is a standby, and shows the primary's state.";
    }
    if (capture.standby_wait) {
        return concat("It waits for a synchronous standby. ", capture.standby_wait->fix);
    }
    if (health.dead_letters > 0) {
        return concat("See mdm_events.dead_letters, fix the cause, then run ",
                      sql_call("redrive", health.publisher->name));
    }
    if (!health.stale.empty() && !health.backfilling) {
        return concat("Its consumers may be out of date. Run ", sql_call("backfill", health.publisher->name));
    }
    return "";
}

void judge(PublisherHealth& health, const store::Cursor& cursor, const CaptureHealth& capture) {
    const std::string& name = health.publisher->name;
    const bool managed = may_manage(*health.handler);
    const auto unrecorded = capture.activity.unrecorded_errors.find(health.publisher->id);
    const bool is_unrecorded = unrecorded != capture.activity.unrecorded_errors.end();
    const std::string error = shown_if(managed, is_unrecorded ? unrecorded->second : cursor.last_error);
    const worker::Activity::Delivery* worker = worker_of(health, capture.activity);
    if (!health.handler->enabled || !health.publisher->enabled) {
        conclude(health, State::disabled, "",
                 concat("Enable it with mdm_events.",
                        health.handler->enabled ? "alter_publisher" : "alter_handler", ", then backfill."));
    } else if (!health.gap.empty()) {
        conclude(health, State::gap, health.gap,
                 concat("Changes were missed. To go on from now and publish the present rows, run ",
                        sql_call("resync", health.handler->name)));
    } else if (health.publisher->paused) {
        conclude(health, State::paused, error, concat("Its events wait. Run ", sql_call("resume", name)));
    } else if (cursor.stopped) {
        conclude(health, State::stopped, error,
                 concat("Fix the cause in last_error, then run ", sql_call("resume", name)));
    } else if (capture.state == State::stopped || (capture.state == State::starting && !capture.started)) {
        conclude(health, capture.state, capture.error, capture.hint);
    } else if (worker != nullptr && !worker->error.empty()) {
        conclude(health, State::retrying, shown_if(managed, worker->error),
                 concat("Its delivery worker, which connects as ",
                        titled("role", pg::role_name(worker->lane.owner)),
                        ", fails and is started again. Fix the cause in last_error."));
    } else if (std::ranges::max(cursor.deaths) > 1 ||
               (worker != nullptr && worker->pid == 0 && worker->failures > 1)) {
        // A count of 1 is that of any watched delivery, which is raised in advance.
        conclude(health, State::retrying, "its delivery worker has died several times in a row",
                 "See the server's log. The worker is started again, and makes a dead letter of an event "
                 "that keeps killing it.");
    } else if (worker != nullptr && worker->silence >= longest_silence) {
        conclude_stuck(health, "its delivery worker", worker->pid, worker->silence);
    } else if (cursor.trouble || is_unrecorded) {
        conclude(health, State::retrying, error,
                 concat("Fix the cause in last_error. It tries again by itself, or at once after ",
                        sql_call("resume", name)));
    } else if (capture.state == State::retrying) {
        conclude(health, State::retrying, capture.error, capture.hint);
    } else if (capture.activity.out_of_workers &&
               std::ranges::all_of(capture.activity.deliveries, [](const auto& d) { return d.pid == 0; })) {
        conclude(health, State::retrying, no_free_worker, more_workers);
    } else {
        conclude(health, State::running, error, hint_while_running(health, capture));
    }
    health.own_fault =
        (health.state == State::stopped || health.state == State::retrying) && health.hint != capture.hint;
    if (health.state != State::retrying) {
        health.next_retry_at.reset();
    }
}

}  // namespace

CaptureHealth capture_health(const catalog::Config& config) {
    CaptureHealth health{.activity = worker::activity(),
                         .obstacles = obstacles(),
                         .standby = pg::call([] { return RecoveryInProgress(); }),
                         .store_bytes = store::store_size(),
                         .max_store_bytes = int64_t{pg::settings.max_store_size_mb} << 20};
    if (!health.standby) {
        health.standby_wait = standby_wait();
    }
    read_stream(health);
    judge(health, config);
    return health;
}

std::vector<PublisherHealth> publisher_health(const catalog::Config& config, const CaptureHealth& capture) {
    std::vector<PublisherHealth> all;
    const std::vector<UpstreamHealth> upstreams = upstream_health(config);
    for (const auto& [id, publisher] : config.publishers) {
        PublisherHealth health{.handler = &config.handler_of(publisher), .publisher = &publisher};
        if (!may_monitor(*health.handler)) {
            continue;
        }
        const std::optional<store::Cursor> cursor = read_progress(health);
        if (health.gap.empty()) {
            health.gap = cursor && health.handler->started
                             ? capture.gap
                             : "its stream did not come with it through a restore or an upgrade, or was lost";
        }
        judge(health, cursor.value_or(store::Cursor()), capture);
        show_upstreams(health, config, upstreams);
        all.push_back(std::move(health));
    }
    std::ranges::sort(all, {}, [](const PublisherHealth& health) {
        return std::tie(health.handler->name, health.publisher->name);
    });
    return all;
}

std::string sql_call(std::string_view function, std::string_view name, std::string_view more_arguments) {
    const char* text = pg::to_server(name);
    const char* literal = pg::call([&] { return quote_literal_cstr(text); });
    return concat("SELECT mdm_events.", function, "(", pg::to_utf8(literal), more_arguments, ");");
}

}  // namespace mdm::api
