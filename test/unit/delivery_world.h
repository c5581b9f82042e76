// A server in miniature for delivery's tests: one table, a store with transactions, a clock, and a peer whose
// faults are scripted. The pipelines and feeds that run in it are the real ones.
#pragma once

#include <cstring>
#include <map>
#include <random>
#include <set>

#include "worker/delivery/pipeline.h"
#include "worker/delivery/send_window.h"

namespace mdm::worker::model {

using namespace std::chrono_literals;

constexpr int32_t publisher_id = 1;
constexpr int32_t table_id = 7;
constexpr int lookup_key = 0;  // a change to this row shows in every document
inline const std::string passing_error = "the peer is unwell";
inline const std::string lasting_error = "the peer refuses it";
inline const std::string filter_error = "its filter has failed";

enum class SinkKind : uint8_t { database, at_least_once, exactly_once };
enum class Style : uint8_t { events, joint_events, documents };  // joint: one message for each delivery
enum class Poison : uint8_t { none, refused, always_failing, fatal };
enum class Weather : uint8_t { fair, failing, stuck };

// What a message says of one unit. Each change gives its row a value that no other change has.
struct Fact {
    int key = 0;
    int value = 0;
    uint16_t flags = 0;
    int lookup = 0;  // the rest are of a document
    uint64_t version = 0;
};

// It unwinds everything, and nothing in delivery catches it.
struct Death {
    Fact cause;
};

inline int number_of(const Value& value) {
    return std::stoi(std::string(value.json()));
}

inline Fact fact_of(const Event& event) {
    return {number_of(event.new_row[0]), number_of(event.new_row[1]), event.flags};
}

inline std::vector<Fact> facts_of(std::string_view message) {
    std::vector<Fact> facts(message.size() / sizeof(Fact));
    std::memcpy(facts.data(), message.data(), message.size());
    return facts;
}

struct Letter {
    std::string error;
    int32_t attempts = 0;
    std::string root_key;
    std::shared_ptr<Chunk> events;
    std::optional<Instant> redriven_at;
};

// All that a rollback or a crash takes back.
struct Tables {
    store::Cursor cursor{.publisher_id = publisher_id};
    std::map<int64_t, Letter> letters;
    std::map<int64_t, store::DeferredPart> deferred;
    std::map<int64_t, store::BackfillJob> jobs;  // unfinished
    size_t output_rows = 0;
};

class World final : public Clock, public Session, public Stages, public Store, public sink::DatabaseSink {
  public:
    World(uint64_t seed, SinkKind sink_kind, Style message_style);

    // The script
    const SinkKind kind;
    const Style style;
    catalog::Handler handler_settings;
    catalog::Publisher settings;
    SendWindow window;
    std::map<int, Poison> poisons;  // by value, or for documents by key
    Weather weather = Weather::fair;
    bool hangs_up = false;  // the peer, right after its last answer
    double mishaps = 0;     // the chance that a request, a commit or a write to the cursor fails

    bool chance(double probability) { return jitter() < probability; }
    int pick(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }
    Poison poison_of(const Fact& fact) const;

    // What users do
    int put_row(int key);  // with no event. Returns its value
    std::vector<int> commit(const std::vector<int>& keys, const std::string& error = "");
    void commit_for_another_publisher();
    void backfill(int32_t rows_per_second = 0);
    void redrive();
    void resume();
    void set_clock(Duration change) { clock_offset_ += change; }
    void restart_worker();
    void crash();

    // Runs the worker as delivery_loop.cpp does: it sleeps for as long as the pipeline says that it may.
    void run_for(Duration span);
    // Until the pipeline has nothing to do.
    void run_until_idle();

    // What is to be seen
    Tables tables;
    std::map<int, int> rows;
    std::vector<Fact> arrived;
    std::string committed_token;
    struct Change {
        int key;
        Tick at;
    };
    std::map<int, Change> changes;  // by value
    std::optional<Tick> first_failure;
    std::string unrecorded;
    bool cursor_is_read_only = false;
    std::function<void(const Fact&)> on_arrival = [](const Fact&) {};
    std::function<void(const Fact&)> on_death = [](const Fact&) {};
    std::function<void(const Unit&, const std::string&)> on_dead_letter = [](const Unit&,
                                                                             const std::string&) {};

    void arrive(const std::vector<Fact>& facts);
    Poison worst_in(const std::vector<Fact>& facts) const;
    void note_failure() { first_failure = first_failure.value_or(now_); }

    // Clock
    Tick now() const override { return now_; }
    Instant time_of_day() const override { return Instant(now_.time_since_epoch() + clock_offset_); }
    double jitter() override { return std::uniform_real_distribution()(random_); }

  private:
    // Session
    Ending deliver(const std::function<Outcome(Stages&)>& body) override;
    Ending keep_books(const std::function<Outcome()>& body) override;
    std::optional<Error> attempt(const std::function<void()>& body) override;
    void commit_durably() override { durable_ = true; }
    void announce_delivery() override {}
    void announce_retry(const std::string& /*error*/) override { note_failure(); }
    void announce_conviction() override {}
    void announce_stop(const std::string& /*error*/) override {}
    void show_unrecorded(const std::string& error) override { unrecorded = error; }

    // Stages
    const catalog::Publisher& publisher() const override { return settings; }
    const catalog::Handler& handler() const override { return handler_settings; }
    bool has_roots() const override { return style == Style::documents; }
    bool loads_trees() const override { return has_roots(); }
    size_t max_document_size() const override { return SIZE_MAX; }
    void estimate_roots(const Event& event, std::vector<uint64_t>& hashes) override;
    Roots find_roots(std::span<const Event* const> events, const std::string* fan_out) override;
    bool may_show(const Event& /*event*/) const override { return true; }
    bool fails(const Event& event) const override { return !event.recipient(publisher_id)->error.empty(); }
    assemble::Page read_page(const store::BackfillJob& job, size_t most) override;
    ChunkPtr revive(const Chunk& stored) override;
    uint64_t reserve_versions(size_t count) override { return std::exchange(version_, version_ + count); }
    Rendered render(std::span<const Unit> units, uint64_t first_version) override;
    store::DeadLetter dead_letter(const Unit& unit, std::string error,
                                  std::optional<std::string_view> message) override;
    sink::DatabaseSink& database_sink() override { return *this; }
    std::unique_ptr<sink::NetworkSink> open_network_sink() override;
    void write(const Messages& messages, std::span<const Unit> units) override;

    // Store
    bool advance_cursor(Position to, int64_t published, const store::Latencies& latencies,
                        const std::string& last_error) override;
    bool record_trouble(const std::optional<store::Trouble>& trouble, store::Setbacks more) override;
    bool record_deaths(const store::Deaths& deaths) override;
    bool stop_cursor(const std::string& error) override;
    void add_dead_letter(const store::DeadLetter& letter) override;
    std::vector<store::Redriven> read_redriven(const std::vector<int64_t>& under_way, size_t most) override;
    void remove_dead_letters(const std::vector<int64_t>& ids) override;
    std::optional<store::DeferredPart> next_deferred(const std::vector<int64_t>& under_way) override;
    void remove_deferred(int64_t id) override { tables.deferred.erase(id); }
    std::optional<store::BackfillJob> next_backfill(int64_t after_id) override;
    void advance_backfill(const store::BackfillPage& page) override;
    store::Reading read_events(Position after) override;
    bool is_deliverable(const Transaction& transaction) override;
    uint64_t wal_end() const override { return lsn_ + 1; }
    uint64_t captured_lsn() const override { return wal_end(); }
    uint64_t appends() const override { return chunks_.size(); }
    uint64_t flush_lsn() const override { return 0; }
    void await_capture(uint64_t /*lsn*/) override {}

    struct StoredChunk {
        Position last;
        std::shared_ptr<Chunk> events;  // null if they are another publisher's
    };

    void add_event(ChunkWriter& writer, const Transaction& transaction, const Fact& fact,
                   const std::string& error = "") const;
    store::Cursor& writable_cursor();
    void roll_back(Tables to);
    void user_commits();
    Tick step();

    std::mt19937_64 random_;
    Tick now_{1h};
    Duration clock_offset_ = 24h;
    ShapePtr shape_;
    std::vector<StoredChunk> chunks_;
    std::map<uint64_t, Tick> visible_at_;  // by commit
    uint64_t lsn_ = 100;
    int last_value_ = 0;
    int64_t last_id_ = 0;
    uint64_t version_ = 1;

    Tables on_disk_;
    bool durable_ = false;
    bool after_death_ = false;
    std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace mdm::worker::model
