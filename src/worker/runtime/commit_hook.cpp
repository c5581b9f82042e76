#include "worker/runtime/commit_hook.h"

#include "capture/slot.h"
#include "catalog/started.h"
#include "pg/settings.h"
#include "worker/runtime/holds.h"
#include "worker/runtime/process.h"

extern "C" {
#include <access/xact.h>
#include <access/xlog.h>
#include <commands/trigger.h>
#include <utils/inval.h>
#include <utils/rel.h>
#include <utils/resowner.h>
}

namespace mdm::worker {

namespace {

using namespace std::chrono_literals;

bool wakes_capture = true;
XLogRecPtr last_commit = InvalidXLogRecPtr;

// What the present transaction has to do when it ends.
bool must_notify = false;
enum class Awaited : uint8_t { nothing, teardown, slot } awaited = Awaited::nothing;

// This runs at every commit in the server, so it does as little as it can.
void wake_capture() {
    if (std::exchange(last_commit, XactLastCommitEnd) == XactLastCommitEnd || !wakes_capture) {
        return;
    }
    if (Database* database = own_database()) {
        if (synchronous_commit == SYNCHRONOUS_COMMIT_OFF) {
            raise_to(database->wanted_lsn, XactLastCommitEnd);
        }
        if (database->capture_asleep && database->capture_asleep.exchange(false)) {
            database->capture.wake();
        }
    }
}

void check_configuration(XactEvent event) {
    if (event == XACT_EVENT_PRE_PREPARE) {
        throw Error(sqlstate::feature_not_supported,
                    "cannot PREPARE a transaction that has configured mdm_events",
                    "Make the change in a transaction of its own.");
    }
    if (!catalog::any_handler_started()) {
        awaited = capture::find_slot() ? Awaited::teardown : Awaited::nothing;
    }
}

void on_transaction(XactEvent event, void* /*argument*/) {
    if (event == XACT_EVENT_COMMIT) {
        wake_capture();
    } else if (event == XACT_EVENT_ABORT) {
        awaited = Awaited::nothing;
    } else if (must_notify && (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)) {
        pg::guard([&] { check_configuration(event); });
    }
}

bool is_torn_down() {
    if (capture::find_slot()) {
        return false;
    }
    const SharedLock locked;
    const Database* database = shared()->find(MyDatabaseId);
    const auto runs = [](const Lane& lane) { return lane.process.launched; };
    return database == nullptr ||
           (!database->capture.launched && std::ranges::none_of(database->lanes, runs));
}

bool has_slot() {
    const Database* database = own_database();
    return database != nullptr && database->verified;
}

// So that the slot is there, or gone, when COMMIT returns, unless something holds that up.
void await(bool (*done)()) noexcept {
    const Tick deadline = steady_now() + 5s;
    try {
        while (!done() && steady_now() < deadline && InterruptPending == 0) {
            pg_usleep(2000);
        }
    } catch (const std::exception& error) {
        // After a commit nothing may raise an error, and the workers get there without our waiting.
        elog(WARNING, "could not wait for the workers of mdm_events: %s", error.what());
    }
}

// Only now have other processes been told of the catalog changes, and can take the locks that we held.
void after_locks(ResourceReleasePhase phase, bool /*committed*/, bool top_level, void* /*argument*/) {
    if (phase != RESOURCE_RELEASE_AFTER_LOCKS || !top_level ||
        CurrentResourceOwner != TopTransactionResourceOwner) {
        return;
    }
    release_holds();
    const Awaited outcome = std::exchange(awaited, Awaited::nothing);
    if (Database* database = outcome == Awaited::slot ? own_database() : nullptr) {
        database->verified = false;
    }
    if (std::exchange(must_notify, false)) {
        notify_database(MyDatabaseId);
    }
    if (outcome != Awaited::nothing) {
        await(outcome == Awaited::slot ? has_slot : is_torn_down);
    }
}

}  // namespace

void install_commit_hook() {
    RegisterXactCallback(on_transaction, nullptr);
    RegisterResourceReleaseCallback(after_locks, nullptr);
}

void wake_capture_on_commit(bool wake) {
    wakes_capture = wake;
}

void await_slot_after_commit() {
    notify_workers_at_commit();
    awaited = pg::settings.enabled ? Awaited::slot : Awaited::nothing;
}

void notify_workers_at_commit() {
    must_notify = shared() != nullptr;
}

}  // namespace mdm::worker

MDM_SQL_FUNCTION(configuration_changed) {
    using namespace mdm;
    if (!CALLED_AS_TRIGGER(fcinfo)) {
        throw Error(sqlstate::feature_not_supported, "this function can only be called as a trigger");
    }
    const auto* trigger = reinterpret_cast<const TriggerData*>(fcinfo->context);
    if (TRIGGER_FIRED_BY_TRUNCATE(trigger->tg_event)) {
        throw Error(sqlstate::feature_not_supported, "the configuration of mdm_events cannot be truncated",
                    "Use mdm_events.drop_handler.");
    }
    pg::call([&] { CacheInvalidateRelcacheByRelid(RelationGetRelid(trigger->tg_relation)); });
    worker::notify_workers_at_commit();
    return PointerGetDatum(nullptr);
}
