#include "store/appender.h"

#include "pg/extension.h"
#include "pg/list.h"
#include "pg/sql.h"
#include "pg/table_writer.h"
#include "pg/text.h"

extern "C" {
#include <access/heapam.h>
#include <access/tableam.h>
#include <catalog/pg_type.h>
#include <executor/tuptable.h>
#include <storage/bufmgr.h>
#include <utils/pg_lsn.h>
#include <utils/snapmgr.h>
}

namespace mdm::store {

namespace {

// Large enough to compress well, and small enough to stay in the processor's cache.
constexpr size_t chunk_size = 256 * 1024;
constexpr size_t max_open_bytes = 4 << 20;
constexpr size_t max_kept_writers = 32;

}  // namespace

// What seal() wrote, as the columns of a chunk table. It is added to the running totals.
std::array<Datum, chunk_columns> Appender::row_of(std::string_view record) {
    ByteReader in(record);
    std::array<Datum, chunk_columns> row{};
    for (size_t column = 0; column < 5; ++column) {
        row[column] = in.varint();
    }
    Totals& so_far = totals_.try_emplace(DatumGetInt32(row[0]), Totals{DatumGetLSN(row[1])}).first->second;
    std::vector<Datum> ids(in.varint());
    std::vector<Datum> counts(ids.size());
    std::vector<Datum> totals(ids.size());
    for (size_t i = 0; i < ids.size(); ++i) {
        ids[i] = in.varint();
        counts[i] = in.varint();
        totals[i] = so_far.by_publisher[DatumGetInt32(ids[i])] += counts[i];
    }
    row[5] = pg::integer_array(ids, INT4OID);
    row[6] = pg::integer_array(counts, INT4OID);
    row[7] = pg::bytea_datum(in.rest());
    row[8] = LSNGetDatum(so_far.from_lsn);
    row[9] = pg::integer_array(totals, INT8OID);
    return row;
}

void Appender::add(int32_t handler_id, const PackedEvent& event) {
    OpenChunk& chunk = open_[handler_id];
    const size_t before = chunk.writer.size();
    chunk.writer.add(event);
    chunk.last_commit_time = event.transaction->local_time();
    for (const Recipient& recipient : *event.audience) {
        auto& counts = chunk.events_by_publisher;
        const auto found =
            std::ranges::find(counts, recipient.publisher_id, &std::pair<int32_t, int32_t>::first);
        ++(found == counts.end() ? counts.emplace_back(recipient.publisher_id, 0) : *found).second;
    }
    ++events_;
    bytes_ += chunk.writer.size() - before;
    open_bytes_ += chunk.writer.size() - before;
    if (chunk.writer.size() >= chunk_size) {
        seal(handler_id, chunk);
    } else if (open_bytes_ >= max_open_bytes) {
        seal_all();
    }
}

void Appender::seal(int32_t handler_id, OpenChunk& chunk) {
    open_bytes_ -= chunk.writer.size();
    record_.clear();
    append_varint(record_, handler_id);
    append_varint(record_, chunk.writer.last().lsn);
    append_varint(record_, chunk.writer.last().ordinal);
    append_varint(record_, pg::timestamptz_of(chunk.writer.first_commit_time()));
    append_varint(record_, pg::timestamptz_of(chunk.last_commit_time));
    append_varint(record_, chunk.events_by_publisher.size());
    for (const auto& [publisher_id, count] : chunk.events_by_publisher) {
        append_varint(record_, publisher_id);
        append_varint(record_, count);
    }
    chunk.events_by_publisher.clear();
    chunk.writer.compress(record_);
    spool_.add(record_.view());
    if (record_.size() > max_open_bytes) {
        record_ = Buffer();
    }
}

void Appender::seal_all() {
    for (auto& [handler_id, chunk] : open_) {
        if (chunk.writer.count() > 0) {
            seal(handler_id, chunk);
        }
    }
    if (open_.size() > max_kept_writers) {
        open_.clear();
    }
}

void Appender::use(const Segment& segment) {
    // A ring with one segment in use empties that table, and opens it again.
    if (std::exchange(segment_opened_at_, segment.opened_at) != segment.opened_at) {
        totals_.clear();
    }
    table_ = segment.table();
    stream_table_ = pg::own_relation("stream");
}

void Appender::lock(std::vector<Oid> other_tables) const {
    other_tables.insert(other_tables.end(), {table_, stream_table_});
    pg::lock_for_writing(other_tables);
}

Appender::Written Appender::write(uint64_t lsn) {
    lock();
    Written written;
    seal_all();
    if (events_ > 0) {
        pg::TableWriter segment(table_);
        spool_.drain([&](std::string_view record) {
            pg::check_for_interrupts();
            scratch_.reset();
            const pg::InMemory in_scratch(scratch_.get());
            const auto row = row_of(record);
            segment.insert_unseen_by_decoding(segment.form(row));
            written.bytes += record.size();
            if (std::ranges::find(written.handler_ids, DatumGetInt32(row[0])) == written.handler_ids.end()) {
                written.handler_ids.push_back(DatumGetInt32(row[0]));
            }
        });
        segment.finish();
    }
    write_position(lsn);
    events_ = 0;
    bytes_ = 0;
    return written;
}

void Appender::write_position(uint64_t lsn) {
    // We decode our own updates of this table, which leaves an entry from the past in the cache.
    pg::call([&] { RelationCacheInvalidateEntry(stream_table_); });
    pg::TableWriter stream(stream_table_);
    HeapTuple row = nullptr;
    // Going straight to the row keeps this quick while someone's old snapshot preserves its past versions.
    // A rewrite of the table leaves another row in that place, or none. Only the present one is visible.
    pg::call([&] {
        HeapTupleData found{.t_self = stream_row_};
        ::Buffer page = InvalidBuffer;
        if (ItemPointerIsValid(&stream_row_) &&
            ItemPointerGetBlockNumber(&stream_row_) < RelationGetNumberOfBlocks(stream.table()) &&
            heap_fetch(stream.table(), SnapshotSelf, &found, &page, false)) {
            row = heap_copytuple(&found);
            heap_page_prune_opt(stream.table(), page);
            ReleaseBuffer(page);
        }
    });
    if (row == nullptr) {
        pg::scan_table(stream_table_, nullptr, [&](const pg::Tuple& found) {
            row = pg::call([&] { return heap_copytuple(found.get()); });
        });
    }
    if (row == nullptr) {
        throw Error(sqlstate::not_in_prerequisite_state,
                    "the stream was removed while it was being captured");
    }
    HeapTuple updated = pg::call([&] {
        int column = 2;
        Datum value = LSNGetDatum(lsn);
        bool null = false;
        return heap_modify_tuple_by_cols(row, RelationGetDescr(stream.table()), 1, &column, &value, &null);
    });
    stream.update(row->t_self, updated);
    stream.finish();
    stream_row_ = updated->t_self;
}

}  // namespace mdm::store
