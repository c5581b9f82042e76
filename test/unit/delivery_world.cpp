#include "delivery_world.h"

#include <algorithm>

namespace mdm::worker::model {
namespace {

// Behaves as sink.h asks: in order, with several messages on the wire, and with answers that can be lost.
class ScriptedSink final : public sink::NetworkSink {
  public:
    explicit ScriptedSink(World& world) : world_(world), answer_at_(world.now() + latency()) {}

    std::optional<Duration> waits(std::vector<sink::Socket>& /*sockets*/) override {
        return is_busy() && !ledger().failure() ? std::optional(answer_at_ - world_.now()) : std::nullopt;
    }
    std::string trouble() const override {
        return is_busy() && stuck_since_ && world_.now() >= *stuck_since_ + 300ms ? passing_error : "";
    }
    bool transactional() const override { return world_.kind == SinkKind::exactly_once; }
    void commit(std::string token) override { token_ = std::move(token); }
    std::optional<std::string> recovered() const override { return recovered_; }

  private:
    using Item = sink::Ledger::Item;

    Duration latency() const { return 1ms * world_.pick(1, 20); }
    bool is_busy() const { return !ledger().empty() || (transactional() && !recovered_); }

    void advance() override {
        if (wire_.empty() && answer_at_ < world_.now() && !(transactional() && !recovered_)) {
            answer_at_ = world_.now() + latency();
        }
        send_all();
        if (!is_busy() || world_.now() < answer_at_) {
            return;
        }
        const bool stuck = world_.weather == Weather::stuck;
        answer_at_ = world_.now() + (stuck ? 100ms : latency());
        stuck_since_ = stuck ? stuck_since_.value_or(world_.now()) : std::optional<Tick>();
        if (stuck) {
            world_.note_failure();
        } else if (transactional() && !recovered_) {
            recovered_ = world_.committed_token;
        } else if (transactional()) {
            answer_transaction();
        } else {
            for (int answers = world_.pick(1, 12); answers > 0 && !wire_.empty() && answer_oldest();
                 --answers) {
            }
            if (wire_.empty() && (world_.hangs_up || world_.chance(world_.mishaps))) {
                world_.note_failure();
                ledger().fail(passing_error);
            }
        }
    }

    void send_all() {
        while (Item* item = ledger().next()) {
            sink::Ledger::mark_sent(*item);
            wire_.push_back(item);
        }
    }

    bool fails(Poison poison) {
        if (world_.weather == Weather::failing || poison == Poison::always_failing ||
            world_.chance(world_.mishaps)) {
            world_.note_failure();
            ledger().fail(passing_error);
        }
        return ledger().failure().has_value();
    }

    bool answer_oldest() {
        Item& item = *wire_.front();
        const std::vector<Fact> facts = facts_of(item.value());
        if (fails(world_.worst_in(facts))) {
            return false;
        }
        if (world_.worst_in(facts) == Poison::refused) {
            // As with Kafka, what was behind it on the wire is turned away, and has to be sent again.
            ledger().refuse(item, lasting_error);
            ledger().rewind();
            wire_.clear();
            send_all();
            return false;
        }
        world_.arrive(facts);
        if (fails(Poison::none)) {  // the answer is lost
            return false;
        }
        sink::Ledger::deliver(item);
        wire_.pop_front();
        return true;
    }

    void answer_transaction() {
        std::vector<Fact> facts;
        for (Item* item : wire_) {
            std::ranges::copy(facts_of(item->value()), std::back_inserter(facts));
            if (world_.weather == Weather::fair && world_.worst_in(facts) == Poison::refused) {
                ledger().fail("the transaction was aborted");
                ledger().refuse(*item, lasting_error);
                return;
            }
        }
        if (!token_ || fails(world_.worst_in(facts))) {
            return;
        }
        world_.arrive(facts);
        world_.committed_token = *std::exchange(token_, std::nullopt);
        if (!fails(Poison::none)) {  // else it is in doubt
            ledger().deliver_all_sent();
            wire_.clear();
        }
    }

    World& world_;
    std::deque<Item*> wire_;
    Tick answer_at_;
    std::optional<Tick> stuck_since_;
    std::optional<std::string> token_;
    std::optional<std::string> recovered_;
};

std::shared_ptr<Chunk> copy_of(std::span<const Event* const> events) {
    ChunkWriter writer;
    for (const Event* event : events) {
        writer.add(*event);
    }
    return writer.finish();
}

}  // namespace

World::World(uint64_t seed, SinkKind sink_kind, Style message_style)
    : kind(sink_kind), style(message_style), random_(seed) {
    shape_ = seal_shape({.entity_id = table_id,
                         .columns = {{.name = "key", .attnum = 1}, {.name = "value", .attnum = 2}},
                         .key = {0}});
    handler_settings.max_wait = 10ms;
    handler_settings.batch_size = 1000;
    settings.id = publisher_id;
    settings.root_id = has_roots() ? table_id : 0;
    settings.batch_size = 1000;
}

Poison World::poison_of(const Fact& fact) const {
    const auto found = poisons.find(has_roots() ? fact.key : fact.value);
    return found == poisons.end() ? Poison::none : found->second;
}

Poison World::worst_in(const std::vector<Fact>& facts) const {
    Poison worst = Poison::none;
    for (const Fact& fact : facts) {
        worst = std::max(worst, poison_of(fact));
    }
    return worst;
}

void World::arrive(const std::vector<Fact>& facts) {
    for (const Fact& fact : facts) {
        on_arrival(fact);
        arrived.push_back(fact);
    }
}

// What users do

int World::put_row(int key) {
    return rows[key] = ++last_value_;
}

void World::add_event(ChunkWriter& writer, const Transaction& transaction, const Fact& fact,
                      const std::string& error) const {
    const std::string key = std::to_string(fact.key);
    const std::string value = std::to_string(fact.value);
    const std::array row{Value::of(key), Value::of(value)};
    const Context context;
    const Audience audience{{publisher_id, error}};
    writer.add(Event{shape_.get(), &transaction, &context, &audience, writer.count() + 1, EventType::insert,
                     static_cast<uint16_t>(fact.flags | event_flag::has_new), Row(), row});
}

std::vector<int> World::commit(const std::vector<int>& keys, const std::string& error) {
    const Transaction transaction{.lsn = ++lsn_, .commit_time = time_of_day()};
    visible_at_[lsn_] = now_ + (chance(mishaps) ? 30ms : 0ms);
    ChunkWriter writer;
    std::vector<int> values;
    for (const int key : keys) {
        add_event(writer, transaction, {key, values.emplace_back(put_row(key))}, error);
        changes[values.back()] = {key, now_};
    }
    const Position last = writer.last();
    chunks_.push_back({last, writer.finish()});
    return values;
}

void World::commit_for_another_publisher() {
    chunks_.push_back({{++lsn_, 1}, nullptr});
}

// A user's commit reaches the disk, and so does all that committed before it.
void World::user_commits() {
    on_disk_ = tables;
    if (pipeline_ && !pipeline_->follow(settings, tables.cursor)) {
        pipeline_.reset();
    }
}

void World::backfill(int32_t rows_per_second) {
    ++last_id_;
    tables.jobs[last_id_] = {last_id_, table_id, "", rows_per_second, lsn_, "0", time_of_day()};
    user_commits();
}

void World::redrive() {
    for (auto& [id, letter] : tables.letters) {
        letter.redriven_at = time_of_day();
    }
    user_commits();
}

void World::resume() {
    tables.cursor.stopped = false;
    tables.cursor.trouble.reset();
    user_commits();
}

void World::restart_worker() {
    pipeline_.reset();
}

void World::crash() {
    pipeline_.reset();
    roll_back(on_disk_);
    after_death_ = true;
}

// The worker

Tick World::step() {
    if (tables.cursor.stopped) {
        return never;
    }
    if (!pipeline_) {
        unrecorded.clear();
        const PipelineStart start{
            {*this, *this, *this}, settings, tables.cursor, std::exchange(after_death_, false)};
        pipeline_ =
            kind == SinkKind::database ? make_database_pipeline(start) : make_network_pipeline(start, window);
    }
    try {
        std::vector<sink::Socket> sockets;
        const Tick next = pipeline_->step(false, sockets);
        if (!pipeline_->must_restart()) {
            return next;
        }
        pipeline_.reset();
    } catch (const Death& death) {
        crash();
        on_death(death.cause);
    }
    return now_ + 5ms;
}

void World::run_for(Duration span) {
    const Tick end = now_ + span;
    for (int busy_steps = 0; now_ < end;) {
        const Tick next = step();
        busy_steps = next <= now_ ? busy_steps + 1 : 0;
        if (busy_steps > 5000) {
            throw std::logic_error("the pipeline spins");
        }
        now_ = std::clamp(next, now_, end);
    }
}

void World::run_until_idle() {
    // Longer than any backoff, and shorter than the pause between a database sink's rounds of maintenance.
    constexpr Duration quiet = 40s;
    const Tick limit = now_ + 2h;
    for (Tick next = step(); next < now_ + quiet; next = step()) {
        run_for(std::max<Duration>(next - now_, 1ms));
        if (now_ > limit) {
            throw std::logic_error("the pipeline never comes to rest");
        }
    }
}

// Session

void World::roll_back(Tables to) {
    tables = std::move(to);
    if (kind == SinkKind::database) {
        arrived.resize(tables.output_rows);
    }
}

std::optional<Error> World::attempt(const std::function<void()>& body) {
    Tables before = tables;
    try {
        body();
        return std::nullopt;
    } catch (const Error& error) {
        roll_back(std::move(before));
        return error;
    }
}

Ending World::keep_books(const std::function<Outcome()>& body) {
    Tables before = tables;
    durable_ = false;
    Ending ending;
    try {
        ending.outcome = body();
        if (ending.outcome == Outcome::committed && chance(mishaps / 4)) {
            throw Error(sqlstate::io_error, "the commit has failed");
        }
    } catch (const Error& error) {
        ending = {Outcome::failed, error.message(), error.permanent()};
    }
    if (ending.outcome != Outcome::committed) {
        roll_back(std::move(before));
    } else if (durable_) {
        on_disk_ = tables;
    }
    return ending;
}

Ending World::deliver(const std::function<Outcome(Stages&)>& body) {
    return keep_books([&] { return body(*this); });
}

// Stages

void World::estimate_roots(const Event& event, std::vector<uint64_t>& hashes) {
    hashes.push_back(fact_of(event).key);
}

// A change to the lookup row reaches a few roots at a time, and defers the rest.
Roots World::find_roots(std::span<const Event* const> events, const std::string* fan_out) {
    constexpr int roots_at_a_time = 3;
    Roots roots;
    const auto reach = [&](int key, const Event* cause) {
        const auto known = std::ranges::find(roots.units, std::to_string(key), &Unit::key);
        (known != roots.units.end() ? *known : roots.units.emplace_back(Unit{table_id, std::to_string(key)}))
            .events.push_back(cause);
    };
    for (const Event* event : events) {
        if (fact_of(*event).key != lookup_key) {
            reach(fact_of(*event).key, event);
            continue;
        }
        auto row = rows.upper_bound(fan_out != nullptr ? std::stoi(*fan_out) : lookup_key);
        for (int i = 0; i < roots_at_a_time && row != rows.end(); ++i, ++row) {
            reach(row->first, event);
        }
        if (row != rows.end()) {
            ++last_id_;
            tables.deferred[last_id_] = {last_id_, std::to_string(std::prev(row)->first),
                                         copy_of({&event, 1}), time_of_day()};
            roots.deferred = true;
        }
    }
    return roots;
}

assemble::Page World::read_page(const store::BackfillJob& job, size_t most) {
    constexpr size_t rows_per_page = 4;
    const Transaction transaction{.lsn = job.lsn, .commit_time = time_of_day()};
    ChunkWriter writer;
    assemble::Page page;
    auto row = rows.upper_bound(std::stoi(job.last_key));
    for (; row != rows.end() && page.rows_read < std::min(most, rows_per_page); ++row, ++page.rows_read) {
        add_event(writer, transaction, {row->first, row->second, event_flag::backfill});
        page.last_key = std::to_string(row->first);
    }
    page.chunk = writer.finish();
    page.finished = row == rows.end();
    return page;
}

ChunkPtr World::revive(const Chunk& stored) {
    ChunkWriter writer;
    for (const Event& event : stored.events()) {
        Fact fact = fact_of(event);
        fact.flags |= event_flag::redelivered;
        add_event(writer, *event.transaction, fact);
    }
    return writer.finish();
}

Rendered World::render(std::span<const Unit> units, uint64_t first_version) {
    Rendered rendered{.messages = std::make_shared<Messages>(), .units = units};
    Messages& out = *rendered.messages;
    out.targets = {"target"};
    for (uint32_t unit = 0; unit < units.size(); ++unit) {
        Fact fact = fact_of(*units[unit].events.back());
        if (has_roots()) {
            const int key = std::stoi(units[unit].key);
            fact = {key, rows.at(key), fact.flags, rows[lookup_key], first_version + unit};
        }
        if (poison_of(fact) == Poison::fatal) {
            throw Death{fact};
        }
        const Slice value = out.store({reinterpret_cast<const char*>(&fact), sizeof(fact)});
        out.list.push_back({.unit = unit, .value = value});
    }
    if (style == Style::joint_events) {
        out.list = {{.unit = Message::all_units, .value = out.since(0)}};
    }
    return rendered;
}

store::DeadLetter World::dead_letter(const Unit& unit, std::string error,
                                     std::optional<std::string_view> /*message*/) {
    error = error.empty() ? unit.events.back()->recipient(publisher_id)->error : error;
    on_dead_letter(unit, error);
    return {.error = error, .unit = unit};
}

std::unique_ptr<sink::NetworkSink> World::open_network_sink() {
    return chance(mishaps) ? nullptr : std::make_unique<ScriptedSink>(*this);
}

void World::write(const Messages& messages, std::span<const Unit> /*units*/) {
    const std::vector<Fact> facts = facts_of(messages.bytes.view());
    if (weather != Weather::fair || worst_in(facts) == Poison::always_failing || chance(mishaps)) {
        note_failure();
        throw Error(weather == Weather::stuck ? sqlstate::query_canceled : sqlstate::io_error, passing_error);
    }
    if (worst_in(facts) == Poison::refused) {
        throw Error(sqlstate::data_exception, lasting_error);
    }
    arrive(facts);
    tables.output_rows = arrived.size();
}

// Store

store::Cursor& World::writable_cursor() {
    if (cursor_is_read_only || chance(mishaps / 4)) {
        throw Error(sqlstate::lock_not_available, "the cursor cannot be written");
    }
    return tables.cursor;
}

bool World::advance_cursor(Position to, int64_t published, const store::Latencies& /*latencies*/,
                           const std::string& last_error) {
    store::Cursor& cursor = writable_cursor();
    cursor.position = to;
    cursor.published += published;
    cursor.last_error = last_error;
    cursor.trouble.reset();
    return true;
}

bool World::record_trouble(const std::optional<store::Trouble>& trouble, store::Setbacks /*more*/) {
    writable_cursor().trouble = trouble;
    return true;
}

bool World::record_deaths(const store::Deaths& deaths) {
    writable_cursor().deaths = deaths;
    return true;
}

bool World::stop_cursor(const std::string& error) {
    store::Cursor& cursor = writable_cursor();
    cursor.stopped = true;
    cursor.last_error = error;
    cursor.trouble.reset();
    cursor.deaths = {};
    return true;
}

void World::add_dead_letter(const store::DeadLetter& letter) {
    // As an UPDATE would, a replacement finds nothing if its letter is gone.
    if (!letter.id || tables.letters.contains(*letter.id)) {
        tables.letters[letter.id ? *letter.id : ++last_id_] = {
            letter.error, letter.attempts, letter.unit.key, copy_of(letter.unit.events),
            letter.queued ? std::optional(time_of_day()) : std::nullopt};
    }
}

std::vector<store::Redriven> World::read_redriven(const std::vector<int64_t>& under_way, size_t most) {
    std::vector<store::Redriven> found;
    for (const auto& [id, letter] : tables.letters) {
        if (letter.redriven_at && found.size() < most && std::ranges::count(under_way, id) == 0) {
            found.push_back({id, letter.attempts, letter.root_key.empty() ? 0 : table_id, letter.root_key,
                             letter.events, *letter.redriven_at});
        }
    }
    return found;
}

void World::remove_dead_letters(const std::vector<int64_t>& ids) {
    std::erase_if(tables.letters, [&](const auto& entry) {
        return entry.second.redriven_at && std::ranges::count(ids, entry.first) > 0;
    });
}

std::optional<store::DeferredPart> World::next_deferred(const std::vector<int64_t>& under_way) {
    for (const auto& [id, part] : tables.deferred) {
        if (std::ranges::count(under_way, id) == 0) {
            return part;
        }
    }
    return std::nullopt;
}

std::optional<store::BackfillJob> World::next_backfill(int64_t after_id) {
    const auto found = tables.jobs.upper_bound(after_id);
    return found == tables.jobs.end() ? std::nullopt : std::optional(found->second);
}

void World::advance_backfill(const store::BackfillPage& page) {
    const auto job = tables.jobs.find(page.job_id);
    if (job == tables.jobs.end() || job->second.rows_done > page.rows_before.value()) {
        return;
    }
    job->second.last_key = page.last_key;
    job->second.rows_done = *page.rows_before + page.rows;
    if (page.finished) {
        tables.jobs.erase(job);
    }
}

store::Reading World::read_events(Position after) {
    constexpr size_t chunks_per_read = 5;
    store::Reading reading{.last = after};
    auto chunk = std::ranges::upper_bound(chunks_, after, {}, &StoredChunk::last);
    for (size_t read = 0; chunk != chunks_.end() && read < chunks_per_read; ++chunk, ++read) {
        reading.last = chunk->last;
        if (chunk->events) {
            reading.chunks.push_back(chunk->events);
        } else {
            ++reading.passed;
        }
    }
    reading.exhausted = chunk == chunks_.end();
    return reading;
}

bool World::is_deliverable(const Transaction& transaction) {
    return visible_at_.at(transaction.lsn) <= now_;
}

}  // namespace mdm::worker::model
