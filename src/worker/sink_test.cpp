#include "worker/sink_test.h"

#include <array>
#include <cstring>
#include <map>

#include "core/shared_text.h"
#include "pg/fence.h"
#include "sink/net/background.h"
#include "worker/runtime/process.h"
#include "worker/runtime/sink_host.h"

extern "C" {
#include <pgstat.h>
#include <postmaster/bgworker.h>
#include <postmaster/interrupt.h>
#include <storage/dsm.h>
#include <storage/ipc.h>
#include <storage/latch.h>
}

namespace mdm::worker {
namespace {

using namespace std::chrono_literals;

// The start of the shared segment. The sink's options follow it.
struct Exchange {
    SharedText<256> name;
    SharedText<32> type;
    Duration timeout{};
    size_t options_size = 0;

    bool answered = false;
    SharedText<5> error_code;  // empty for success
    SharedText<4096> message;
    SharedText<1024> hint;

    char* options() { return reinterpret_cast<char*>(this + 1); }
};

// A host that another thread may use: all that the options could ask of the server has been asked already.
sink::Host detached_host(const Options& options) {
    const sink::Host& server = sink_host();
    std::map<std::string, std::string> paths;
    std::map<std::string, std::string> secrets;
    for (const std::string& key : options.keys()) {
        if (key.ends_with("_file")) {
            const std::string name = options.required_text(key);
            paths[name] = server.secret_path(name);
            secrets[name] = server.read_secret(name);
        }
    }
    return {.read_secret = [secrets](std::string_view name) { return secrets.at(std::string(name)); },
            .secret_path = [paths](std::string_view name) { return paths.at(std::string(name)); },
            .log = [](std::string_view) {},
            .file_directory = server.file_directory};
}

// The probe blocks, so it has a thread, and this one stays ready to stop.
std::string run_probe(Exchange& exchange) {
    const Options options({exchange.options(), exchange.options_size},
                          concat("sink ", in_quotes(exchange.name.get())));
    sink::Background<std::string> probe([run = sink::find_type(exchange.type.get()).probe, options,
                                         host = detached_host(options),
                                         timeout = exchange.timeout] { return run(options, host, timeout); });
    const sink::Countdown deadline(exchange.timeout + 2s);
    while (!probe.done()) {
        if (ShutdownRequestPending != 0 || deadline.passed()) {
            throw Error(sqlstate::io_error, deadline.passed() ? "timed out" : "the test was stopped");
        }
        pg::call([&] {
            WaitLatchOrSocket(MyLatch, WL_LATCH_SET | WL_SOCKET_READABLE | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
                              probe.socket().fd, deadline.milliseconds_left(), PG_WAIT_EXTENSION);
            ResetLatch(MyLatch);
        });
    }
    return probe.take();
}

void answer(Exchange& exchange) {
    try {
        exchange.message.set(run_probe(exchange));
    } catch (const Error& error) {
        exchange.error_code.set(error.code());
        exchange.message.set(error.message());
        exchange.hint.set(error.hint());
    }
    exchange.answered = true;
}

BackgroundWorkerHandle* start_worker(dsm_segment* segment) {
    BackgroundWorker worker = describe_worker("mdm_events sink test", "mdm_events_probe_main");
    worker.bgw_flags = BGWORKER_SHMEM_ACCESS;
    worker.bgw_start_time = BgWorkerStart_ConsistentState;
    worker.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(segment));
    worker.bgw_notify_pid = MyProcPid;
    BackgroundWorkerHandle* handle = nullptr;
    if (!pg::call([&] { return RegisterDynamicBackgroundWorker(&worker, &handle); })) {
        throw Error(sqlstate::not_in_prerequisite_state, "no background worker is free to test the sink",
                    "Try again, or raise max_worker_processes.");
    }
    return handle;
}

void await_worker(BackgroundWorkerHandle* handle) {
    try {
        pg::call([handle] { WaitForBackgroundWorkerShutdown(handle); });
    } catch (const pg::Error&) {
        TerminateBackgroundWorker(handle);
        throw;
    }
}

}  // namespace

std::string probe_sink(const catalog::Sink& sink, Duration timeout) {
    // After an error, the abort detaches the segment.
    dsm_segment* segment = pg::call([&] { return dsm_create(sizeof(Exchange) + sink.options.size(), 0); });
    auto* shared = new (dsm_segment_address(segment)) Exchange();
    shared->name.set(sink.name);
    shared->type.set(sink.type);
    shared->timeout = timeout;
    shared->options_size = sink.options.copy(shared->options(), sink.options.size());
    await_worker(start_worker(segment));
    const Exchange result = *shared;
    pg::call([segment] { dsm_detach(segment); });

    const std::string failed = concat("test of sink ", in_quotes(sink.name), " failed: ");
    if (!result.answered) {
        throw Error(sqlstate::io_error, failed + "its worker gave no answer", "See the server's log.");
    }
    if (const std::string code = result.error_code.get(); !code.empty()) {
        throw Error(code, failed + result.message.get(), result.hint.get());
    }
    return result.message.get();
}

}  // namespace mdm::worker

extern "C" PGDLLEXPORT void mdm_events_probe_main(Datum segment_handle) {
    pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
    BackgroundWorkerUnblockSignals();
    on_proc_exit(mdm::worker::leave_at_once, 0);
    // It is gone if the session was cancelled before we started.
    if (dsm_segment* segment = dsm_attach(DatumGetUInt32(segment_handle))) {
        mdm::pg::guard([segment] {
            mdm::worker::answer(*static_cast<mdm::worker::Exchange*>(dsm_segment_address(segment)));
        });
    }
    proc_exit(0);
}
