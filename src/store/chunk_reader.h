// Reads a handler's stored events in stream order, with a new snapshot and no permission checks.
#pragma once

#include <optional>
#include <vector>

#include "core/chunk.h"

namespace mdm::store {

// Whole chunks that end after `after`, until they take up `memory` bytes. The first may hold earlier events.
std::vector<std::shared_ptr<Chunk>> read_chunks(int32_t handler_id, Position after, size_t memory);

struct Reading {
    std::vector<std::shared_ptr<Chunk>> chunks;
    Position last;           // the next reading starts after this
    size_t passed = 0;       // chunks with nothing for the publisher
    bool exhausted = false;  // nothing more was stored
};
// The same, but it opens only the chunks that hold events for the publisher.
Reading read_for_publisher(int32_t handler_id, int32_t publisher_id, Position after, size_t memory);

struct Pending {
    int64_t events = 0;
    Instant oldest;  // when this server committed it, where there are any
};
// What waits for a publisher whose cursor is at `after`.
Pending pending_events(int32_t handler_id, int32_t publisher_id, Position after);
std::optional<Position> first_pending(int32_t handler_id, int32_t publisher_id, Position after);

// When this server committed the handler's oldest event that is still on disk, expired or not.
std::optional<Instant> oldest_stored(int32_t handler_id);

// Bytes on disk.
int64_t store_size();

}  // namespace mdm::store
