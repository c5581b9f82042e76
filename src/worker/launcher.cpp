// The launcher is connected to no database, so it cannot read any configuration. It starts a capture worker
// wherever there may be some. That worker exits if there is none, and otherwise lists the lanes it wants.
// All state is in shared memory, so a launcher that is restarted takes over the running workers.
#include "worker/launcher.h"

#include <map>
#include <set>

#include "capture/slot.h"
#include "core/text.h"
#include "pg/extension.h"
#include "pg/scan.h"
#include "pg/settings.h"
#include "pg/transaction.h"
#include "worker/runtime/give_way.h"
#include "worker/runtime/process.h"

extern "C" {
#include <access/xlog.h>
#include <catalog/pg_database.h>
#include <postmaster/bgworker.h>
#include <utils/memutils.h>
#include <utils/timestamp.h>
}

namespace mdm::worker {

namespace {

using namespace std::chrono_literals;

struct DatabaseList {
    std::set<Oid> open;
    std::set<Oid> closed;  // to connections, perhaps only for a while
};

DatabaseList list_databases() {
    constexpr int32_t being_dropped = -2;
    DatabaseList found;
    pg::transaction([&] {
        pg::scan_table(DatabaseRelationId, nullptr, [&](const pg::Tuple& row) {
            if (row.integer("datconnlimit") == being_dropped) {
                return;
            }
            if (row.boolean("datallowconn")) {
                found.open.insert(row.oid("oid"));
            } else if (!row.boolean("datistemplate")) {
                found.closed.insert(row.oid("oid"));
            }
        });
    });
    return found;
}

// At once after a first failure, then more and more slowly.
Duration restart_delay(int failures) {
    return failures <= 1 ? 0ms : std::min<Duration>(50ms * (1 << std::min(failures - 2, 10)), 10s);
}

// Nothing advances the slots that a demoted primary still has. They are of no use either, since its next
// promotion begins a timeline, and they would keep PostgreSQL from copying the new primary's failover slots.
void wait_for_promotion() {
    if (!RecoveryInProgress()) {
        return;
    }
    capture::drop_slots_of_former_primary();
    show_activity(false, "waiting for promotion");
    while (RecoveryInProgress()) {
        wait_until(steady_now() + 100ms);
        keep_running();
    }
}

class Launcher {
  public:
    [[noreturn]] void run() {
        for (bool was_enabled = false, first = true;; first = false) {
            const TimestampTz loaded_at = PgReloadTime;
            const bool enabled = keep_running();
            if (PgReloadTime != loaded_at) {
                pass_on_reload();
            }
            next_wake_ = steady_now() + 1min;
            take_requests(first || (enabled && !was_enabled));
            was_enabled = enabled;
            reconcile(enabled);
            tell_workers_to_give_way();
            // Nothing tells us when a database allows connections again.
            next_wake_ = closed_.empty() ? next_wake_ : std::min(next_wake_, steady_now() + 2s);
            wait_until(next_wake_);
        }
    }

  private:
    void pass_on_reload() {
        for (const auto& [process, handle] : handles_) {
            process->must_reload = true;
            process->wake();
        }
    }

    void take_requests(bool all) {
        Shared& memory = *shared();
        decltype(Shared::requests) requests{};
        {
            const SharedLock locked;
            std::copy_n(memory.requests.begin(), std::exchange(memory.request_count, 0), requests.begin());
            all = std::exchange(memory.request_all, false) || all;
        }
        to_visit_.insert(requests.begin(), std::ranges::find(requests, InvalidOid));
        to_visit_.merge(std::exchange(closed_, {}));
        listed_.reset();
        if (all) {
            listed_ = list_databases();
            to_visit_.insert(listed_->open.begin(), listed_->open.end());
            closed_ = listed_->closed;
        }
    }

    // One that is closed is visited again in the next round.
    bool can_connect(Oid database) {
        if (!listed_) {
            listed_ = list_databases();
        }
        if (listed_->closed.contains(database)) {
            closed_.insert(database);
        }
        return listed_->open.contains(database);
    }

    // Each database is looked at by a worker. Two go at a time, or many databases would use up the worker
    // slots.
    void admit_databases() {
        Shared& memory = *shared();
        const auto is_undecided = [](const Database& entry) {
            return entry.oid != InvalidOid && !entry.capture_wanted && entry.capture.failures == 0;
        };
        while (!to_visit_.empty() && std::ranges::count_if(memory.databases, is_undecided) < 2) {
            const Oid oid = *to_visit_.begin();
            if (!can_connect(oid)) {
                to_visit_.erase(oid);
                continue;
            }
            Database* entry = memory.find(oid);
            entry = entry != nullptr ? entry : memory.find(InvalidOid);
            if (entry == nullptr) {
                if (!std::exchange(warned_of_databases_, true)) {
                    pg::report(WARNING, concat("mdm_events serves at most ", max_databases,
                                               " databases, so some have no workers"));
                }
                return;
            }
            const SharedLock locked;
            if (entry->oid != oid) {
                new (entry) Database();
                entry->oid = oid;
            }
            entry->needs_recheck = true;
            to_visit_.erase(to_visit_.begin());
        }
    }

    void reconcile(bool enabled) {
        Shared& memory = *shared();
        for (Database& database : memory.databases) {
            if (database.oid != InvalidOid) {
                reap(database);
            }
        }
        admit_databases();
        memory.out_of_workers = false;
        for (Database& database : memory.databases) {
            if (database.oid != InvalidOid && !database.capture.launched &&
                (database.needs_recheck || (database.capture_wanted && enabled))) {
                launch(database, database.capture, 0);
            }
        }
        if (enabled) {
            launch_lanes();
        }
    }

    // Notes which workers have gone, and frees the entry of a database that needs none.
    void reap(Database& database) {
        reap(database.capture);
        bool running = database.capture.launched;
        for (Lane& lane : database.used_lanes()) {
            if (reap(lane.process)) {
                lane.has_work = true;
            }
            running = running || lane.process.launched;
        }
        const bool out_of_reach = !running && !can_connect(database.oid);
        const SharedLock locked;
        if (!running && (out_of_reach || (!database.capture_wanted && !database.needs_recheck))) {
            database.oid = InvalidOid;
        }
    }

    // Returns whether it has just been found to have failed.
    bool reap(Process& process) {
        if (!process.launched) {
            return false;
        }
        const auto handle = handles_.find(&process);
        pid_t pid = 0;
        if (handle == handles_.end()) {
            // Started by an earlier launcher, so the postmaster will not tell us when it exits.
            next_wake_ = std::min(next_wake_, steady_now() + 200ms);
            if (process.pid != 0 || steady_now() < process.started_at + 5s) {
                return false;
            }
        } else if (pg::call([&] { return GetBackgroundWorkerPid(handle->second, &pid); }) != BGWH_STOPPED) {
            return false;
        } else {
            pfree(handles_.extract(handle).mapped());
        }
        const SharedLock locked;
        process.launched = false;
        process.failures =
            process.clean_exit ? 0 : (steady_now() > process.started_at + 3s ? 1 : process.failures + 1);
        process.not_before = steady_now() + restart_delay(process.failures);
        return !process.clean_exit;
    }

    // Lanes with work go first, the one that has waited longest before the others.
    void launch_lanes() {
        int running = 0;
        std::vector<std::pair<Database*, Lane*>> stopped;
        for (Database& database : shared()->databases) {
            for (Lane& lane : database.oid == InvalidOid ? std::span<Lane>() : database.used_lanes()) {
                running += lane.process.launched ? 1 : 0;
                if (lane.wanted && !lane.process.launched) {
                    stopped.emplace_back(&database, &lane);
                }
            }
        }
        std::ranges::sort(stopped, {}, [](const auto& entry) { return entry.second->process.started_at; });
        bool waiting = false;
        for (const auto& [database, lane] : stopped) {
            if (!lane->has_work && lane->wake_at.load() > steady_now()) {
                next_wake_ = std::min(next_wake_, lane->wake_at.load());
            } else if (running < pg::settings.max_delivery_workers &&
                       launch(*database, lane->process, lane - database->lanes.data())) {
                ++running;
            } else {
                waiting = waiting || running >= pg::settings.max_delivery_workers || shared()->out_of_workers;
            }
        }
        // A capture worker that cannot start counts too: an idle delivery worker can make room for it.
        waiting = waiting || shared()->out_of_workers;
        if (!shared()->lanes_waiting.exchange(waiting) && waiting) {
            wake_running_lanes();
        }
    }

    static void wake_running_lanes() {
        for (Database& database : shared()->databases) {
            for (const Lane& lane : database.used_lanes()) {
                lane.process.wake();
            }
        }
    }

    bool launch(Database& database, Process& process, ptrdiff_t lane) {
        const bool capture = &process == &database.capture;
        {
            const SharedLock locked;
            if (shared()->is_held(database.oid)) {
                return false;
            }
            if (process.not_before > steady_now()) {
                next_wake_ = std::min(next_wake_, process.not_before);
                return false;
            }
            process.launched = true;
            process.clean_exit = false;
            process.must_reload = false;
        }
        BackgroundWorker worker = capture
                                      ? describe_worker("mdm_events capture", "mdm_events_capture_main")
                                      : describe_worker("mdm_events delivery", "mdm_events_delivery_main");
        const auto index = static_cast<uint16_t>(&database - shared()->databases.data());
        worker.bgw_main_arg = Assignment{index, static_cast<uint16_t>(lane)}.pack();
        worker.bgw_notify_pid = MyProcPid;
        BackgroundWorkerHandle* handle = nullptr;
        const pg::InMemory for_good(TopMemoryContext);
        if (pg::call([&] { return RegisterDynamicBackgroundWorker(&worker, &handle); })) {
            process.started_at = steady_now();
            handles_[&process] = handle;
            return true;
        }
        process.launched = false;
        shared()->out_of_workers = true;
        next_wake_ = std::min(next_wake_, steady_now() + 250ms);
        return false;
    }

    std::set<Oid> to_visit_;
    std::set<Oid> closed_;
    std::optional<DatabaseList> listed_;  // read at most once in each round
    std::map<Process*, BackgroundWorkerHandle*> handles_;
    Tick next_wake_;
    bool warned_of_databases_ = false;
};

}  // namespace

void register_launcher() {
    BackgroundWorker worker = describe_worker("mdm_events launcher", "mdm_events_launcher_main");
    worker.bgw_start_time = BgWorkerStart_ConsistentState;
    worker.bgw_restart_time = 1;
    RegisterBackgroundWorker(&worker);
}

}  // namespace mdm::worker

extern "C" PGDLLEXPORT void mdm_events_launcher_main(Datum /*argument*/) {
    using namespace mdm;
    pg::guard([] {
        worker::handle_signals();
        pg::call([] { BackgroundWorkerInitializeConnection(nullptr, nullptr, 0); });
        worker::wait_for_promotion();
        worker::shared()->launcher_latch = MyLatch;
        worker::show_activity(false, "starts the workers");
        worker::Launcher().run();
    });
}
