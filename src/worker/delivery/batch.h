// A batch: the work that a publisher takes on at once, from when it is taken until the cursor has passed it.
//
//   taken --(units found)--> waiting --(all given to the sink)--> in_flight --(all reported)--> settled
//     ^                       |   ^                                   |
//     +----(rolled back)------+   +---------(the sink failed)---------+
//
// The phase follows from the states of its units. A unit is settled once its messages are delivered or it has
// a dead letter. That is known only in memory until the batch is acknowledged, so a worker that dies before
// then repeats the batch and loses nothing. A database sink goes from taken to acknowledged in one
// transaction.
#pragma once

#include "store/counters.h"
#include "store/dead_letters.h"
#include "worker/delivery/retry_policy.h"
#include "worker/delivery/work.h"

namespace mdm::worker {

// Consecutive units of a batch, which are rendered and sent together.
struct Delivery {
    size_t first = 0;
    size_t count = 0;

    size_t end() const { return first + count; }
};

class Batch {
  public:
    enum class Phase : uint8_t { taken, waiting, in_flight, settled };
    enum class UnitState : uint8_t { waiting, sent, settled };

    explicit Batch(Work work);

    Phase phase() const;
    bool is_settled() const { return phase() == Phase::settled; }
    bool has_unsent() const { return phase() <= Phase::waiting; }
    bool has_units_in_flight() const { return count(UnitState::sent) > 0; }

    const Work& work() const { return work_; }
    FeedKind feed() const { return feed_of(work_.part); }
    // The events and roots that it was taken with.
    size_t size() const { return size_; }
    // Whether it has nothing to send, and only moves its feed on.
    bool is_empty() const { return size_ == 0 && feed() != FeedKind::deferred; }
    // The roots that it was taken with.
    std::span<const Unit> known_roots() const;

    void set_units(std::vector<Unit> units);
    std::span<const Unit> units() const { return units_; }
    UnitState state(size_t unit) const { return progress_[unit].state; }
    void set_state(size_t unit, UnitState state);
    // Forgets all that a rolled-back transaction did with it.
    void start_over();
    // Lets go of the events of a settled batch, unless dead letters still need them.
    void shrink();

    // A delivery that was too large is not tried again at that size.
    size_t most_per_delivery() const { return most_per_delivery_; }
    void limit_deliveries(size_t most) { most_per_delivery_ = std::min(most_per_delivery_, most); }

    int64_t published() const { return published_; }
    void count_published(size_t messages) { published_ += static_cast<int64_t>(messages); }

    // Adds its live events, except those of a replay.
    void measure_latencies(Instant acknowledged_at, store::Latencies& latencies) const;

    Holdup& holdup() { return holdup_; }
    const Holdup& holdup() const { return holdup_; }
    // Attempts that failed before any unit reached a network sink.
    void count_attempts(int32_t attempts) { attempts_ += attempts; }

    int32_t attempts(size_t unit) const { return attempts_ + progress_[unit].sends; }

    // `attempts` are those that the batch has not counted, such as the one that is failing now.
    void add_dead_letter(store::DeadLetter letter, int32_t attempts);
    void settle_as_dead_letter(size_t unit, store::DeadLetter letter, int32_t attempts);
    // Those that are not stored yet.
    const std::vector<store::DeadLetter>& dead_letters() const { return dead_letters_; }
    void forget_stored_dead_letters();
    // That of its last dead letter, stored or not.
    const std::string& last_error() const {
        return dead_letters_.empty() ? stored_error_ : dead_letters_.back().error;
    }
    // For on_failure 'stop': ends the batch before the first event that has a dead letter. Returns false if
    // that leaves nothing. Only live events can be cut, and no unit may be in flight.
    bool cut_before_failure();

  private:
    struct UnitProgress {
        UnitState state = UnitState::waiting;
        int32_t sends = 0;
    };

    struct Commit {
        Instant time;
        int64_t events = 0;
    };

    void note_commits();
    size_t count(UnitState state) const { return counts_[static_cast<size_t>(state)]; }
    void continue_redriven(store::DeadLetter& letter) const;

    Work work_;
    size_t size_;
    std::vector<Commit> commits_;  // these outlast the events, which shrink() lets go of
    Holdup holdup_;
    int32_t attempts_ = 0;
    size_t most_per_delivery_ = SIZE_MAX;

    bool has_units_ = false;
    std::vector<Unit> units_;
    std::vector<UnitProgress> progress_;
    std::array<size_t, 3> counts_{};  // of units, by state
    std::vector<store::DeadLetter> dead_letters_;
    size_t dead_letter_bytes_ = 0;
    std::string stored_error_;
    int64_t published_ = 0;
};

}  // namespace mdm::worker
