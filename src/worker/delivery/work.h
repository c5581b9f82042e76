// What a feed hands to its pipeline: some events, and which part of the feed they are.
#pragma once

#include <optional>
#include <unordered_map>
#include <variant>

#include "core/chunk.h"
#include "core/unit.h"
#include "store/jobs.h"

namespace mdm::worker {

// Tokens and cursors store these by number.
enum class FeedKind : uint8_t { live, deferred, backfill, redrive };
inline constexpr size_t feed_count = 4;

struct LivePart {
    Position to;  // the last event that it covers
};

struct DeferredPart {
    int64_t id = 0;
    std::string fan_out;  // where the assembler goes on, or empty for a republish. The events are its causes
    std::vector<Unit> roots;  // of a republish
};

using BackfillPart = store::BackfillPage;

struct RedrivePart {
    struct Origin {
        std::optional<int64_t> dead_letter_id;  // on a dead letter's first event
        int32_t attempts = 0;
    };
    std::vector<int64_t> ids;  // of the dead letters to remove
    std::vector<Unit> roots;   // those that were roots, and so need not be found again
    std::unordered_map<const Event*, Origin> origins;
};

// In the order of FeedKind. Recording a part as done again changes nothing, even after later parts, so it is
// safe to record whichever one a transactional sink says that it committed last.
using Part = std::variant<LivePart, DeferredPart, BackfillPart, RedrivePart>;

inline FeedKind feed_of(const Part& part) {
    return static_cast<FeedKind>(part.index());
}

// Names a part, for a transactional sink to store with its messages.
std::string token_of(const Part& part, int32_t epoch);
// A token of another epoch is from before a replay, and gives nothing.
std::optional<Part> part_of(std::string_view token, int32_t epoch);

struct Work {
    Part part;
    std::vector<const Event*> events;
    // From when all of it could have been sent. Before that, no failure can have held it up.
    Tick ready_at = never;
    std::vector<ChunkPtr> chunks;  // what the events point into
    size_t memory = 0;

    void hold(ChunkPtr chunk);
};

}  // namespace mdm::worker
