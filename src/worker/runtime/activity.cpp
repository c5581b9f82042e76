#include "worker/runtime/activity.h"

#include "pg/text.h"

namespace mdm::worker {

Activity activity() {
    Activity found;
    const auto text_of = [](const ErrorText& error) {
        return pg::to_utf8_lossy({error.data(), strnlen(error.data(), error.size())});
    };
    const auto silence_of = [](const Process& process) {
        return process.pid == 0 ? Duration()
                                : std::max(Duration(), steady_now() - process.expected_at.load());
    };
    found.out_of_workers = shared() != nullptr && shared()->out_of_workers;
    // Read without the lock: a report may be a moment out of date.
    if (Database* database = own_database()) {
        found.capture_pid = database->capture.pid;
        found.captured_lsn = database->captured_lsn;
        found.captured_events = database->captured_events;
        found.capture_silence = silence_of(database->capture);
        found.capture_error = text_of(database->capture.error);
        for (const UnrecordedError& entry : database->unrecorded_errors) {
            if (entry.publisher_id != 0) {
                found.unrecorded_errors[entry.publisher_id] = text_of(entry.error);
            }
        }
        for (const Lane& lane : database->used_lanes()) {
            if (lane.wanted) {
                found.deliveries.push_back({lane.key, lane.process.pid, text_of(lane.process.error),
                                            silence_of(lane.process), lane.process.failures});
            }
        }
    }
    return found;
}

}  // namespace mdm::worker
