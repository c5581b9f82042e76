#include "store/stream.h"

#include "pg/sql.h"
#include "store/cursor.h"
#include "store/segments.h"

namespace mdm::store {

std::optional<Stream> find_stream() {
    // Until ALTER EXTENSION UPDATE, the table may have no column for the server.
    const pg::Result result =
        pg::query("SELECT id, lsn, gap, to_json(s) ->> 'server' FROM mdm_events.stream s");
    if (result.rows.empty()) {
        return std::nullopt;
    }
    const pg::ResultRow& row = result.rows.front();
    return Stream{static_cast<uint64_t>(row.integer(0)),
                  row.null(1) ? std::nullopt : std::optional(row.lsn(1)), row.text(2),
                  pg::ServerIdentity::parse(row.text(3))};
}

void begin_stream(std::optional<uint64_t> lsn) {
    int64_t id = 0;
    if (!pg_strong_random(&id, sizeof(id))) {
        throw Error(sqlstate::internal_error, "could not generate a stream id");
    }
    pg::query("DELETE FROM mdm_events.stream");
    pg::query("INSERT INTO mdm_events.stream (id, lsn) VALUES ($1, nullif($2, '0/0'))",
              {id, pg::Lsn{lsn.value_or(0)}});
    record_server();
}

void record_server() {
    pg::query("UPDATE mdm_events.stream SET server = $1", {pg::ServerIdentity::current().text()});
}

void break_stream(const std::string& reason) {
    pg::query("UPDATE mdm_events.stream SET gap = $1", {reason});
    put_cursors_in_gap(reason);
}

void remove_stream() {
    for (const Segment& segment : list_segments()) {
        pg::execute(concat("TRUNCATE mdm_events.", segment.name()));
    }
    pg::execute("TRUNCATE mdm_events.member_state");
    pg::query("DELETE FROM mdm_events.segment");
    pg::query("DELETE FROM mdm_events.stream");
}

}  // namespace mdm::store
