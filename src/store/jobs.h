// Work that a publisher has besides its live events: deferred parts, and backfills.
#pragma once

#include <optional>
#include <string>

#include "core/chunk.h"

namespace mdm::store {

// Part of a fan-out, or some roots to republish.
struct DeferredPart {
    int64_t id = 0;
    std::string state;
    std::shared_ptr<Chunk> causes;
    Instant queued_at;
    int32_t root_id = 0;  // the entity of the roots to republish; 0 for a fan-out
    std::vector<std::string> root_keys;
};

void add_deferred(int32_t publisher_id, std::string_view state, std::span<const Event* const> causes);
void add_republished(int32_t publisher_id, int32_t root_id, std::span<const std::string> keys);
// Ids do not commit in order, since calls of backfill and republish add parts too.
std::optional<DeferredPart> next_deferred(int32_t publisher_id, const std::vector<int64_t>& under_way);
void remove_deferred(int32_t publisher_id, int64_t id);

struct BackfillJob {
    int64_t id = 0;
    int32_t entity_id = 0;
    std::string filter;
    int32_t rows_per_second = 0;  // 0 for no limit
    uint64_t lsn = 0;
    std::string last_key;
    Instant requested_at;
    int64_t rows_done = 0;
};

struct BackfillPage {
    int64_t job_id = 0;
    std::string last_key;
    int64_t rows = 0;
    bool finished = false;
    std::optional<int64_t> rows_before;  // those of the job's earlier pages. A token of release 1.0 lacks it
};

void add_backfill(int32_t publisher_id, int32_t entity_id, uint32_t relid,
                  const std::optional<std::string>& filter, std::optional<int32_t> rows_per_second);
// The first unfinished one after this id.
std::optional<BackfillJob> next_backfill(int32_t publisher_id, int64_t after_id);
bool has_begun_a_backfill(int32_t publisher_id);
// Records a page, unless the job is past it. The last page also removes old finished jobs.
void advance_backfill(int32_t publisher_id, const BackfillPage& page);

// Records that consumers may have missed changes, which diagnose() reports until a backfill has run.
void mark_stale(int32_t publisher_id, std::string_view reason);

// What a publisher still has to do of these, for changes that committed before `lsn`; empty for nothing.
std::string unfinished_work(int32_t publisher_id, uint64_t lsn, bool backfills);

}  // namespace mdm::store
