// All that one publisher's delivery asks of the server.
//
// The pipelines, their batches and their feeds know PostgreSQL only through these interfaces, so that a test
// can drive them with a scripted sink and clock. server_ports.h and renderer.h have the real ones.
#pragma once

#include <functional>

#include "assemble/masker.h"
#include "assemble/table_scan.h"
#include "core/error.h"
#include "sink/sink.h"
#include "store/chunk_reader.h"
#include "store/cursor.h"
#include "store/dead_letters.h"
#include "store/jobs.h"

namespace mdm::worker {

class Clock {
  public:
    virtual ~Clock() = default;
    virtual Tick now() const = 0;
    virtual Instant time_of_day() const = 0;
    virtual double jitter() = 0;  // from 0 to 1

    Instant instant_of(Tick tick) const { return time_of_day() + (tick - now()); }
    Tick tick_of(Instant time) const { return now() + (time - time_of_day()); }
    // For something that has happened, and so cannot lie ahead, even if the time of day has been set back
    // since.
    Tick past_tick_of(Instant time) const { return std::min(tick_of(time), now()); }
};

struct Roots {
    std::vector<Unit> units;
    bool deferred = false;  // the rest of a fan-out was stored for later
};

struct Rendered {
    std::shared_ptr<Messages> messages;
    assemble::MaskedUnits masked;
    std::span<const Unit> units;  // as the format saw them
};

// Stages 3 to 5, as one version of the configuration defines them. They exist only within Session::deliver.
class Stages {
  public:
    virtual ~Stages() = default;
    virtual const catalog::Publisher& publisher() const = 0;
    virtual const catalog::Handler& handler() const = 0;
    virtual bool has_roots() const = 0;  // else units are single events
    virtual bool loads_trees() const = 0;
    virtual size_t max_document_size() const = 0;

    // Appends hashes that stand for the event's roots, as far as they are known with no query.
    virtual void estimate_roots(const Event& event, std::vector<uint64_t>& hashes) = 0;
    // With `fan_out`, goes on with a deferred part that these events caused.
    virtual Roots find_roots(std::span<const Event* const> events, const std::string* fan_out) = 0;
    // False for an event that has outlasted its table's watch, if the owner may no longer read that table.
    virtual bool may_show(const Event& event) const = 0;
    // Whether capture's error on this event, if it has one, concerns this publisher.
    virtual bool fails(const Event& event) const = 0;
    // The job's next rows, after its last_key.
    virtual assemble::Page read_page(const store::BackfillJob& job, size_t rows) = 0;
    // A dead letter's events, marked as redelivered. Today's filters decide on those that one had failed on.
    virtual ChunkPtr revive(const Chunk& stored) = 0;

    // The first of `count` document versions.
    virtual uint64_t reserve_versions(size_t count) = 0;
    virtual Rendered render(std::span<const Unit> units, uint64_t first_version) = 0;
    // Shows the unit's message, or if there is none, its last event. An empty `error` is taken from the
    // event.
    virtual store::DeadLetter dead_letter(const Unit& unit, std::string error,
                                          std::optional<std::string_view> message) = 0;

    virtual sink::DatabaseSink& database_sink() = 0;
    // Null if it is too early to tell whether the worker has descriptors for another: ask again shortly.
    virtual std::unique_ptr<sink::NetworkSink> open_network_sink() = 0;
};

// How a transaction ended. Its body asks for one of the first three, and all but the first roll it back.
enum class Outcome : uint8_t {
    committed,
    withdrawn,  // it made a dead letter, and on_failure is 'stop'; or it needs subtransactions to make one
    outdated,   // the configuration or the cursor has changed, so the pipeline starts again
    failed,     // by an error, so the pipeline backs off and tries again
    broken,     // out of memory, which can strike between any two lines, so the pipeline starts again
};

struct Ending {
    Outcome outcome = Outcome::committed;
    std::string error;       // where it has failed or is broken
    bool permanent = false;  // as Error has it
};

class Session {
  public:
    virtual ~Session() = default;
    // A transaction with a new snapshot, once the owner's rights are checked and the tables are locked.
    virtual Ending deliver(const std::function<Outcome(Stages&)>& body) = 0;
    // A transaction that touches only the store, and so works whatever is wrong with the stages.
    virtual Ending keep_books(const std::function<Outcome()>& body) = 0;
    // A subtransaction. Returns what `body` threw, having rolled it back.
    virtual std::optional<Error> attempt(const std::function<void()>& body) = 0;
    // The present transaction will wait for the disk. By default, a crash can take a commit back.
    virtual void commit_durably() = 0;

    virtual void announce_delivery() = 0;
    virtual void announce_retry(const std::string& error) = 0;
    // What has been killing the worker is now out of its way.
    virtual void announce_conviction() = 0;
    virtual void announce_stop(const std::string& error) = 0;
    // Has status show an error that the cursor would not take, or with an empty one, no longer.
    virtual void show_unrecorded(const std::string& error) = 0;
};

// The publisher's part of the store. See store/ for each function. All but the last five need a transaction.
class Store {
  public:
    virtual ~Store() = default;
    virtual bool advance_cursor(Position to, int64_t published, const store::Latencies& latencies,
                                const std::string& last_error) = 0;
    virtual bool record_trouble(const std::optional<store::Trouble>& trouble, store::Setbacks more) = 0;
    virtual bool record_deaths(const store::Deaths& deaths) = 0;
    virtual bool stop_cursor(const std::string& error) = 0;

    virtual void add_dead_letter(const store::DeadLetter& letter) = 0;
    virtual std::vector<store::Redriven> read_redriven(const std::vector<int64_t>& under_way,
                                                       size_t most) = 0;
    virtual void remove_dead_letters(const std::vector<int64_t>& ids) = 0;

    virtual std::optional<store::DeferredPart> next_deferred(const std::vector<int64_t>& under_way) = 0;
    virtual void remove_deferred(int64_t id) = 0;

    virtual std::optional<store::BackfillJob> next_backfill(int64_t after_id) = 0;
    virtual void advance_backfill(const store::BackfillPage& page) = 0;

    virtual store::Reading read_events(Position after) = 0;
    // Whether every snapshot from now on sees the transaction, and a failover would keep it.
    virtual bool is_deliverable(const Transaction& transaction) = 0;

    virtual uint64_t wal_end() const = 0;
    // All that committed before this is stored.
    virtual uint64_t captured_lsn() const = 0;
    // Rises when capture has stored events for the handler, and before captured_lsn passes them.
    virtual uint64_t appends() const = 0;
    // Someone waits in flush() for all that committed before this.
    virtual uint64_t flush_lsn() const = 0;
    // Has capture hurry to `lsn`, and wake this worker when it has moved.
    virtual void await_capture(uint64_t lsn) = 0;
};

struct Ports {
    Clock& clock;
    Session& session;
    Store& store;
};

}  // namespace mdm::worker
