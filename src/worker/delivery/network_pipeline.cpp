// A network sink has several batches in flight, and the cursor follows what it delivers: at least once, or
// exactly once where the sink stores a token for each batch with its messages.
//
// The sink can say four things of a message:
// - It is delivered. Its unit is settled once all of the unit's messages are.
// - It is refused for good. Its unit becomes a dead letter, and the rest of the batch goes on. If the message
//   stands for several units, they are sent again in halves.
// - The sink has failed. It is closed, and after the backoff a new one gets all that is not settled, in
//   order. If the failure holds the publisher, that time does not count towards max_retry_timeout.
// - The sink is stuck, and keeps trying by itself. That is trouble for status, and nothing is sent again.
//
// Past max_retry_timeout, a batch that has failed goes one unit at a time, so that only those at fault are
// given up. A stuck sink says nothing of single units, so there the whole batch is given up.
#include <algorithm>

#include "worker/delivery/in_flight.h"
#include "worker/delivery/pipeline.h"
#include "worker/delivery/send_window.h"

namespace mdm::worker {

namespace {

using namespace std::chrono_literals;

// An acknowledgement costs a commit, so unless someone waits for it, batches share one.
constexpr Duration save_interval = 100ms;
// When units that go alone fail this often in a row, the peer is at fault and not the units.
constexpr int failures_that_blame_the_peer = 3;

class NetworkPipeline final : public Pipeline {
  public:
    NetworkPipeline(const PipelineStart& start, const SendWindow& window)
        : Pipeline(start), window_(window) {}

    bool at_rest() const override { return batches().empty() || retries().trouble().has_value(); }

    bool awaits_peer() const override {
        const bool is_asked = link_ == Link::recovering || (link_ == Link::ready && !in_flight_->empty());
        return is_asked && !saved_while_winding_down_ && in_flight_->sink().may_yet_answer();
    }

  private:
    // closed -> ready, or for a transactional sink closed -> recovering -> ready. A failure closes it.
    enum class Link : uint8_t { closed, recovering, ready };

    // A unit that is in flight by itself, on its last try.
    struct LoneUnit {
        Batch* batch = nullptr;  // null for none
        size_t index = 0;

        bool is_unsettled() const {
            return batch != nullptr && batch->state(index) != Batch::UnitState::settled;
        }
    };

    Tick work(bool winding_down, std::vector<sink::Socket>& sockets) override {
        saved_while_winding_down_ = saved_while_winding_down_ && winding_down;
        collect();
        if (!winding_down && may_work()) {
            advance();
        }
        save(winding_down);
        return std::min({next_save(), next_poll(sockets), winding_down ? never : next_advance()});
    }

    void close_sink() override {
        in_flight_.reset();
        link_ = Link::closed;
        lone_unit_ = {};
    }

    // Sending

    void advance() {
        if (link_ == Link::closed && open_at_ <= now()) {
            open_sink();
        }
        if (link_ == Link::recovering) {
            recover();
        }
        if (link_ == Link::ready && next_to_send() == nullptr && has_room()) {
            take_batch();
        }
        if (Batch* batch = next_to_send(); batch != nullptr && may_work()) {
            send(*batch);
        }
    }

    Tick next_advance() {
        Tick next = never;
        if (link_ == Link::closed) {
            next = open_at_;
        } else if (link_ == Link::recovering) {
            next = in_flight_->sink().recovered() ? at_once : never;
        } else if (next_to_send() != nullptr) {
            next = at_once;
        } else if (has_room()) {
            next = next_batch_due();
        }
        return std::max(next, retries().next_retry());
    }

    void open_sink() {
        std::unique_ptr<sink::NetworkSink> sink;
        if (transact([&](Stages& stages) { sink = stages.open_network_sink(); }) != Outcome::committed) {
            return;
        }
        if (!sink) {
            open_at_ = now() + 100ms;
            return;
        }
        transactional_ = sink->transactional();
        link_ = transactional_ ? Link::recovering : Link::ready;
        in_flight_.emplace(std::move(sink));
    }

    // Learns whether the last transaction that was sent has committed, though its acknowledgement has not.
    void recover() {
        const std::optional<std::string> token = in_flight_->sink().recovered();
        if (!token) {
            return;
        }
        if (!batches().empty()) {
            Batch& batch = batches().front();
            const bool committed = *token == committing_ && *token == token_of(batch.work().part, epoch());
            for (size_t unit = 0; committed && unit < batch.units().size(); ++unit) {
                batch.count_published(batch.state(unit) == Batch::UnitState::settled ? 0 : 1);
                batch.set_state(unit, Batch::UnitState::settled);
            }
        } else if (const std::optional<Part> part = part_of(*token, epoch()); part && *token != committing_) {
            if (acknowledge_recovered(*part) != Outcome::committed) {
                return;
            }
            committing_ = *token;
        }
        link_ = Link::ready;
    }

    // A batch is taken only when those before it are with the sink, and all is well.
    bool has_room() {
        if (batches().empty() || !may_take()) {
            return may_take();
        }
        return !transactional_ && !retries().trouble() && !batches().back().has_unsent() &&
               window_.admits_batch(batches(), in_flight_->bytes());
    }

    // Batches go in order. After a failure only the oldest does, until the peer has answered again.
    Batch* next_to_send() {
        Batch* oldest = oldest_unsettled();
        if (link_ != Link::ready || oldest == nullptr) {
            return nullptr;
        }
        if (transactional_ || is_last_try(*oldest)) {
            return in_flight_->empty() ? oldest : nullptr;
        }
        const auto unsent = std::ranges::find_if(batches(), &Batch::has_unsent);
        const bool may_go = unsent != batches().end() && (&*unsent == oldest || !retries().trouble()) &&
                            window_.admits_messages(in_flight_->bytes());
        return may_go ? &*unsent : nullptr;
    }

    void send(Batch& batch) {
        const bool alone = is_last_try(batch);
        // Nothing leaves until the transaction has committed, since it may have stored deferred work.
        std::vector<std::pair<Delivery, std::shared_ptr<Messages>>> outgoing;
        size_t bytes = 0;
        const auto make_sender = [&](Stages& stages) {
            // A transactional sink needs a batch whole. Only documents can be far larger than their events.
            const bool divisible = !transactional_ || stages.loads_trees();
            return Sender{[&](Delivery delivery, const Rendered& rendered) {
                              outgoing.emplace_back(delivery, rendered.messages);
                              bytes += rendered.messages->bytes.size();
                          },
                          [&, divisible] {
                              return alone ? !outgoing.empty() : divisible && !window_.admits_messages(bytes);
                          },
                          alone ? 1 : SIZE_MAX};
        };
        if (send_batch(batch, make_sender, [&] { return store_before_commit(batch); }) !=
            Outcome::committed) {
            return;
        }
        for (auto& [delivery, messages] : outgoing) {
            lone_unit_ = alone && !messages->list.empty() ? LoneUnit{&batch, delivery.first} : LoneUnit();
            in_flight_->send(batch, delivery, std::move(messages), stops_on_failure());
        }
        if (transactional_) {
            batch.forget_stored_dead_letters();
            commit(batch);
        }
        collect();
    }

    // A token stands for the whole batch, so all else that the batch leaves behind has to be on disk before
    // it.
    Outcome store_before_commit(const Batch& batch) {
        if (transactional_) {
            for (const store::DeadLetter& letter : batch.dead_letters()) {
                ports().store.add_dead_letter(letter);
            }
            ports().session.commit_durably();
        }
        return Outcome::committed;
    }

    void commit(const Batch& batch) {
        if (!in_flight_->empty()) {
            // A part of a batch must not count as all of it.
            committing_ = batch.has_unsent() ? "" : token_of(batch.work().part, epoch());
            in_flight_->sink().commit(committing_);
        }
    }

    // Hearing from the sink

    void collect() {
        if (link_ == Link::closed || must_restart()) {
            return;
        }
        const InFlight::News news = in_flight_->poll();
        // A peer can take the lone unit, and fail right after.
        const LoneUnit lone_unit = lone_unit_.is_unsettled() ? lone_unit_ : LoneUnit();
        if (news.sink != InFlight::SinkState::usable) {
            close_sink();
        } else if (in_flight_->empty()) {
            lone_unit_ = {};
        }
        if (news.peer_answered) {
            if (Batch* oldest = oldest_unsettled()) {
                oldest->holdup().failures_alone = 0;
            }
            end_outage();
        }
        const bool refused = !news.rejections.empty();
        if (refused) {
            reject(news.rejections);
        }
        // A refusal aborts a transaction too. That failure is explained, and needs no backoff.
        const bool failed = news.sink == InFlight::SinkState::failed && !(refused && transactional_);
        if (failed && news.failure.holds) {
            hold(news.failure.error);
        } else if (failed && lone_unit.batch != nullptr && !refused) {
            give_up_lone_unit(lone_unit, news.failure.error);
        } else if (failed) {
            fail(news.failure.error, news.failure.retry_after);
        } else if (link_ == Link::recovering || (link_ == Link::ready && !in_flight_->empty())) {
            notice_if_stuck();
        }
        for (Batch& batch : batches()) {
            batch.shrink();
        }
    }

    Tick next_poll(std::vector<sink::Socket>& sockets) {
        if (link_ == Link::closed) {
            return never;
        }
        const std::optional<Duration> soon = in_flight_->sink().waits(sockets);
        const Batch* oldest = oldest_unsettled();
        const Tick deadline = oldest != nullptr ? retries().deadline(oldest->holdup()) : never;
        return std::min(soon ? now() + *soon : never, deadline > now() ? deadline : never);
    }

    void reject(const std::vector<InFlight::Rejection>& rejections) {
        const Outcome outcome = transact([&](Stages& stages) {
            for (const auto& [batch, unit, error, messages, message] : rejections) {
                if (batch->state(unit) != Batch::UnitState::settled) {
                    batch->settle_as_dead_letter(
                        unit, stages.dead_letter(batch->units()[unit], error, messages->value_of(*message)),
                        0);
                }
            }
        });
        // Later messages of the same keys are settled, so these units must not be sent again without them.
        if (outcome != Outcome::committed) {
            restart();
        }
        stop_at_failure();
    }

    void give_up_lone_unit(LoneUnit unit, const std::string& error) {
        show_trouble(error);
        Batch& batch = *unit.batch;
        const bool peer_at_fault = ++batch.holdup().failures_alone >= failures_that_blame_the_peer;
        give_up({{&batch, peer_at_fault ? Delivery{0, batch.units().size()} : Delivery{unit.index, 1}}},
                error);
    }

    void notice_if_stuck() {
        const std::string error = in_flight_->sink().trouble();
        if (error.empty()) {
            return;
        }
        show_trouble(error);
        std::vector<std::pair<Batch*, Delivery>> overdue;
        for (Batch& batch : batches()) {
            if (batch.has_units_in_flight() && retries().deadline(batch.holdup()) <= now()) {
                overdue.emplace_back(&batch, Delivery{0, batch.units().size()});
            } else if (!batch.is_settled()) {
                break;
            }
        }
        if (!overdue.empty()) {
            close_sink();
            give_up(overdue, error);
        }
    }

    void give_up(const std::vector<std::pair<Batch*, Delivery>>& hopeless, const std::string& error) {
        transact([&](Stages& stages) {
            for (const auto& [batch, units] : hopeless) {
                Deliveries(ports().session, stages, *batch).set_aside(units, error, 0);
            }
        });
        stop_at_failure();
    }

    // Acknowledging

    size_t settled_count() const {
        return std::distance(batches().begin(), std::ranges::find_if_not(batches(), &Batch::is_settled));
    }

    Tick next_save() const {
        if (batches().empty() || !batches().front().is_settled()) {
            return never;
        }
        if (cannot_acknowledge()) {
            return retries().next_retry();
        }
        const auto is_due = [&](const Batch& batch) { return batch.is_settled() && is_awaited(batch); };
        return transactional_ || std::ranges::any_of(batches(), is_due) ? at_once : saved_at_ + save_interval;
    }

    void save(bool winding_down) {
        const Tick due = next_save();
        if (due <= now() || (winding_down && due != never && !cannot_acknowledge())) {
            saved_at_ = now();
            acknowledge_alone(settled_count(), transactional_);
            saved_while_winding_down_ = winding_down;
        }
    }

    SendWindow window_;
    Link link_ = Link::closed;
    Tick open_at_;
    // Empty while the link is closed. It is destroyed before the batches that it points to.
    std::optional<InFlight> in_flight_;
    bool transactional_ = false;
    std::string committing_;  // the last token that a sink was given, or that was recovered
    LoneUnit lone_unit_;
    Tick saved_at_;
    bool saved_while_winding_down_ = false;
};

}  // namespace

std::unique_ptr<Pipeline> make_network_pipeline(const PipelineStart& start, const SendWindow& window) {
    return std::make_unique<NetworkPipeline>(start, window);
}

}  // namespace mdm::worker
