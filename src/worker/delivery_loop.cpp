// The delivery worker: serves the publishers of one lane, each in turn, as their owner.
#include "catalog/load.h"
#include "catalog/subscriptions.h"
#include "pg/error_context.h"
#include "pg/transaction.h"
#include "store/stream.h"
#include "worker/borrowing.h"
#include "worker/delivery/pipeline.h"
#include "worker/delivery/send_window.h"
#include "worker/delivery/server_ports.h"
#include "worker/runtime/commit_hook.h"
#include "worker/runtime/lanes.h"
#include "worker/runtime/process.h"

extern "C" {
#include <utils/guc.h>
}

namespace mdm::worker {

namespace {

using namespace std::chrono_literals;

// How long a busy lane keeps its worker while others wait for one, and then how long it may take to finish.
constexpr Duration turn_length = 2s;
// Nothing wakes us when a subscription has finished copying a table.
constexpr Duration copy_poll_interval = 250ms;

class DeliveryWorker {
  public:
    DeliveryWorker(Database& database, Lane& lane) : database_(database), lane_(lane) {}

    void run() {
        while (keep_running() && lane_.wanted) {
            lane_.has_work = false;
            follow_configuration();
            turn_ends_at_ = shared()->lanes_waiting && !lane_.key.borrowed
                                ? std::min(turn_ends_at_, steady_now() + turn_length)
                                : never;
            const bool winding_down = steady_now() > turn_ends_at_;
            sockets_.clear();
            Tick next = recheck_at_;
            for (auto& [id, served] : served_) {
                pg::check_for_interrupts();
                const pg::ErrorContext context("delivery for mdm_events publisher", served.name);
                const Tick started = steady_now();
                const Tick due = served.pipeline->step(winding_down, sockets_);
                borrowing_.load().note_step(id, steady_now() - started, due <= steady_now());
                next = std::min(next, due);
                if (served.pipeline->must_restart()) {
                    next = recheck_at_ = std::min(recheck_at_, steady_now() + 5ms);
                }
            }
            std::erase_if(served_, [](const auto& entry) { return entry.second.pipeline->must_restart(); });
            const bool more_to_report = report_statistics();
            const std::vector<int32_t> competitors = borrowing_.load().competitors(steady_now());
            if (lane_.key.borrowed ? borrowing_.give_lane_back()
                                   : shared()->lanes_waiting && end_turn(next, winding_down)) {
                return;
            }
            using enum Borrowing::Progress;
            const Borrowing::Progress progress =
                lane_.key.borrowed ? none : borrowing_.send_one_away(competitors);
            recheck_at_ = progress == left ? at_once : recheck_at_;
            next = progress == none ? next : at_once;
            if (next > steady_now()) {
                show_activity(false, "waiting for events");
                const Duration longest =
                    more_to_report || shared()->lanes_waiting || lane_.key.borrowed ? 1s : 1min;
                wait_until(std::min(next, steady_now() + longest), sockets_);
            }
        }
    }

  private:
    void follow_configuration() {
        if (!database_.verified) {
            served_.clear();
            generation_.reset();
            return;
        }
        if (generation_ == database_.generation && steady_now() < recheck_at_) {
            return;
        }
        generation_ = database_.generation;
        recheck_at_ = never;
        pg::transaction([&] {
            const catalog::ConfigPtr config = catalog::current_config();
            ServedPublishers previous = std::exchange(served_, {});
            if (config->publishers.empty()) {
                return;
            }
            require_matching_versions();
            for (const auto& [id, publisher] : config->publishers) {
                if (!serves(lane_, *config, publisher)) {
                    continue;
                }
                if (catalog::awaited_copy(*config, publisher)) {
                    recheck_at_ = std::min(recheck_at_, steady_now() + copy_poll_interval);
                } else {
                    serve(*config, publisher, std::move(previous[id]));
                }
            }
        });
        after_death_ = false;
        lane_.process.set_error("");
    }

    void serve(const catalog::Config& config, const catalog::Publisher& publisher, Served served) {
        served.lock = served.lock ? std::move(served.lock) : std::make_unique<PublisherLock>(publisher.id);
        if (!served.lock->held()) {
            recheck_at_ = steady_now() + 50ms;
            return;
        }
        std::optional<store::Cursor> cursor = store::read_cursor(publisher.id);
        if (!cursor || cursor->stopped || !cursor->gap.empty()) {
            return;
        }
        if (served.pipeline &&
            !(served.ports->serves(publisher) && served.pipeline->follow(publisher, *cursor))) {
            served.pipeline.reset();
            cursor->trouble.reset();  // what has changed may be the cure
        }
        if (!served.pipeline) {
            served.ports.reset();
            served.is_leaving = false;
            // After the cursor: if resync commits in between, the cursor is the outdated one, and that is
            // noticed.
            const uint64_t stream_id = store::read_stream().id;
            served.ports = std::make_unique<ServerPorts>(database_, lane_, publisher, *cursor, stream_id);
            const PipelineStart start{served.ports->ports(), publisher, *cursor, after_death_};
            const sink::SinkType* type = sink::known_type(publisher.sink_type);
            const bool in_database = type == nullptr || type->open_database != nullptr;
            served.pipeline =
                in_database ? make_database_pipeline(start) : make_network_pipeline(start, SendWindow());
        }
        served.name = publisher.name;
        served.handler_id = publisher.handler_id;
        served.may_leave_home = may_leave_home(config, publisher);
        served_[publisher.id] = std::move(served);
    }

    // Returns whether to exit now, having told the launcher when to come back.
    bool end_turn(Tick next, bool winding_down) {
        // A peer that is slower than a turn would otherwise get the same request in each, and never be heard.
        if (std::ranges::any_of(served_,
                                [](const auto& entry) { return entry.second.pipeline->awaits_peer(); })) {
            return false;
        }
        const bool at_rest =
            std::ranges::all_of(served_, [](const auto& entry) { return entry.second.pipeline->at_rest(); });
        const bool idle = next > steady_now() + 20ms;
        if (!(at_rest && (idle || winding_down)) &&
            !(winding_down && steady_now() > turn_ends_at_ + turn_length)) {
            return false;
        }
        Tick due = recheck_at_;
        for (auto& [id, served] : served_) {
            due = std::min(due, served.pipeline->due());
        }
        const SharedLock locked;
        lane_.wake_at = due;
        return true;
    }

    Database& database_;
    Lane& lane_;
    // After a crash, the count of this lane's failures is gone with the rest of shared memory.
    bool after_death_ = lane_.process.failures > 0 || steady_now() < shared()->recovering_until;
    Tick turn_ends_at_ = never;

    std::optional<uint64_t> generation_;
    Tick recheck_at_ = never;
    ServedPublishers served_;
    Borrowing borrowing_{database_, lane_, served_};
    std::vector<sink::Socket> sockets_;
};

}  // namespace

}  // namespace mdm::worker

extern "C" PGDLLEXPORT void mdm_events_delivery_main(Datum argument) {
    using namespace mdm::worker;
    mdm::pg::guard([&] {
        const Assignment assignment = Assignment::unpack(argument);
        Database& database = shared()->databases.at(assignment.database);
        Lane& lane = database.lanes.at(assignment.lane);
        lane.wake_at = mdm::Tick();
        run_worker(database, lane.process, lane.key.owner, [&] {
            wake_capture_on_commit(false);
            // A publisher that meets a lock backs off, so that the others go on.
            mdm::pg::call([&] {
                SetConfigOption("lock_timeout", lane.key.user_code ? "2s" : "250ms", PGC_SUSET,
                                PGC_S_OVERRIDE);
            });
            DeliveryWorker(database, lane).run();
        });
    });
}
