// One publisher at work: take a batch, find its units, render them, send them, acknowledge.
//
// This class has what is the same for both kinds of sink, and keeps these invariants:
// - Batches are acknowledged in the order in which they were taken, and only once they are settled. One
//   transaction stores their dead letters, records their parts as done and moves the cursor. So the store
//   always describes a point from which a new pipeline loses nothing, and this one can be destroyed at any
//   time.
// - Every failure goes through note_trouble(), and so reaches the log and status.
// - Whatever fails for good first becomes a dead letter in its batch. Under on_failure 'stop' none is stored:
//   stop_at_failure() cuts the batches there, those before go out, and then the publisher stops.
#pragma once

#include <list>

#include "worker/delivery/crash_guard.h"
#include "worker/delivery/deliveries.h"
#include "worker/delivery/feeds.h"

namespace mdm::worker {

struct PipelineStart {
    Ports ports;
    const catalog::Publisher& publisher;
    store::Cursor cursor;
    bool after_death = false;  // of the worker that last served it
};

class Pipeline {
  public:
    explicit Pipeline(const PipelineStart& start);
    Pipeline(const Pipeline&) = delete;
    Pipeline& operator=(const Pipeline&) = delete;
    virtual ~Pipeline() = default;

    // Does at most one batch's work, so that publishers take turns. Returns when it has more to do, and adds
    // the sockets that could make that sooner. While `winding_down`, it takes on nothing new.
    Tick step(bool winding_down, std::vector<sink::Socket>& sockets);
    // It takes no further batch, and so comes to rest.
    void finish_taken() { finishing_ = true; }
    // Whether giving it up now would repeat no message that it could still get through.
    virtual bool at_rest() const = 0;
    // Whether giving it up now would waste its whole turn, since a slow peer has yet to answer for a batch.
    virtual bool awaits_peer() const { return false; }
    // When it needs a worker again, if it is given up now.
    Tick due();

    // Something has changed. Returns false if the pipeline has to start again from the stored cursor.
    bool follow(const catalog::Publisher& publisher, const store::Cursor& stored);
    bool must_restart() const { return phase_ == Phase::ended; }

  protected:
    using Batches = std::list<Batch>;  // oldest first

    // The body of step().
    virtual Tick work(bool winding_down, std::vector<sink::Socket>& sockets) = 0;
    // Closes the sink. The units that were in flight wait again.
    virtual void close_sink() {}

    Tick now() const { return ports_.clock.now(); }
    const Ports& ports() const { return ports_; }
    Batches& batches() { return batches_; }
    const Batches& batches() const { return batches_; }
    Batch* oldest_unsettled();
    int32_t epoch() const { return cursor_.epoch; }

    // Whether it may start a transaction now: it has not ended, and is not backing off.
    bool may_work() const { return phase_ != Phase::ended && retries_.next_retry() <= now(); }
    // Whether it may take a batch, leaving the sink's limits aside.
    bool may_take() const;
    // When take_batch() is worth calling.
    Tick next_batch_due();
    void take_batch();

    // Runs `body` in a transaction with stages, and deals with a failure.
    Outcome transact(const std::function<void(Stages&)>& body);
    // In one transaction: finds the batch's units, gives those that are waiting to the sender, and calls
    // `then`. After Outcome::withdrawn the batch may be gone.
    Outcome send_batch(Batch& batch, const std::function<Sender(Stages&)>& make_sender,
                       const std::function<Outcome()>& then);
    bool stops_on_failure() const { return stop_on_failure_; }
    // Call it when batches may have gained dead letters. Under on_failure 'stop', they may be gone
    // afterwards.
    void stop_at_failure();

    // In a transaction: stores the first `count` batches as done. Once that has committed, call forget().
    Outcome acknowledge(size_t count);
    void forget(size_t count);
    // Both, in a transaction of its own.
    Outcome acknowledge_alone(size_t count, bool durably);
    // Stores as done what a transactional sink had committed for an earlier pipeline. No batch may be under
    // way.
    Outcome acknowledge_recovered(const Part& part);
    // Whether someone may be waiting for the batch to be acknowledged.
    bool is_awaited(const Batch& batch) const;

    const RetryPolicy& retries() const { return retries_; }
    bool is_last_try(const Batch& batch) const { return retries_.is_last_try(batch.holdup(), now()); }
    // An attempt has failed, and the next waits for the backoff, or for `at_least`.
    void fail(const std::string& error, Duration at_least = {});
    // A failure that only a person can mend. Every deadline starts again.
    void hold(const std::string& error);
    // There is trouble, but no reason to wait.
    void show_trouble(const std::string& error);
    // A message has got through.
    void end_outage();
    bool cannot_acknowledge() const { return cannot_acknowledge_; }
    void restart() { phase_ = Phase::ended; }

  private:
    // running -> stopping -> ended, or running -> ended.
    enum class Phase : uint8_t {
        running,
        stopping,  // it takes no batch, and stops the publisher when those before the failure are
                   // acknowledged
        ended,     // it has to be replaced, by one that starts from the stored cursor
    };

    void adopt(const catalog::Publisher& publisher);
    void restore_trouble(const store::Trouble& stored);
    bool take_from(FeedKind feed);
    void find_units(Deliveries& deliveries, FeedKind feed);
    Outcome conclude(const Ending& ending);
    Position position_after(size_t count) const;
    CrashGuard guard_after(size_t count) const;
    Outcome record(size_t count);
    bool trouble_outlasts(size_t count) const;
    bool watch(FeedKind feed);
    bool store_deaths(const store::Deaths& deaths);
    void note_trouble(const std::string& error);
    void end_trouble();
    void store_trouble();
    std::optional<store::Trouble> stored_form_of_trouble() const;
    bool must_stop_for(const Batch& batch) const { return stop_on_failure_ && !batch.dead_letters().empty(); }
    void begin_stopping(std::string error);
    void stop();

    Ports ports_;
    store::Cursor cursor_;  // as stored, but for its trouble
    Phase phase_ = Phase::running;
    bool finishing_ = false;
    bool stop_on_failure_ = false;
    std::string stop_error_;  // while stopping
    bool cannot_acknowledge_ = false;
    RetryPolicy retries_;
    store::Setbacks unrecorded_;  // the next store_trouble() adds them to the cursor's counts
    CrashGuard crash_guard_;
    std::optional<Feeds> feeds_;
    Batches batches_;
};

std::unique_ptr<Pipeline> make_database_pipeline(const PipelineStart& start);

struct SendWindow;
std::unique_ptr<Pipeline> make_network_pipeline(const PipelineStart& start, const SendWindow& window);

}  // namespace mdm::worker
