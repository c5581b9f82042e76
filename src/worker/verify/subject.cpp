#include "worker/verify/subject.h"

#include "catalog/load.h"
#include "pg/transaction.h"
#include "store/stream.h"
#include "worker/control/flush.h"
#include "worker/runtime/process.h"

extern "C" {
#include <utils/inval.h>
}

namespace mdm::worker::verify {

Subject::Subject(int32_t publisher_id, Progress progress)
    : publisher_id_(publisher_id), progress_(std::move(progress)) {}

void Subject::transact(const std::function<void(Renderer&)>& body) {
    for (;;) {
        pg::check_for_interrupts();
        const std::optional<Error> error = pg::try_transaction([&] {
            lock_present_configuration(renderer_, std::bind_front(&Subject::renew_renderer, this));
            const pg::LatestSnapshot latest;
            body(renderer_.value());
        });
        if (!error) {
            return;
        }
        if (error->code() != sqlstate::lock_not_available) {
            throw Error(*error);
        }
        show("waiting for a lock on one of the tables");
        wait_or_stop({}, std::chrono::milliseconds(250));
    }
}

bool Subject::renew_renderer(const catalog::ConfigPtr& config) {
    const auto found = config->publishers.find(publisher_id_);
    if (identity_.empty() && found != config->publishers.end()) {
        identity_ = identity_of(found->second);
        title_ = concat("publisher ", in_quotes(found->second.name));
        stream_id_ = store::read_stream().id;
    }
    if (found == config->publishers.end() || !found->second.enabled ||
        identity_of(found->second) != identity_ || config->handler_of(found->second).owner != GetUserId()) {
        throw Error(sqlstate::not_in_prerequisite_state,
                    "the publisher was changed while it was being verified", "Call mdm_events.verify again.");
    }
    renderer_.emplace(config, publisher_id_, stream_id_);
    return true;
}

void Subject::flush() {
    Flush wait({publisher_id_}, true);
    for (std::string awaited;; wait_or_stop({}, wait.pause())) {
        pg::transaction([&] { awaited = wait.awaited(); });
        if (awaited.empty()) {
            break;
        }
        show("waiting for " + awaited);
    }
    // Flush passes over a publisher that has been disabled or dropped.
    transact([](Renderer& /*renderer*/) {});
}

uint64_t Subject::reserve_versions(size_t count) {
    uint64_t first = 0;
    transact([&](Renderer& renderer) { first = renderer.reserve_versions(count); });
    return first;
}

void wait_or_stop(std::span<const sink::Socket> sockets, Duration longest) {
    wait_until(steady_now() + longest, sockets);
    pg::check_for_interrupts();
}

}  // namespace mdm::worker::verify
