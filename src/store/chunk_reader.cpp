#include "store/chunk_reader.h"

#include "pg/extension.h"
#include "pg/sql.h"
#include "pg/text.h"
#include "pg/transaction.h"
#include "store/segments.h"

extern "C" {
#include <utils/timestamp.h>
}

namespace mdm::store {

namespace {

using VisitChunk = std::function<bool(const pg::Tuple&)>;

// Visits the segments that can hold chunks which end after `after`, until `visit` returns false.
void for_each_segment(Position after, const std::function<bool(const Segment&)>& visit) {
    // TRUNCATE ignores snapshots. Retention locks the ring's parent, so the list that we read now stays true.
    const pg::Table ring(pg::own_relation("chunk"), AccessShareLock);
    const std::vector<Segment> segments = list_segments();
    for (size_t i = 0; i < segments.size(); ++i) {
        const bool passed = i + 1 < segments.size() && segments[i + 1].first_lsn <= after.lsn;
        if (!passed && !visit(segments[i])) {
            return;
        }
    }
}

// What one visit allocates is freed before the next.
VisitChunk in_scratch(VisitChunk visit) {
    return [scratch = std::make_shared<pg::Memory>(), visit = std::move(visit)](const pg::Tuple& row) {
        pg::check_for_interrupts();
        scratch->reset();
        const pg::InMemory in_memory(scratch->get());
        return visit(row);
    };
}

void scan_chunks(int32_t handler_id, Position after, VisitChunk visit) {
    visit = in_scratch(std::move(visit));
    for_each_segment(after,
                     [&](const Segment& segment) { return scan_segment(segment, handler_id, after, visit); });
}

// The publisher's events in the segment's chunks after the one that ends at `first`, whose running total is
// `first_total`. Each capture worker starts its totals anew, so this goes back from one such run to the one
// before.
int64_t events_behind(const Segment& segment, int32_t handler_id, int32_t publisher_id, Position first,
                      const std::optional<RunningTotal>& first_total) {
    int64_t events = 0;
    for (std::optional<uint64_t> end = UINT64_MAX; end;) {
        const auto count = [&](const pg::Tuple& row) {
            if (last_position(row) <= first) {
                return false;
            }
            const int32_t own = events_for(row, publisher_id);
            const std::optional<RunningTotal> total =
                own > 0 ? running_total(row, publisher_id) : std::nullopt;
            if (!total) {
                events += own;
            } else if (first_total && first_total->from_lsn == total->from_lsn) {
                events += total->events - first_total->events;
            } else {
                events += total->events;
                end = total->from_lsn;
            }
            return !total;
        };
        scan_segment_backwards(segment, handler_id, *std::exchange(end, std::nullopt), in_scratch(count));
    }
    return events;
}

std::shared_ptr<Chunk> open_chunk(const pg::Tuple& row) {
    return Chunk::open(pg::bytes_of(row.datum("events")));
}

// Calls `visit` with each of the chunk's events that waits for the publisher.
template <typename Visit>
void visit_pending(const pg::Tuple& row, int32_t publisher_id, Position after, Visit visit) {
    if (events_for(row, publisher_id) == 0) {
        return;
    }
    const ChunkPtr chunk = open_chunk(row);
    for (const Event& event : chunk->events()) {
        if (event.position() > after && event.recipient(publisher_id) != nullptr) {
            visit(event);
        }
    }
}

}  // namespace

std::vector<std::shared_ptr<Chunk>> read_chunks(int32_t handler_id, Position after, size_t memory) {
    std::vector<std::shared_ptr<Chunk>> chunks;
    size_t used = 0;
    scan_chunks(handler_id, after, [&](const pg::Tuple& row) {
        used += chunks.emplace_back(open_chunk(row))->memory();
        return used < memory;
    });
    return chunks;
}

Reading read_for_publisher(int32_t handler_id, int32_t publisher_id, Position after, size_t memory) {
    constexpr size_t cost_of_passing = 64;  // so that a long run of others' chunks is read in steps too
    Reading reading{.last = after, .exhausted = true};
    size_t used = 0;
    scan_chunks(handler_id, after, [&](const pg::Tuple& row) {
        if (used >= memory) {
            return reading.exhausted = false;
        }
        const bool wanted = events_for(row, publisher_id) > 0;
        used += wanted ? reading.chunks.emplace_back(open_chunk(row))->memory() : cost_of_passing;
        reading.last = last_position(row);
        reading.passed += wanted ? 0 : 1;
        return true;
    });
    return reading;
}

Pending pending_events(int32_t handler_id, int32_t publisher_id, Position after) {
    Pending pending;
    for_each_segment(after, [&](const Segment& segment) {
        std::optional<Position> first;
        std::optional<RunningTotal> first_total;
        const auto count_first = [&](const pg::Tuple& row) {
            const int64_t before = pending.events;
            if (before > 0) {
                pending.events += events_for(row, publisher_id);
            } else {
                visit_pending(row, publisher_id, after, [&](const Event& event) {
                    pending.oldest = pending.events++ == 0 ? event.transaction->local_time() : pending.oldest;
                });
            }
            if (pending.events > before) {
                first = last_position(row);
                first_total = running_total(row, publisher_id);
            }
            return !first;
        };
        scan_segment(segment, handler_id, after, in_scratch(count_first));
        pending.events += first ? events_behind(segment, handler_id, publisher_id, *first, first_total) : 0;
        return true;
    });
    return pending;
}

std::optional<Position> first_pending(int32_t handler_id, int32_t publisher_id, Position after) {
    std::optional<Position> first;
    scan_chunks(handler_id, after, [&](const pg::Tuple& row) {
        visit_pending(row, publisher_id, after,
                      [&](const Event& event) { first = first.value_or(event.position()); });
        return !first;
    });
    return first;
}

std::optional<Instant> oldest_stored(int32_t handler_id) {
    std::optional<Instant> oldest;
    scan_chunks(handler_id, {}, [&](const pg::Tuple& row) {
        oldest = pg::instant_of(DatumGetTimestampTz(row.datum("first_commit_time")));
        return false;
    });
    return oldest;
}

int64_t store_size() {
    int64_t size = 0;
    const pg::Table ring(pg::own_relation("chunk"), AccessShareLock);
    for (const Segment& segment : list_segments()) {
        size += segment.size();
    }
    return size;
}

}  // namespace mdm::store
