#include "store/jobs.h"

#include "pg/inheritance.h"
#include "pg/sql.h"
#include "pg/wal.h"
#include "store/dead_letters.h"

namespace mdm::store {

void add_deferred(int32_t publisher_id, std::string_view state, std::span<const Event* const> causes) {
    uint64_t lsn = causes.empty() ? 0 : UINT64_MAX;
    for (const Event* cause : causes) {
        lsn = std::min(lsn, cause->transaction->lsn);
    }
    const Buffer stored = pack_events(causes);
    pg::query("INSERT INTO mdm_events.deferred (publisher_id, lsn, state, causes) VALUES ($1, $2, $3, $4)",
              {publisher_id, pg::Lsn{lsn}, pg::Bytes{state}, pg::Bytes{stored.view()}});
}

void add_republished(int32_t publisher_id, int32_t root_id, std::span<const std::string> keys) {
    Buffer state;
    for (const std::string& key : keys) {
        append_counted(state, key);
    }
    const Buffer no_causes = pack_events({});
    // This position lies before our commit, so a flush that starts after that waits for the part.
    pg::query(R"(
        INSERT INTO mdm_events.deferred (publisher_id, lsn, state, causes, root_entity_id)
        VALUES ($1, $2, $3, $4, $5))",
              {publisher_id, pg::Lsn{pg::wal_end()}, pg::Bytes{state.view()}, pg::Bytes{no_causes.view()},
               root_id});
}

std::optional<DeferredPart> next_deferred(int32_t publisher_id, const std::vector<int64_t>& under_way) {
    const pg::Result result = pg::query(
        R"(
        SELECT id, state, causes, queued_at, root_entity_id FROM mdm_events.deferred
        WHERE publisher_id = $1 AND id <> ALL ($2) ORDER BY id LIMIT 1)",
        {publisher_id, under_way});
    if (result.rows.empty()) {
        return std::nullopt;
    }
    const pg::ResultRow& row = result.rows.front();
    DeferredPart part{row.integer(0), row.text(1), Chunk::open(row.text(2)), row.time(3),
                      static_cast<int32_t>(row.integer(4))};
    if (part.root_id != 0) {
        const std::string keys = std::exchange(part.state, {});
        for (ByteReader in(keys); !in.done();) {
            part.root_keys.emplace_back(in.counted());
        }
    }
    return part;
}

void remove_deferred(int32_t publisher_id, int64_t id) {
    pg::query("DELETE FROM mdm_events.deferred WHERE publisher_id = $1 AND id = $2", {publisher_id, id});
}

void add_backfill(int32_t publisher_id, int32_t entity_id, uint32_t relid,
                  const std::optional<std::string>& filter, std::optional<int32_t> rows_per_second) {
    // A table that was never analysed is taken to have 100 rows a page.
    pg::query(pg::with_tables_below("$3") +
                  R"(
        INSERT INTO mdm_events.backfill_job (publisher_id, entity_id, filter, rows_per_second, rows_estimated)
        SELECT $1, $2, $4, $5, coalesce(sum(
            CASE WHEN reltuples > 0 THEN reltuples::bigint
                 ELSE coalesce(nullif(pg_stat_get_live_tuples(oid), 0),
                               pg_relation_size(oid) / current_setting('block_size')::bigint * 100) END), 0)
        FROM class_below WHERE relkind = 'r')",
              {publisher_id, entity_id, relid, filter, rows_per_second});
}

std::optional<BackfillJob> next_backfill(int32_t publisher_id, int64_t after_id) {
    const pg::Result result = pg::query(
        R"(
        SELECT id, entity_id, filter, rows_per_second, lsn, last_key, requested_at, rows_done
        FROM mdm_events.backfill_job
        WHERE publisher_id = $1 AND id > $2 AND finished_at IS NULL ORDER BY id LIMIT 1)",
        {publisher_id, after_id});
    if (result.rows.empty()) {
        return std::nullopt;
    }
    const pg::ResultRow& row = result.rows.front();
    return BackfillJob{row.integer(0), static_cast<int32_t>(row.integer(1)),
                       row.text(2),    static_cast<int32_t>(row.integer(3)),
                       row.lsn(4),     row.text(5),
                       row.time(6),    row.integer(7)};
}

bool has_begun_a_backfill(int32_t publisher_id) {
    return pg::query("SELECT FROM mdm_events.backfill_job WHERE publisher_id = $1 AND started_at IS NOT NULL",
                     {publisher_id})
               .processed > 0;
}

void advance_backfill(int32_t publisher_id, const BackfillPage& page) {
    pg::query(
        R"(
        UPDATE mdm_events.backfill_job
        SET last_key = $3, rows_done = coalesce($6, rows_done) + $4, started_at = coalesce(started_at, now()),
            finished_at = CASE WHEN $5 THEN clock_timestamp() END
        WHERE publisher_id = $1 AND id = $2 AND finished_at IS NULL
          AND coalesce(rows_done <= $6, last_key <> $3 OR $5))",
        {publisher_id, page.job_id, pg::Bytes{page.last_key}, page.rows, page.finished, page.rows_before});
    if (!page.finished) {
        return;
    }
    // Only a backfill of every row that was asked for after the publisher turned stale puts that right.
    pg::query(R"(
        DELETE FROM mdm_events.stale s USING mdm_events.backfill_job j
        WHERE s.publisher_id = $1 AND j.id = $2 AND j.filter IS NULL AND j.requested_at >= s.since
          AND NOT EXISTS (SELECT FROM mdm_events.backfill_job
                          WHERE publisher_id = $1 AND filter IS NULL AND finished_at IS NULL))",
              {publisher_id, page.job_id});
    pg::query(R"(
        DELETE FROM mdm_events.backfill_job
        WHERE id IN (SELECT id FROM (SELECT id, finished_at, row_number() OVER (ORDER BY id DESC) AS age_rank
                                     FROM mdm_events.backfill_job
                                     WHERE publisher_id = $1 AND finished_at IS NOT NULL) finished
                     WHERE age_rank > 1000 OR finished_at < now() - interval '7 days'))",
              {publisher_id});
}

void mark_stale(int32_t publisher_id, std::string_view reason) {
    pg::query(R"(
        WITH renewed AS (
            UPDATE mdm_events.stale SET reason = $2, since = DEFAULT
            WHERE publisher_id = $1 AND since = (SELECT since FROM mdm_events.stale WHERE publisher_id = $1
                                                 LIMIT 1 FOR UPDATE SKIP LOCKED)
            RETURNING 1)
        INSERT INTO mdm_events.stale (publisher_id, reason) SELECT $1, $2 WHERE NOT EXISTS (TABLE renewed)
        ON CONFLICT DO NOTHING)",
              {publisher_id, reason});
}

std::string unfinished_work(int32_t publisher_id, uint64_t lsn, bool backfills) {
    const pg::Result result = pg::query(R"(
        SELECT CASE
            WHEN EXISTS (SELECT FROM mdm_events.deferred WHERE publisher_id = $1 AND lsn < $2)
                THEN 'a fan-out or a republish'
            WHEN EXISTS (SELECT FROM mdm_events.dead_letter WHERE publisher_id = $1 AND redrive) THEN 'a redrive'
            WHEN $3 AND EXISTS (SELECT FROM mdm_events.backfill_job
                                WHERE publisher_id = $1 AND finished_at IS NULL AND lsn <= $2) THEN 'a backfill'
        END)",
                                        {publisher_id, pg::Lsn{lsn}, backfills});
    return result.rows.at(0).text(0);
}

}  // namespace mdm::store
