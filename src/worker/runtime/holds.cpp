#include "worker/runtime/holds.h"

#include <csignal>

#include "worker/runtime/process.h"

namespace mdm::worker {

namespace {

using namespace std::chrono_literals;

bool has_holds = false;

// Returns whether any is still there.
bool signal_workers(Oid oid) {
    const SharedLock locked;
    Database* database = shared()->find(oid);
    if (database == nullptr) {
        return false;
    }
    bool found = false;
    const auto stop = [&](const Process& process) {
        if (const int pid = process.pid; pid != 0 && pid != MyProcPid) {
            kill(pid, SIGTERM);
            found = true;
        }
    };
    stop(database->capture);
    for (const Lane& lane : database->used_lanes()) {
        stop(lane.process);
    }
    return found;
}

}  // namespace

void release_database(uint32_t database) {
    if (shared() == nullptr) {
        return;
    }
    has_holds = true;
    const auto hold = [&] {
        const SharedLock locked;
        const auto free = std::ranges::find(shared()->holds, 0, &Hold::pid);
        if (free != shared()->holds.end()) {
            *free = {database, MyProcPid};
        }
        return free != shared()->holds.end();
    };
    const Tick deadline = steady_now() + 10s;
    for (bool held = false; steady_now() < deadline; wait_until(steady_now() + 2ms)) {
        pg::check_for_interrupts();
        held = held || hold();
        if (held && !signal_workers(database)) {
            return;
        }
    }
}

void release_holds() {
    if (!std::exchange(has_holds, false)) {
        return;
    }
    for (Hold& hold : shared()->holds) {
        if (hold.pid == MyProcPid) {
            const Oid database = hold.database;
            {
                const SharedLock locked;
                hold = {};
            }
            notify_database(database);
        }
    }
}

}  // namespace mdm::worker
