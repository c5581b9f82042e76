#include "worker/delivery/server_ports.h"

#include "catalog/load.h"
#include "catalog/subscriptions.h"
#include "pg/transaction.h"
#include "pg/wal.h"
#include "worker/delivery/deliveries.h"
#include "worker/delivery/renderer.h"
#include "worker/runtime/commit_hook.h"
#include "worker/runtime/give_way.h"
#include "worker/runtime/lanes.h"
#include "worker/runtime/process.h"

extern "C" {
#include <access/transam.h>
#include <common/pg_prng.h>
#include <utils/inval.h>
#include <utils/snapmgr.h>
}

namespace mdm::worker {

namespace {

class SystemClock final : public Clock {
  public:
    Tick now() const override { return steady_now(); }
    Instant time_of_day() const override { return mdm::now(); }
    double jitter() override { return pg_prng_double(&pg_global_prng_state); }
};

class WorkerSession final : public Session {
  public:
    WorkerSession(Database& database, Lane& lane, const catalog::Publisher& publisher, uint64_t stream_id)
        : database_(database),
          lane_(lane),
          publisher_id_(publisher.id),
          stream_id_(stream_id),
          identity_(identity_of(publisher)),
          name_(publisher.name) {
        database_.set_unrecorded_error(publisher_id_, "");  // from a worker that died
    }
    WorkerSession(const WorkerSession&) = delete;
    WorkerSession& operator=(const WorkerSession&) = delete;
    ~WorkerSession() override {
        if (!pg::unwinding()) {
            database_.set_unrecorded_error(publisher_id_, "");
        }
    }

    Ending deliver(const std::function<Outcome(Stages&)>& body) override {
        Ending ending = keep_books([&] {
            const ReadyToGiveWay ready(lane_.process);
            if (!lock_present_configuration(renderer_,
                                            std::bind_front(&WorkerSession::renew_renderer, this)) ||
                catalog::awaited_copy(*renderer_->config(), renderer_->publisher())) {
                return Outcome::outdated;
            }
            const pg::LatestSnapshot latest;
            return body(*renderer_);
        });
        // Building it anew reads the masks' secrets again, and is the cure for whatever else it has got
        // wrong.
        if (ending.outcome == Outcome::failed) {
            renderer_.reset();
        }
        if (ending.outcome == Outcome::failed && gave_way_to() != 0) {
            ending.error = concat("the delivery gave way to process ", gave_way_to(),
                                  ", which waited for one of its locks");
        }
        return ending;
    }

    Ending keep_books(const std::function<Outcome()>& body) override {
        Outcome asked = Outcome::committed;
        const std::optional<Error> error = pg::try_transaction([&] {
            if ((asked = body()) != Outcome::committed) {
                throw Error(sqlstate::internal_error, "the transaction asks to be rolled back");
            }
        });
        wake_capture_on_commit(false);
        if (!error || asked != Outcome::committed) {
            return {asked};
        }
        return {error->code() == sqlstate::out_of_memory ? Outcome::broken : Outcome::failed,
                describe(*error), error->permanent()};
    }

    std::optional<Error> attempt(const std::function<void()>& body) override {
        std::optional<Error> error = pg::attempt(body);
        // That is no fault of the delivery, and only the whole transaction's end frees the locks.
        if (error && gave_way_to() != 0) {
            throw Error(*error);
        }
        return error;
    }

    void commit_durably() override {
        pg::commit_durably();
        // Another handler may watch what we have written.
        wake_capture_on_commit(true);
    }

    void announce_delivery() override { show_activity(true, concat("publishing ", name_)); }

    void announce_retry(const std::string& error) override {
        pg::report(LOG, concat("mdm_events publisher ", in_quotes(name_), " is retrying: ", error));
    }

    void announce_conviction() override {
        pg::report(
            WARNING,
            concat("mdm_events publisher ", in_quotes(name_), " has set aside what kept killing its worker"),
            "See mdm_events.dead_letters.");
        // Or the next such unit would meet the launcher's longest delay at each of its deaths.
        const SharedLock locked;
        lane_.process.failures = 0;
    }

    void announce_stop(const std::string& error) override {
        pg::report(WARNING, concat("mdm_events publisher ", in_quotes(name_), " has stopped: ", error),
                   "Fix the cause, then call mdm_events.resume.");
    }

    void show_unrecorded(const std::string& error) override {
        database_.set_unrecorded_error(publisher_id_, error);
    }

  private:
    // Returns false if the publisher is no longer the one that we serve.
    bool renew_renderer(const catalog::ConfigPtr& config) {
        const auto found = config->publishers.find(publisher_id_);
        if (found == config->publishers.end() || !serves(lane_, *config, found->second) ||
            identity_of(found->second) != identity_) {
            return false;
        }
        name_ = found->second.name;
        renderer_.emplace(config, publisher_id_, stream_id_);
        return true;
    }

    Database& database_;
    Lane& lane_;
    int32_t publisher_id_;
    uint64_t stream_id_;
    std::string identity_;
    std::string name_;
    std::optional<Renderer> renderer_;
};

bool is_visible(TransactionId xid) {
    if (TransactionIdPrecedes(xid, GetActiveSnapshot()->xmin)) {
        return true;
    }
    // An id that seems to lie in the future is so old that ids have wrapped around since.
    return pg::call([&] {
        return !XidInMVCCSnapshot(xid, GetActiveSnapshot()) ||
               TransactionIdFollowsOrEquals(xid, ReadNextTransactionId());
    });
}

class PublisherStore final : public Store {
  public:
    PublisherStore(Database& database, int32_t handler_id, const store::Cursor& cursor)
        : database_(database), handler_id_(handler_id), cursor_(cursor), id_(cursor.publisher_id) {}

    bool advance_cursor(Position to, int64_t published, const store::Latencies& latencies,
                        const std::string& last_error) override {
        return store::advance_cursor(cursor_, to, published, latencies, last_error);
    }
    bool record_trouble(const std::optional<store::Trouble>& trouble, store::Setbacks more) override {
        return store::record_trouble(cursor_, trouble, more);
    }
    bool record_deaths(const store::Deaths& deaths) override { return store::record_deaths(cursor_, deaths); }
    bool stop_cursor(const std::string& error) override { return store::stop_cursor(cursor_, error); }

    void add_dead_letter(const store::DeadLetter& letter) override { store::add_dead_letter(id_, letter); }
    std::vector<store::Redriven> read_redriven(const std::vector<int64_t>& under_way, size_t most) override {
        return store::read_redriven(id_, under_way, static_cast<int32_t>(most));
    }
    void remove_dead_letters(const std::vector<int64_t>& ids) override {
        store::remove_dead_letters(id_, ids);
    }

    std::optional<store::DeferredPart> next_deferred(const std::vector<int64_t>& under_way) override {
        return store::next_deferred(id_, under_way);
    }
    void remove_deferred(int64_t id) override { store::remove_deferred(id_, id); }

    std::optional<store::BackfillJob> next_backfill(int64_t after_id) override {
        return store::next_backfill(id_, after_id);
    }
    void advance_backfill(const store::BackfillPage& page) override { store::advance_backfill(id_, page); }

    store::Reading read_events(Position after) override {
        constexpr size_t memory_per_read = 1 << 20;
        store::Reading reading = store::read_for_publisher(handler_id_, id_, after, memory_per_read);
        // These events may have committed since the transaction's snapshot, and would seem not to be visible.
        pg::call([] {
            PopActiveSnapshot();
            PushActiveSnapshot(GetLatestSnapshot());
        });
        return reading;
    }

    // A decoded commit can be in the WAL long before other sessions see it, as when it waits for a
    // synchronous standby. A document read then would miss the very change that caused it, and never be built
    // again.
    bool is_deliverable(const Transaction& transaction) override {
        return is_visible(transaction.xid) && pg::wal_is_safe(transaction.lsn + 1);
    }

    uint64_t wal_end() const override { return pg::wal_end(); }
    uint64_t captured_lsn() const override { return database_.captured_lsn; }
    uint64_t appends() const override { return database_.appends[bucket_of(handler_id_)]; }
    uint64_t flush_lsn() const override { return database_.flush_lsn[bucket_of(handler_id_)]; }
    void await_capture(uint64_t lsn) override {
        database_.awaits_capture = true;
        // Capture wakes us after each of its rounds, so waking it each time would keep both awake.
        if (database_.wanted_lsn < lsn) {
            database_.want_captured(lsn);
        }
    }

  private:
    Database& database_;
    int32_t handler_id_;
    store::Cursor cursor_;  // for its epoch
    int32_t id_;
};

}  // namespace

ServerPorts::ServerPorts(Database& database, Lane& lane, const catalog::Publisher& publisher,
                         const store::Cursor& cursor, uint64_t stream_id)
    : identity_(identity_of(publisher)),
      clock_(std::make_unique<SystemClock>()),
      session_(std::make_unique<WorkerSession>(database, lane, publisher, stream_id)),
      store_(std::make_unique<PublisherStore>(database, publisher.handler_id, cursor)) {}

bool ServerPorts::serves(const catalog::Publisher& publisher) const {
    return identity_of(publisher) == identity_;
}

}  // namespace mdm::worker
