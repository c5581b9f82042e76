// Stage 5: messages leave. Every sink is one of two kinds, made by its SinkType.
// This header, and every network sink, compiles without PostgreSQL's.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "catalog/config.h"
#include "core/carrier.h"
#include "core/error.h"
#include "core/message.h"
#include "core/options.h"
#include "core/unit.h"
#include "sink/ledger.h"

namespace mdm::sink {

// Writes inside the worker's transaction, which also moves the cursor: exactly once.
class DatabaseSink {
  public:
    virtual ~DatabaseSink() = default;
    // Throws to fail the delivery. The worker rolls back, then retries it, or splits it if the error is
    // permanent(). The object must stay usable after that.
    virtual void write(const Messages& messages, std::span<const Unit> units) = 0;
    // Called about once a minute, in a transaction of its own.
    virtual void maintain() {}
};

struct Socket {
    int fd = -1;
    bool read = false;
    bool write = false;
};

// Never blocks, its constructor and destructor included. An unreachable peer is a failure in the ledger, not
// an exception for the worker.
//
// Messages of one key and target arrive in the order sent. After a failure a sink sends nothing more: the
// worker reads what the ledger says of each message, destroys the sink, waits out the backoff, opens a new
// one (which reads its secrets again) and sends all that was not settled.
class NetworkSink {
  public:
    NetworkSink() { ++open_count_; }
    NetworkSink(const NetworkSink&) = delete;
    NetworkSink& operator=(const NetworkSink&) = delete;
    virtual ~NetworkSink() { --open_count_; }
    // In this process.
    static int open_count() { return open_count_; }

    // Several sends are in flight at once. The worker bounds their total size, so a sink queues them all.
    void send(std::shared_ptr<const Messages> messages, Ledger::Halt halt) {
        before_send();
        ledger_->add(std::move(messages), halt);
    }
    // Does the work that is possible now. Called after each send() and each time the worker wakes.
    void poll() {
        try {
            if (!ledger_->failure()) {
                advance();
            }
        } catch (const Error& error) {
            ledger_->fail(describe(error));
        } catch (const std::exception& error) {
            ledger_->fail(error.what());
        }
    }
    Ledger& ledger() const { return *ledger_; }
    // Adds the sockets that should wake the worker, and returns how soon to poll anyway.
    virtual std::optional<Duration> waits(std::vector<Socket>& sockets) = 0;
    // Why the sink is not getting through while it keeps trying by itself; else empty.
    virtual std::string trouble() const { return {}; }

    // Whether what is in flight will be answered or time out, so that it is worth waiting for.
    virtual bool may_yet_answer() const { return true; }

    // Exactly once. The worker waits for recovered(), then sends one batch at a time and calls commit().
    // The sink stores `token` atomically with the messages, and marks them delivered only after that. If it
    // cannot, it refuses the messages at fault, and fails.
    virtual bool transactional() const { return false; }
    // NOLINTNEXTLINE(performance-unnecessary-value-param): a sink keeps it
    virtual void commit(std::string /*token*/) {}
    // The last committed token, empty for none, once it is known. Until then trouble() gives any reason.
    virtual std::optional<std::string> recovered() const { return std::nullopt; }

  protected:
    virtual void before_send() {}
    // The body of poll(). An exception is a failure to retry.
    virtual void advance() = 0;
    // For a library or thread that may read the messages after the sink has gone.
    const std::shared_ptr<Ledger>& shared_ledger() const { return ledger_; }

  private:
    static inline int open_count_ = 0;
    std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>();
};

// What a sink may ask of the server.
struct Host {
    std::function<std::string(std::string_view name)> read_secret;  // throws, naming the file
    std::function<std::string(std::string_view name)> secret_path;  // for libraries that open it themselves
    std::function<void(std::string_view line)> log;                 // only from the worker's own thread
    std::string file_directory;                                     // mdm_events.file_directory
};

// Valid only during the call that it is passed to, except `host`. A sink copies what it keeps.
struct Spec {
    const catalog::Config& config;
    const catalog::Publisher& publisher;
    const Options& sink_options;       // from create_sink
    const Options& publisher_options;  // shared with the format; unread keys are refused at set-up
    const Payload& payload;
    const Host& host;
    uint64_t stream_id = 0;          // with the publisher's id, names it uniquely among all databases
    catalog::ConfigPtr kept_config;  // owns `config`, for a sink that keeps references into it
    // Takes those of the payload's state_targets that the peer will not keep for ever. A sink may keep it.
    std::function<void(const std::vector<std::string>&)> note_expiring;
    // Says that keys get other bytes from now on. A network sink may keep it, and call it from poll().
    std::function<void()> note_new_keys;
    // For a repair, which sends beside the publisher's own sink, to this partition whatever the key.
    std::optional<int32_t> repaired_partition;
};

// Where a publisher's `target` was found at set-up.
struct ResolvedTarget {
    std::string schema;
    std::string name;
};

class Readback;
// Returns when a socket is ready or the time is up, or earlier. Throws if the process is to stop.
using Wait = std::function<void(std::span<const Socket> sockets, Duration longest)>;

struct SinkType {
    std::string_view name;
    bool built_in = false;
    bool runs_user_code = false;  // served by a worker of its own, so that it cannot hold up the others
    Carrier carrier;
    // Where options narrow what it can carry.
    void (*narrow)(Carrier& carrier, const Options& sink_options, const Options& publisher_options) = nullptr;
    // Where its peer does not take every name.
    std::string (*legal_target)(std::string_view target) = nullptr;

    // create_sink and alter_sink: checks the options, unknown keys included. Connects to nothing.
    void (*check_sink)(const Options& sink_options, const Host& host) = nullptr;
    // create_publisher and alter_publisher, with the caller's rights and search_path: reads each publisher
    // option that the sink takes, refuses a payload that it cannot carry, and prepares the target. Database
    // sinks resolve publisher.target, unless target_schema is set already.
    std::optional<ResolvedTarget> (*set_up)(const Spec& spec) = nullptr;
    // In a delivery worker. One of the two is set. An exception counts as a failure to retry.
    std::unique_ptr<DatabaseSink> (*open_database)(const Spec& spec) = nullptr;
    std::unique_ptr<NetworkSink> (*open_network)(const Spec& spec) = nullptr;
    // verify: where consumers can read all that was sent. Connects to nothing yet.
    std::unique_ptr<Readback> (*read_back)(const Spec& spec, const Wait& wait) = nullptr;
    // test_sink: connects and authenticates, sending no message. May block until `timeout`. Returns what it
    // found, or throws the cause with a hint.
    std::string (*probe)(const Options& sink_options, const Host& host, Duration timeout) = nullptr;
};

// Throws, listing the types, for an unknown one.
const SinkType& find_type(std::string_view name);
// Null for one that this library lacks, which must not fail any publisher but those that use it.
const SinkType* known_type(std::string_view name);
std::span<const SinkType* const> all_types();

}  // namespace mdm::sink
