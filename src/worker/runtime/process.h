// What all our background workers do alike: start, wait and exit.
#pragma once

#include "sink/sink.h"
#include "worker/runtime/shmem.h"

struct BackgroundWorker;

namespace mdm::worker {

// For on_proc_exit. Libraries' threads may still be running, and exit() would tear down what they use.
void leave_at_once(int code, Datum argument);

// One that connects to a database once recovery has ended, and is not restarted.
BackgroundWorker describe_worker(const char* kind, const char* function);

// Which entry of shared memory a worker was started for.
struct Assignment {
    uint16_t database;
    uint16_t lane;

    Datum pack() const { return Datum{database} << 16 | lane; }
    static Assignment unpack(Datum packed) {
        return {static_cast<uint16_t>(packed >> 16), static_cast<uint16_t>(packed)};
    }
};

void handle_signals();

// Also pins the settings that our work depends on. With no role it connects as the bootstrap superuser.
void connect_as(Oid database, Oid role);
// Connects, and runs `body`. Whatever ends the worker is recorded in `process`.
void run_worker(Database& database, Process& process, Oid role, const std::function<void()>& body);

// Handles interrupts and reloads, and tells whether mdm_events.enabled is still on.
bool keep_running();
// Until the latch is set, a socket is ready, or the time has come. Resets the latch.
void wait_until(Tick deadline, std::span<const sink::Socket> sockets = {});
// For pg_stat_activity.
void show_activity(bool busy, std::string_view text);
// Outside a transaction. Without it, autovacuum never hears of what a worker writes. Returns whether some are
// held back, since they are sent at most once a second.
bool report_statistics();

// In a transaction. Throws while the library and the installed SQL are of different versions.
void require_matching_versions();

}  // namespace mdm::worker
