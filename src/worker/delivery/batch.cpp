#include "worker/delivery/batch.h"

#include <algorithm>
#include <unordered_set>

namespace mdm::worker {

Batch::Batch(Work work) : work_(std::move(work)), size_(work_.events.size() + known_roots().size()) {
    note_commits();
}

void Batch::note_commits() {
    commits_.clear();
    if (feed() != FeedKind::live) {
        return;
    }
    for (const Event* event : work_.events) {
        if (event->has(event_flag::redelivered)) {
            continue;
        }
        const Instant time = event->transaction->local_time();
        if (commits_.empty() || commits_.back().time != time) {
            commits_.push_back({time});
        }
        ++commits_.back().events;
    }
}

void Batch::measure_latencies(Instant acknowledged_at, store::Latencies& latencies) const {
    for (const Commit& commit : commits_) {
        latencies.add(acknowledged_at - commit.time, commit.events);
    }
}

Batch::Phase Batch::phase() const {
    if (!has_units_) {
        return Phase::taken;
    }
    if (count(UnitState::waiting) > 0) {
        return Phase::waiting;
    }
    return has_units_in_flight() ? Phase::in_flight : Phase::settled;
}

std::span<const Unit> Batch::known_roots() const {
    if (const auto* deferred = std::get_if<DeferredPart>(&work_.part)) {
        return deferred->roots;
    }
    const auto* redriven = std::get_if<RedrivePart>(&work_.part);
    return redriven != nullptr ? redriven->roots : std::span<const Unit>();
}

void Batch::set_units(std::vector<Unit> units) {
    units_ = std::move(units);
    progress_.assign(units_.size(), {});
    counts_ = {units_.size(), 0, 0};
    has_units_ = true;
}

void Batch::set_state(size_t unit, UnitState state) {
    UnitProgress& progress = progress_[unit];
    --counts_[static_cast<size_t>(std::exchange(progress.state, state))];
    ++counts_[static_cast<size_t>(state)];
    progress.sends += state == UnitState::sent ? 1 : 0;
}

void Batch::start_over() {
    set_units({});
    has_units_ = false;
    dead_letters_.clear();
    dead_letter_bytes_ = 0;
    published_ = 0;
}

void Batch::shrink() {
    if (is_settled() && dead_letters_.empty()) {
        set_units({});
        work_ = {.part = std::move(work_.part)};
    }
}

void Batch::add_dead_letter(store::DeadLetter letter, int32_t attempts) {
    // The value is only there to be looked at, so it gives way when many large messages fail together.
    constexpr size_t most_bytes = 32 << 20;
    if (letter.value && dead_letter_bytes_ + letter.value->size() > most_bytes) {
        letter.value.reset();
    }
    dead_letter_bytes_ += letter.value ? letter.value->size() : 0;
    letter.attempts = attempts_ + attempts;
    continue_redriven(letter);
    dead_letters_.push_back(std::move(letter));
}

void Batch::settle_as_dead_letter(size_t unit, store::DeadLetter letter, int32_t attempts) {
    add_dead_letter(std::move(letter), progress_[unit].sends + attempts);
    set_state(unit, UnitState::settled);
}

// A dead letter that fails again keeps its id and its count. Where its event has led to several roots, the
// first of them gets the id.
void Batch::continue_redriven(store::DeadLetter& letter) const {
    const auto* redriven = std::get_if<RedrivePart>(&work_.part);
    if (redriven == nullptr || letter.unit.events.empty()) {
        return;
    }
    const auto origin = redriven->origins.find(letter.unit.events.front());
    if (origin == redriven->origins.end()) {
        return;
    }
    letter.attempts += origin->second.attempts;
    const std::optional<int64_t> id = origin->second.dead_letter_id;
    if (id && !letter.queued && std::ranges::count(redriven->ids, *id) > 0 &&
        std::ranges::find(dead_letters_, id, &store::DeadLetter::id) == dead_letters_.end()) {
        letter.id = id;
    }
}

// One that has failed again may be queued anew before the batch is acknowledged, and must not be removed
// then.
void Batch::forget_stored_dead_letters() {
    stored_error_ = last_error();
    for (const store::DeadLetter& letter : dead_letters_) {
        if (letter.id) {
            std::erase(std::get<RedrivePart>(work_.part).ids, *letter.id);
        }
    }
    dead_letters_.clear();
}

bool Batch::cut_before_failure() {
    std::unordered_set<const Event*> at_fault;
    for (const store::DeadLetter& letter : dead_letters_) {
        // A root's document shows the present rows, so it would fail for the batch's earlier events too.
        if (letter.unit.entity_id != 0) {
            return false;
        }
        at_fault.insert(letter.unit.events.begin(), letter.unit.events.end());
    }
    std::vector<const Event*>& events = work_.events;
    const auto fault =
        std::ranges::find_if(events, [&](const Event* event) { return at_fault.contains(event); });
    if (feed() != FeedKind::live || fault == events.begin()) {
        return false;
    }
    events.erase(fault, events.end());
    const Position end = events.back()->position();
    work_.part = LivePart{end};
    note_commits();
    dead_letters_.clear();
    if (std::ranges::any_of(units_, [](const Unit& unit) { return unit.entity_id != 0; })) {
        start_over();
        return true;
    }
    // Events that are delivered already stay so.
    size_t kept = 0;
    for (size_t unit = 0; unit < units_.size(); ++unit) {
        if (units_[unit].events.front()->position() <= end) {
            std::swap(units_[kept], units_[unit]);
            std::swap(progress_[kept++], progress_[unit]);
        } else {
            --counts_[static_cast<size_t>(state(unit))];
        }
    }
    units_.resize(kept);
    progress_.resize(kept);
    return true;
}

}  // namespace mdm::worker
