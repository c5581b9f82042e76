#include "worker/runtime/subscription_workers.h"

#include "pg/sql.h"
#include "pg/text.h"
#include "worker/runtime/shmem.h"

extern "C" {
#include <access/xact.h>
#include <access/xlog.h>
#include <catalog/pg_subscription_rel.h>
#include <replication/origin.h>
#include <replication/worker_internal.h>
#include <storage/lwlock.h>
#include <storage/proc.h>
#include <utils/timestamp.h>
}

namespace mdm::worker {

namespace {

using namespace std::chrono_literals;

emit_log_hook_type log_hook_before_ours = nullptr;

// Under SharedLock.
SubscriptionError* find_error(Oid subscription, Oid table) {
    auto& errors = shared()->subscription_errors;
    const auto found = std::ranges::find_if(errors, [&](const SubscriptionError& error) {
        return error.subscription == subscription && error.table == table;
    });
    return found == errors.end() ? nullptr : &*found;
}

// PostgreSQL sets the time when the worker starts, and the position only when a message has come.
std::optional<Instant> last_message_of(const LogicalRepWorker& worker) {
    return worker.last_lsn != InvalidXLogRecPtr ? std::optional(pg::instant_of(worker.last_recv_time))
                                                : std::nullopt;
}

// A failed worker holds its origin, and its slot upstream, a moment longer than PostgreSQL may wait to start
// the next one. What that one trips over then says nothing of the cause.
bool may_be_aftermath(const SubscriptionError& error, const SubscriptionError& earlier) {
    return error.last_message_at == Instant() && error.at - earlier.at < 3s && error.text != earlier.text;
}

// This runs while an error is reported, so it allocates nothing and cannot fail.
void record_error(const ErrorData& data, const LogicalRepWorker& worker) noexcept {
    const Instant started_at = pg::instant_of(worker.launch_time);
    SubscriptionError error{.subscription = worker.subid,
                            .table = worker.relid,
                            .code = data.sqlerrcode,
                            .at = now(),
                            .last_message_at = last_message_of(worker).value_or(Instant())};
    // The apply worker's errors have a context only while it deals with a transaction's message.
    const bool has_context = data.context != nullptr;
    if (worker.relid != InvalidOid) {
        error.patience = 2 * (error.at - started_at) + 1s;
    } else {
        error.patience = has_context ? Duration::max() : 1s;
    }
    snprintf(error.text.data(), error.text.size(), "%s%s%s", data.message != nullptr ? data.message : "",
             has_context ? "; " : "", has_context ? data.context : "");

    const SharedLock locked;
    SubscriptionError* entry = find_error(worker.subid, worker.relid);
    if (entry == nullptr) {
        entry = &*std::ranges::min_element(shared()->subscription_errors, {}, &SubscriptionError::at);
    } else {
        // A parallel worker has given the cause, and its leader only says that it has failed.
        const bool is_echo = entry->at >= started_at;
        if (is_echo || (!has_context && may_be_aftermath(error, *entry))) {
            return;
        }
        error.last_message_at = std::max(error.last_message_at, entry->last_message_at);
    }
    *entry = error;
}

void on_worker_log(ErrorData* data) {
    if (MyLogicalRepWorker != nullptr && MyProc != nullptr &&
        (data->elevel == ERROR || data->elevel == FATAL) && data->sqlerrcode != ERRCODE_ADMIN_SHUTDOWN) {
        record_error(*data, *MyLogicalRepWorker);
    }
    if (log_hook_before_ours != nullptr) {
        log_hook_before_ours(data);
    }
}

// Workers also commit their own bookkeeping, which shows nothing.
void on_worker_transaction(XactEvent event, void* /*argument*/) {
    static bool has_succeeded = false;
    const LogicalRepWorker* worker = MyLogicalRepWorker;
    if (worker == nullptr || has_succeeded || (event != XACT_EVENT_COMMIT && event != XACT_EVENT_PREPARE)) {
        return;
    }
    has_succeeded = worker->relid != InvalidOid ? worker->relstate == SUBREL_STATE_SYNCDONE
                                                : replorigin_session_origin_lsn != InvalidXLogRecPtr;
    const SharedLock locked;
    if (SubscriptionError* error = has_succeeded ? find_error(worker->subid, worker->relid) : nullptr) {
        *error = {};
    }
}

bool is_outlasted(const SubscriptionError& error) {
    const std::optional<SubscriptionWorker> worker = subscription_worker(error.subscription, error.table);
    return worker && worker->started_at > error.at && now() - worker->started_at > error.patience &&
           (error.table != InvalidOid || worker->last_message_at);
}

// It forgets an error that is over.
std::optional<SubscriptionError> lasting_error(Oid subscription, Oid table) {
    std::optional<SubscriptionError> error;
    {
        const SharedLock locked;
        if (const SubscriptionError* entry = find_error(subscription, table)) {
            error = *entry;
        }
    }
    if (!error || !is_outlasted(*error)) {
        return error;
    }
    const SharedLock locked;
    if (SubscriptionError* entry = find_error(subscription, table);
        entry != nullptr && entry->at == error->at) {
        *entry = {};
    }
    return std::nullopt;
}

}  // namespace

void install_subscription_hooks() {
    log_hook_before_ours = std::exchange(emit_log_hook, on_worker_log);
    RegisterXactCallback(on_worker_transaction, nullptr);
}

std::optional<SubscriptionFailure> subscription_failure(Oid subscription, Oid table) {
    const auto error = shared() != nullptr ? lasting_error(subscription, table) : std::nullopt;
    if (!error) {
        return std::nullopt;
    }
    pg::prepare_conversions();
    return SubscriptionFailure{
        unpack_sql_state(error->code), pg::to_utf8_lossy(error->text.data()),
        error->last_message_at != Instant() ? std::optional(error->last_message_at) : std::nullopt};
}

std::optional<SubscriptionWorker> subscription_worker(Oid subscription, Oid table) {
    std::optional<SubscriptionWorker> found;
    pg::call([&] {
        LWLockAcquire(LogicalRepWorkerLock, LW_SHARED);
        if (const LogicalRepWorker* worker = logicalrep_worker_find(subscription, table, true)) {
            found = {worker->proc->pid, pg::instant_of(worker->launch_time), last_message_of(*worker)};
        }
        LWLockRelease(LogicalRepWorkerLock);
    });
    return found;
}

void expect_subscription_restarts() {
    if (shared() == nullptr) {
        return;
    }
    // The workers that show an error to be over may be about to go.
    for (const SubscriptionError& error : shared()->subscription_errors) {
        if (error.subscription != InvalidOid) {
            lasting_error(error.subscription, error.table);
        }
    }
    const SharedLock locked;
    shared()->subscriptions_altered_at = steady_now();
}

bool subscription_workers_are_due() {
    const Duration grace = 2 * std::chrono::milliseconds(wal_retrieve_retry_interval) + 1s;
    if (shared() == nullptr) {
        return now() > pg::instant_of(PgStartTime) + grace;
    }
    const SharedLock locked;
    return steady_now() > shared()->subscriptions_altered_at + grace;
}

}  // namespace mdm::worker
