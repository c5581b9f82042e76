#include "worker/delivery/backfill_feed.h"

#include <algorithm>

namespace mdm::worker {

using namespace std::chrono_literals;

Tick BackfillFeed::due() {
    if (must_look_ || !job_) {
        return must_look_ ? at_once : never;
    }
    // Reaching it takes live batches, or capture, and either brings the worker back here.
    if (!live_.reach(held_ ? held_->until : start_after_)) {
        return ports_.clock.now() + 50ms;
    }
    return held_ ? at_once : next_page_at_;
}

void BackfillFeed::look_for_job() {
    auto job = ports_.store.next_backfill(last_job_id_);
    must_look_ = false;
    if (job && job_ && job->id == job_->id) {
        return;
    }
    job_ = std::move(job);
    held_.reset();
    next_page_at_ = at_once;
    ready_at_ = job_ ? ports_.clock.past_tick_of(job_->requested_at) : never;
    start_after_ = ports_.store.wal_end();
}

std::optional<Work> BackfillFeed::next(Stages& stages, const Bounds& bounds) {
    if (must_look_) {
        look_for_job();
        return std::nullopt;
    }
    if (reads_tables() && due() <= ports_.clock.now()) {
        read_page(stages, bounds.most);
    }
    return held_ && due() <= ports_.clock.now() ? std::optional(release()) : std::nullopt;
}

void BackfillFeed::read_page(Stages& stages, size_t most) {
    constexpr size_t rows_per_page = 4000;
    constexpr int pages_per_second = 10;
    const int32_t pace = job_.value().rows_per_second;
    size_t rows = std::min(most, rows_per_page);
    if (pace > 0) {
        rows = std::clamp<size_t>(pace / pages_per_second, 1, rows);
    }
    assemble::Page page = stages.read_page(*job_, rows);
    if (pace > 0) {
        next_page_at_ = ports_.clock.now() + Duration(1s) * static_cast<int64_t>(page.rows_read) / pace;
    }
    held_ = {.page = std::move(page), .until = stages.loads_trees() ? 0 : ports_.store.wal_end()};
}

void BackfillFeed::note_changes(const Work& live) {
    if (!held_ || !job_) {
        return;
    }
    auto& changed = held_->changed;
    if (changed.empty()) {
        for (const Event& event : held_->page.chunk->events()) {
            changed.emplace(packed_key(*event.shape, event.new_row), false);
        }
    }
    for (const Event* event : live.events) {
        if (event->shape->entity_id != job_->entity_id) {
            continue;
        }
        held_->truncated = held_->truncated || event->current_row().empty();
        for (const Row row : {event->old_row, event->new_row}) {
            const auto found = row.empty() ? changed.end() : changed.find(packed_key(*event->shape, row));
            if (found != changed.end()) {
                found->second = true;
            }
        }
    }
}

Work BackfillFeed::release() {
    const HeldPage held = std::exchange(held_, std::nullopt).value();
    const assemble::Page& page = held.page;
    store::BackfillJob& job = job_.value();
    job.last_key = page.rows_read == 0 ? job.last_key : page.last_key;
    const auto rows = static_cast<int64_t>(page.rows_read);
    // Each later page gets the whole of max_retry_timeout, or one outage would make dead letters of a whole
    // table.
    Work work{.part = BackfillPart{job.id, job.last_key, rows, page.finished,
                                   std::exchange(job.rows_done, job.rows_done + rows)},
              .ready_at = std::exchange(ready_at_, never)};
    work.hold(page.chunk);
    for (const Event& event : page.chunk->events()) {
        if (!held.truncated &&
            (held.changed.empty() || !held.changed.at(packed_key(*event.shape, event.new_row)))) {
            work.events.push_back(&event);
        }
    }
    if (page.finished) {
        last_job_id_ = job.id;
        job_.reset();
        must_look_ = true;
    }
    return work;
}

void BackfillFeed::record(const Part& part) {
    ports_.store.advance_backfill(std::get<BackfillPart>(part));
}

}  // namespace mdm::worker
