#include "worker/control/flush.h"

#include "catalog/load.h"
#include "catalog/started.h"
#include "catalog/subscriptions.h"
#include "pg/settings.h"
#include "pg/transaction.h"
#include "pg/wal.h"
#include "store/chunk_reader.h"
#include "store/cursor.h"
#include "store/jobs.h"
#include "store/stream.h"
#include "worker/control/server_settings.h"
#include "worker/control/stream.h"
#include "worker/runtime/activity.h"
#include "worker/runtime/lanes.h"
#include "worker/runtime/process.h"

extern "C" {
#include <access/xact.h>
#include <access/xlog.h>
#include <utils/inval.h>
}

namespace mdm::worker {

namespace {

using namespace std::chrono_literals;

constexpr std::string_view resync_hint = "Call mdm_events.resync to accept the gap and backfill.";

[[noreturn]] void refuse(std::string message, std::string_view hint) {
    throw Error(sqlstate::not_in_prerequisite_state, std::move(message), std::string(hint));
}

// Each of these says what flush still waits for, or nothing.
std::string await_capture(uint64_t lsn) {
    if (!catalog::any_handler_started()) {
        return {};
    }
    const store::Stream stream = store::read_stream();
    if (!stream.gap.empty()) {
        refuse(concat("the stream has a gap: ", stream.gap), resync_hint);
    }
    const Activity workers = activity();
    if (workers.captured_lsn >= lsn) {
        return {};
    }
    if (!pg::settings.enabled) {
        return "the workers, which mdm_events.enabled has turned off";
    }
    if (workers.capture_pid == 0 && workers.out_of_workers) {
        return "a free background worker; raise max_worker_processes";
    }
    if (!workers.capture_error.empty()) {
        // The error can quote any handler's rows.
        return concat("capture, which has failed", superuser() ? concat(": ", workers.capture_error) : "");
    }
    return stream.lsn ? "capture to reach the end of the WAL"
                      : "the replication slot, which waits for open transactions";
}

store::Cursor healthy_cursor(const catalog::Publisher& publisher) {
    const std::string name = concat("publisher ", in_quotes(publisher.name));
    const auto cursor = store::read_cursor(publisher.id);
    if (!cursor || !cursor->gap.empty()) {
        refuse(concat(name, " has a gap: ", cursor ? cursor->gap : "it was restored from a dump"),
               resync_hint);
    }
    if (publisher.paused) {
        refuse(concat(name, " is paused"), "Call mdm_events.resume.");
    }
    if (cursor->stopped) {
        refuse(concat(name, " has stopped: ", cursor->last_error),
               "Fix the cause, then call mdm_events.resume.");
    }
    return *cursor;
}

std::string await_publisher(const catalog::Config& config, const catalog::Publisher& publisher, uint64_t lsn,
                            bool backfills) {
    const store::Cursor cursor = healthy_cursor(publisher);
    // Events are looked at before other work, because delivering one can leave a deferred part behind.
    const auto first = store::first_pending(publisher.handler_id, publisher.id, cursor.position);
    const bool has_events = first && first->lsn < lsn;
    const std::string work = has_events ? "events" : store::unfinished_work(publisher.id, lsn, backfills);
    if (work.empty()) {
        return {};
    }
    if (const auto table = catalog::awaited_copy(config, publisher)) {
        return catalog::describe_copy(*table);
    }
    std::string cause = cursor.trouble ? cursor.trouble->error : "";
    for (const Activity::Delivery& worker : activity().deliveries) {
        cause = cause.empty() && worker.lane == lane_key(config.handler_of(publisher), publisher)
                    ? worker.error
                    : cause;
    }
    if (cause.empty() && has_events && !pg::wal_is_safe(first->lsn + 1)) {
        cause = "a synchronous standby does not have them yet";
    }
    return concat("publisher ", in_quotes(publisher.name), " to deliver ", work, cause.empty() ? "" : ": ",
                  cause);
}

std::string look(std::vector<int32_t>& publisher_ids, uint64_t lsn, bool backfills) {
    const pg::Memory scratch;
    const pg::InMemory in_scratch(scratch.get());
    pg::call([] { AcceptInvalidationMessages(); });
    const catalog::ConfigPtr config = catalog::current_config();
    std::erase_if(publisher_ids, [&](int32_t id) {
        return !config->publishers.contains(id) || !config->publishers.at(id).enabled;
    });
    // Again in each round, since the entry is made when the first worker starts.
    if (Database* database = own_database()) {
        for (const int32_t id : publisher_ids) {
            const int32_t handler_id = config->publishers.at(id).handler_id;
            if (database->flush_lsn[bucket_of(handler_id)] < lsn) {
                raise_to(database->flush_lsn[bucket_of(handler_id)], lsn);
                database->wake_lanes(handler_id);
            }
        }
        if (database->captured_lsn < lsn) {
            database->want_captured(lsn);
        }
    }
    std::string waiting = await_capture(lsn);
    while (waiting.empty() && !publisher_ids.empty()) {
        waiting = await_publisher(*config, config->publishers.at(publisher_ids.back()), lsn, backfills);
        if (waiting.empty()) {
            publisher_ids.pop_back();
        }
    }
    for (const int32_t id : publisher_ids) {
        healthy_cursor(config->publishers.at(id));
    }
    return waiting;
}

std::string await_copies(const std::vector<int32_t>& publisher_ids) {
    const pg::Memory scratch;
    const pg::InMemory in_scratch(scratch.get());
    const catalog::ConfigPtr config = catalog::current_config();
    for (const auto& [id, publisher] : config->publishers) {
        const bool concerned = publisher.enabled && std::ranges::count(publisher_ids, id) > 0;
        if (const auto table = concerned ? catalog::awaited_copy(*config, publisher) : std::nullopt) {
            healthy_cursor(publisher);
            return catalog::describe_copy(*table);
        }
    }
    return {};
}

}  // namespace

void check_may_wait(std::string_view function) {
    if (RecoveryInProgress()) {
        refuse(concat(function, " cannot run on a standby"), "Call it on the primary.");
    }
    if (GetTopTransactionIdIfAny() != InvalidTransactionId) {
        throw Error(sqlstate::active_sql_transaction,
                    concat(function, " cannot run in a transaction that has written"),
                    "Commit first: changes are published only after their commit.");
    }
    if (const std::vector<SettingProblem> problems = server_problems(); !problems.empty()) {
        refuse(problems.front().problem, problems.front().fix);
    }
}

Flush::Flush(std::vector<int32_t> publisher_ids, bool backfills)
    : remaining_(std::move(publisher_ids)), backfills_(backfills) {
    if (own_database() == nullptr) {
        notify_database(MyDatabaseId);
    }
}

std::string Flush::awaited() {
    // The position is taken after the copies that documents wait for, so that their rows are delivered too.
    if (lsn_ == 0) {
        if (std::string copy = await_copies(remaining_); !copy.empty()) {
            return copy;
        }
        lsn_ = pg::wal_end();
    }
    return look(remaining_, lsn_, backfills_);
}

Duration Flush::pause() const {
    return std::clamp<Duration>((steady_now() - started_) / 20, 1ms, 50ms);
}

void flush(const std::vector<int32_t>& publisher_ids, Duration timeout, bool backfills) {
    check_may_wait("flush");
    const Tick deadline = steady_now() + timeout;
    Flush wait(publisher_ids, backfills);
    for (std::string waiting; !(waiting = wait.awaited()).empty();) {
        if (steady_now() >= deadline) {
            throw Error(sqlstate::query_canceled, concat("flush timed out waiting for ", waiting),
                        "See mdm_events.status and mdm_events.diagnose(), or give a longer timeout.");
        }
        wait_until(steady_now() + wait.pause());
        pg::check_for_interrupts();
    }
}

bool wait_for_capture() {
    const uint64_t lsn = pg::wal_end();
    for (const Tick deadline = steady_now() + 30s; pg::settings.enabled && steady_now() < deadline;) {
        if (Database* database = own_database(); database != nullptr) {
            if (database->captured_lsn >= lsn) {
                return true;
            }
            database->want_captured(lsn);
        }
        wait_until(steady_now() + 5ms);
        pg::check_for_interrupts();
    }
    return false;
}

}  // namespace mdm::worker
