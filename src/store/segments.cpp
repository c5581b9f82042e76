#include "store/segments.h"

#include "pg/extension.h"
#include "pg/list.h"
#include "pg/sql.h"
#include "pg/transaction.h"

extern "C" {
#include <access/genam.h>
#include <access/htup_details.h>
#include <access/stratnum.h>
#include <utils/fmgroids.h>
#include <utils/fmgrprotos.h>
#include <utils/pg_lsn.h>
#include <utils/rel.h>
#include <utils/snapmgr.h>
#include <utils/timestamp.h>
}

namespace mdm::store {

namespace {

// From an array that has an element for each of the chunk's publishers.
template <typename Integer>
Integer element_for(const pg::Tuple& row, const char* column, int32_t publisher_id) {
    const std::span<const int32_t> ids = pg::integers_of<int32_t>(row.datum("publisher_ids"));
    const auto found = std::ranges::find(ids, publisher_id);
    return found == ids.end() ? 0 : pg::integers_of<Integer>(row.datum(column))[found - ids.begin()];
}

}  // namespace

Oid Segment::table() const {
    return pg::own_relation(name().c_str());
}

int64_t Segment::size() const {
    const Oid relid = table();
    return DatumGetInt64(
        pg::call([&] { return DirectFunctionCall1(pg_total_relation_size, ObjectIdGetDatum(relid)); }));
}

std::vector<Segment> list_segments() {
    std::vector<Segment> segments;
    pg::scan_table(pg::own_relation("segment"), nullptr, [&](const pg::Tuple& row) {
        segments.push_back({row.integer("number"), DatumGetLSN(row.datum("first_lsn")),
                            pg::instant_of(DatumGetTimestampTz(row.datum("opened_at")))});
    });
    std::ranges::sort(segments, {}, &Segment::first_lsn);
    return segments;
}

bool scan_segment(const Segment& segment, int32_t handler_id, Position after,
                  const std::function<bool(const pg::Tuple&)>& visit) {
    // The lock comes first. To a snapshot from before it, a table that pg_repack has swapped lacks rows.
    const pg::Table table(segment.table(), AccessShareLock);
    const pg::LatestSnapshot latest;
    bool more = true;
    // The rest of the transaction at `after`, then the later ones. One scan would start at the transaction's
    // first chunk each time.
    for (const bool same_transaction : {true, false}) {
        std::array<ScanKeyData, 3> keys{};
        pg::call([&] {
            ScanKeyInit(keys.data(), 1, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(handler_id));
            ScanKeyInit(&keys[1], 2, same_transaction ? BTEqualStrategyNumber : BTGreaterStrategyNumber,
                        same_transaction ? F_PG_LSN_EQ : F_PG_LSN_GT, LSNGetDatum(after.lsn));
            ScanKeyInit(&keys[2], 3, BTGreaterStrategyNumber, F_INT8GT, UInt64GetDatum(after.ordinal));
        });
        if (more) {
            pg::scan_index(RelationGetRelid(table.get()), table.primary_key(), GetActiveSnapshot(),
                           {keys.data(), same_transaction ? 3U : 2U},
                           [&](const pg::Tuple& row) { return more = visit(row); });
        }
    }
    return more;
}

void scan_segment_backwards(const Segment& segment, int32_t handler_id, uint64_t lsn,
                            const std::function<bool(const pg::Tuple&)>& visit) {
    const pg::Table table(segment.table(), AccessShareLock);
    const pg::LatestSnapshot latest;
    std::array<ScanKeyData, 2> keys{};
    pg::call([&] {
        ScanKeyInit(keys.data(), 1, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(handler_id));
        ScanKeyInit(&keys[1], 2, BTLessStrategyNumber, F_PG_LSN_LT, LSNGetDatum(lsn));
    });
    pg::scan_index(RelationGetRelid(table.get()), table.primary_key(), GetActiveSnapshot(), keys, visit,
                   BackwardScanDirection);
}

Position last_position(const pg::Tuple& row) {
    return {DatumGetLSN(row.datum("last_lsn")), DatumGetUInt64(row.datum("last_ordinal"))};
}

int32_t events_for(const pg::Tuple& row, int32_t publisher_id) {
    return element_for<int32_t>(row, "publisher_events", publisher_id);
}

std::optional<RunningTotal> running_total(const pg::Tuple& row, int32_t publisher_id) {
    // status reads chunks before the update from 1.0 too, whose tables lack the columns.
    if (HeapTupleHeaderGetNatts(row.get()->t_data) < chunk_columns || !row.find("totals_from")) {
        return std::nullopt;
    }
    return RunningTotal{DatumGetLSN(row.datum("totals_from")),
                        element_for<int64_t>(row, "publisher_totals", publisher_id)};
}

}  // namespace mdm::store
