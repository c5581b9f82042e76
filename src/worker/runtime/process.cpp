#include "worker/runtime/process.h"

#include <unistd.h>

#include "pg/compat.h"
#include "pg/extension.h"
#include "pg/heartbeat.h"
#include "pg/row.h"
#include "pg/settings.h"
#include "pg/text.h"
#include "pg/transaction.h"

extern "C" {
#include <pgstat.h>
#include <postmaster/bgworker.h>
#include <postmaster/interrupt.h>
#include <storage/ipc.h>
#include <storage/proc.h>
#include <tcop/tcopprot.h>
#include <utils/guc.h>
}

namespace mdm::worker {

namespace {

Process* own_process = nullptr;
emit_log_hook_type next_log_hook = nullptr;

void expect_life_at(Tick time) {
    if (own_process != nullptr) {
        own_process->expected_at = time;
    }
}

// Sees FATAL errors too, such as a role that may not log in.
void remember_error(ErrorData* error) {
    if (error->elevel >= ERROR && error->message != nullptr && error->sqlerrcode != ERRCODE_ADMIN_SHUTDOWN) {
        own_process->set_error(error->message);
    }
    if (next_log_hook != nullptr) {
        next_log_hook(error);
    }
}

void on_exit(int code, Datum /*argument*/) {
    own_process->clean_exit = code == 0;
    own_process->latch = nullptr;
    own_process->pid = 0;
}

// A database's or role's own settings must not change what we read, or how long we hold locks.
void pin_settings() {
    static constexpr std::array<std::pair<const char*, const char*>, 15> pinned{{
        {"role", "none"},
        {"search_path", "pg_catalog, pg_temp"},
        {"default_transaction_isolation", "read committed"},
        {"default_transaction_read_only", "off"},
        {"synchronous_commit", "off"},
        {"row_security", "off"},
        {"jit", "off"},
        {"max_parallel_workers_per_gather", "0"},
        {"standard_conforming_strings", "on"},
        {"array_nulls", "on"},
        {"transform_null_equals", "off"},
        {"exit_on_error", "off"},
        {"lock_timeout", "0"},
        {"transaction_timeout", "0"},
        {"application_name", pg::extension_name},
    }};
    pg::transaction([] {
        pg::call([] {
            for (const auto& [name, value] : pinned) {
                if (GetConfigOption(name, true, false) != nullptr) {
                    SetConfigOption(name, value, PGC_SUSET, PGC_S_OVERRIDE);
                }
            }
        });
        pg::prepare_conversions();
        pg::pin_output_settings(true);
    });
}

void wait_for_sockets(long milliseconds, std::span<const sink::Socket> sockets) {
    WaitEventSet* set = pg::compat::create_wait_set(static_cast<int>(sockets.size()) + 2);
    AddWaitEventToSet(set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, nullptr);
    AddWaitEventToSet(set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, nullptr, nullptr);
    for (const sink::Socket& socket : sockets) {
        const uint32 events =
            (socket.read ? WL_SOCKET_READABLE : 0) | (socket.write ? WL_SOCKET_WRITEABLE : 0);
        if (events != 0 && socket.fd >= 0) {
            AddWaitEventToSet(set, events, socket.fd, nullptr, nullptr);
        }
    }
    WaitEvent event;
    WaitEventSetWait(set, milliseconds, &event, 1, PG_WAIT_EXTENSION);
    FreeWaitEventSet(set);
}

}  // namespace

BackgroundWorker describe_worker(const char* kind, const char* function) {
    BackgroundWorker worker{};
    worker.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION;
    worker.bgw_start_time = BgWorkerStart_RecoveryFinished;
    worker.bgw_restart_time = BGW_NEVER_RESTART;
    strlcpy(worker.bgw_library_name, pg::extension_name, sizeof(worker.bgw_library_name));
    strlcpy(worker.bgw_function_name, function, BGW_MAXLEN);
    strlcpy(worker.bgw_name, kind, BGW_MAXLEN);
    strlcpy(worker.bgw_type, kind, BGW_MAXLEN);
    return worker;
}

void handle_signals() {
    pg::call([] {
        pqsignal(SIGHUP, SignalHandlerForConfigReload);
        pqsignal(SIGTERM, die);
        BackgroundWorkerUnblockSignals();
    });
}

void connect_as(Oid database, Oid role) {
    pg::call([&] {
        on_proc_exit(leave_at_once, 0);
        BackgroundWorkerInitializeConnectionByOid(database, role, pg::compat::connect_without_login);
    });
    pin_settings();
}

void run_worker(Database& database, Process& process, Oid role, const std::function<void()>& body) {
    own_process = &process;
    next_log_hook = std::exchange(emit_log_hook, remember_error);
    pg::call([] { on_shmem_exit(on_exit, 0); });
    process.expected_at = steady_now();
    pg::beat_into(process.expected_at);
    process.latch = &MyProc->procLatch;
    process.pid = MyProcPid;
    handle_signals();
    {
        const SharedLock locked;
        if (shared()->is_held(database.oid)) {
            return;
        }
    }
    connect_as(database.oid, role);
    body();
}

bool keep_running() {
    expect_life_at(steady_now());
    pg::check_for_interrupts();
    const bool told = own_process != nullptr && own_process->must_reload.exchange(false);
    if (ConfigReloadPending != 0 || told) {
        ConfigReloadPending = 0;
        pg::call([] { ProcessConfigFile(PGC_SIGHUP); });
    }
    return pg::settings.enabled;
}

void wait_until(Tick deadline, std::span<const sink::Socket> sockets) {
    using std::chrono::milliseconds;
    const Duration left =
        std::clamp<Duration>(deadline - steady_now(), Duration::zero(), std::chrono::hours(1));
    const long timeout = std::chrono::ceil<milliseconds>(left).count();
    expect_life_at(steady_now() + left);
    pg::call([&] {
        if (!sockets.empty()) {
            wait_for_sockets(timeout, sockets);
        } else {
            WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, timeout, PG_WAIT_EXTENSION);
        }
        ResetLatch(MyLatch);
    });
    expect_life_at(steady_now());
}

void show_activity(bool busy, std::string_view text) {
    expect_life_at(steady_now());
    pg::call([&] {
        char* converted = pg::to_server_lossy(text);
        pgstat_report_activity(busy ? STATE_RUNNING : STATE_IDLE, converted);
        pfree(converted);
    });
}

bool report_statistics() {
    // PostgreSQL's own pacing goes by the last transaction's time, which stands still while we are idle.
    static Tick reported_at;
    const bool due = steady_now() >= reported_at + std::chrono::seconds(1);
    reported_at = due ? steady_now() : reported_at;
    return pg::call([&] { return pgstat_report_stat(due); }) > 0;
}

void require_matching_versions() {
    const std::string installed = pg::extension_version();
    if (installed != pg::library_version) {
        throw Error(
            sqlstate::not_in_prerequisite_state,
            concat("the mdm_events library is version ", pg::library_version,
                   " but this database has version ", installed, ", so its workers wait"),
            "Run ALTER EXTENSION mdm_events UPDATE, or restart the server with the matching library.");
    }
}

void leave_at_once(int code, Datum /*argument*/) {
    fflush(nullptr);
    _exit(code);
}

}  // namespace mdm::worker
