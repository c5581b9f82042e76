#include "worker/runtime/give_way.h"

#include <csignal>

#include "pg/list.h"
#include "pg/transaction.h"

extern "C" {
#include <storage/proc.h>
#include <utils/fmgrprotos.h>
#include <utils/timeout.h>
#include <utils/timestamp.h>
}

namespace mdm::worker {

namespace {

constexpr int tick_ms = 100;

Process* watched_process = nullptr;
TimeoutId give_way_timer = MAX_TIMEOUTS;
volatile sig_atomic_t cancelled_for = 0;

// A signal handler.
void on_tick() {
    if (const int waiter = watched_process->blocks_pid; waiter != 0) {
        cancelled_for = waiter;
        QueryCancelPending = 1;
        InterruptPending = 1;
    } else {
        watched_process->asks_if_blocking = true;
        shared()->wake_launcher();
    }
}

struct Waiter {
    int pid;
    bool for_table;
};

// Read with no lock, so that a server where nobody waits pays nothing. is_blocked_by() then gives the truth.
std::vector<Waiter> list_waiters() {
    std::vector<Waiter> waiters;
    for (const PGPROC& process : std::span(ProcGlobal->allProcs, ProcGlobal->allProcCount)) {
        if (const LOCK* lock = *static_cast<LOCK* const volatile*>(&process.waitLock)) {
            waiters.push_back({process.pid, lock->tag.locktag_type == LOCKTAG_RELATION});
        }
    }
    return waiters;
}

bool is_blocked_by(int waiter, int holder) {
    const pg::Memory scratch;
    const pg::InMemory in_scratch(scratch.get());
    const Datum blockers =
        pg::call([&] { return DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(waiter)); });
    return std::ranges::count(pg::integers_of<int32>(blockers), holder) > 0;
}

bool is_worker_of(Database& database, int pid) {
    const auto has_pid = [&](const Lane& lane) { return lane.process.pid == pid; };
    return database.capture.pid == pid || std::ranges::any_of(database.used_lanes(), has_pid);
}

// A function may well write a row that the application wants too, and would never finish if it always gave
// way. So a row counts only while the worker is waiting itself, which is how a deadlock begins.
int session_blocked_by(Database& database, int worker) {
    const std::vector<Waiter> waiters = list_waiters();
    const bool worker_waits = std::ranges::count(waiters, worker, &Waiter::pid) > 0;
    for (const Waiter& waiter : waiters) {
        if ((waiter.for_table || worker_waits) && !is_worker_of(database, waiter.pid) &&
            is_blocked_by(waiter.pid, worker)) {
            return waiter.pid;
        }
    }
    return 0;
}

}  // namespace

ReadyToGiveWay::ReadyToGiveWay(Process& process) {
    watched_process = &process;
    process.blocks_pid = 0;
    cancelled_for = 0;
    pg::call([] {
        if (give_way_timer == MAX_TIMEOUTS) {
            give_way_timer = RegisterTimeout(USER_TIMEOUT, on_tick);
        }
        enable_timeout_every(give_way_timer, TimestampTzPlusMilliseconds(GetCurrentTimestamp(), tick_ms),
                             tick_ms);
    });
}

ReadyToGiveWay::~ReadyToGiveWay() {
    disable_timeout(give_way_timer, false);
    // It may have come after the last check for interrupts, and must not cancel what comes next.
    if (cancelled_for != 0) {
        QueryCancelPending = 0;
    }
}

int gave_way_to() {
    return cancelled_for;
}

void tell_workers_to_give_way() {
    for (Database& database : shared()->databases) {
        for (Lane& lane : database.used_lanes()) {
            if (lane.process.asks_if_blocking.exchange(false)) {
                lane.process.blocks_pid = session_blocked_by(database, lane.process.pid);
            }
        }
    }
}

}  // namespace mdm::worker
