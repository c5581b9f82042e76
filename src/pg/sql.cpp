#include "pg/sql.h"

#include <charconv>

#include "core/text.h"
#include "pg/extension.h"
#include "pg/list.h"
#include "pg/text.h"
#include "pg/transaction.h"

extern "C" {
#include <access/xact.h>
#include <catalog/pg_type.h>
#include <commands/trigger.h>
#include <executor/spi.h>
#include <utils/array.h>
#include <utils/pg_lsn.h>
#include <utils/snapmgr.h>
#include <utils/timestamp.h>
}

namespace mdm::pg {

namespace {

constexpr int64_t epoch_difference = int64_t{POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE} * USECS_PER_DAY;

// Far enough for "never", and near enough that sums of these do not overflow.
constexpr int64_t max_microseconds = INT64_MAX / 8;

Datum interval_datum(Duration duration) {
    auto* interval = static_cast<Interval*>(call([] { return palloc0(sizeof(Interval)); }));
    interval->time = duration.count();
    return IntervalPGetDatum(interval);
}

Datum bigint_array_datum(const std::vector<int64_t>& numbers) {
    std::vector<Datum> elements(numbers.begin(), numbers.end());
    return integer_array(elements, INT8OID);
}

std::optional<std::string> read_cell(HeapTuple tuple, TupleDesc description, int column) {
    bool null = false;
    const Datum value = call([&] { return SPI_getbinval(tuple, description, column, &null); });
    if (null) {
        return std::nullopt;
    }
    switch (SPI_gettypeid(description, column)) {
        case BYTEAOID:
            return std::string(bytes_of(value));
        case REGCLASSOID:
        case REGROLEOID:
            return concat(DatumGetObjectId(value));
        case PG_LSNOID:
            return concat(static_cast<int64_t>(DatumGetLSN(value)));
        case TIMESTAMPTZOID:
            return concat(instant_of(DatumGetTimestampTz(value)).time_since_epoch().count());
        case INTERVALOID:
            return concat(duration_of(value).count());
        default:
            return to_utf8(call([&] { return SPI_getvalue(tuple, description, column); }));
    }
}

Result read_result() {
    Result result{.processed = SPI_processed};
    const SPITupleTable* table = SPI_tuptable;
    for (uint64_t row = 0; table != nullptr && row < table->numvals; ++row) {
        std::vector<std::optional<std::string>> cells;
        for (int column = 1; column <= table->tupdesc->natts; ++column) {
            cells.push_back(read_cell(table->vals[row], table->tupdesc, column));
        }
        result.rows.emplace_back(std::move(cells));
    }
    return result;
}

// Replica mode turns off the cascades of our foreign keys. The variable is set directly, because a change of
// the setting would discard all of the session's plans for the sake of rules, and our tables have none.
class OriginMode {
  public:
    OriginMode() : previous_(std::exchange(SessionReplicationRole, SESSION_REPLICATION_ROLE_ORIGIN)) {}
    OriginMode(const OriginMode&) = delete;
    OriginMode& operator=(const OriginMode&) = delete;
    ~OriginMode() { SessionReplicationRole = previous_; }

  private:
    int previous_;
};

Result run(std::string_view sql, const std::vector<Param>& params, KeptPlans* plans, bool own,
           Snapshot snapshot) {
    std::vector<Oid> types;
    std::vector<Datum> values;
    std::string nulls;
    for (const Param& param : params) {
        types.push_back(param.type);
        values.push_back(param.value);
        nulls.push_back(param.null ? 'n' : ' ');
    }
    call([] { SPI_connect(); });
    SPIPlanPtr plan = plans != nullptr ? plans->find(sql, std::move(types)) : prepare(sql, std::move(types));
    const int outcome = call([&] {
        // Like the system catalogs, our tables are read as they are now, whatever the isolation level.
        if (own && snapshot == nullptr && IsolationUsesXactSnapshot()) {
            snapshot = GetLatestSnapshot();
        }
        const int status = SPI_execute_snapshot(plan, values.data(), nulls.c_str(), snapshot, InvalidSnapshot,
                                                false, true, 0);
        if (status < 0) {
            elog(ERROR, "SPI_execute_snapshot failed: %s", SPI_result_code_string(status));
        }
        return status;
    });
    Result result = read_result();
    call([] { SPI_finish(); });
    // A statement that a rule has done away with depends on no table, so dropping the rule would not renew
    // it.
    if (outcome == SPI_OK_REWRITTEN && plans != nullptr && !own) {
        plans->clear();
    }
    return result;
}

}  // namespace

Param::Param(bool flag) : Param(BOOLOID, BoolGetDatum(flag)) {}
Param::Param(int32_t number) : Param(INT4OID, Int32GetDatum(number)) {}
Param::Param(int64_t number) : Param(INT8OID, Int64GetDatum(number)) {}
Param::Param(Oid oid) : Param(OIDOID, ObjectIdGetDatum(oid)) {}
Param::Param(std::string_view text) : Param(TEXTOID, text_datum(text)) {}
Param::Param(const std::vector<std::string>& texts) : Param(TEXTARRAYOID, text_array_datum(texts)) {}
Param::Param(const std::vector<int64_t>& numbers) : Param(INT8ARRAYOID, bigint_array_datum(numbers)) {}
Param::Param(Bytes bytes) : Param(BYTEAOID, bytea_datum(bytes.bytes)) {}
Param::Param(Lossy text) : Param(TEXTOID, bytea_datum(call([&] { return to_server_lossy(text.text); }))) {}
Param::Param(Lsn lsn) : Param(PG_LSNOID, LSNGetDatum(lsn.lsn)) {}
Param::Param(Instant time) : Param(TIMESTAMPTZOID, TimestampTzGetDatum(timestamptz_of(time))) {}
Param::Param(Duration interval) : Param(INTERVALOID, interval_datum(interval)) {}

int64_t ResultRow::integer(size_t column) const {
    const std::string digits = text(column);
    int64_t number = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), number);
    return number;
}

Result execute(std::string_view sql, const std::vector<Param>& params, KeptPlans* plans) {
    return run(sql, params, plans, false, nullptr);
}

Result query(std::string_view sql, const std::vector<Param>& params, Snapshot snapshot) {
    static auto* const plans = new KeptPlans();  // never freed: at exit, PostgreSQL has shut down already
    const AsRole owner(extension_owner());
    const OriginMode origin;
    return run(sql, params, plans, true, snapshot);
}

Instant instant_of(int64 timestamptz) {
    return Instant(
        Duration(std::clamp<int64_t>(timestamptz, -max_microseconds, max_microseconds) + epoch_difference));
}

int64 timestamptz_of(Instant time) {
    return std::max<int64_t>(time.time_since_epoch().count() - epoch_difference, MIN_TIMESTAMP);
}

Duration duration_of(Datum interval) {
    const Interval* parts = DatumGetIntervalP(interval);
    const __int128 days = static_cast<__int128>(parts->month) * DAYS_PER_MONTH + parts->day;
    const __int128 total = days * USECS_PER_DAY + parts->time;
    return Duration(static_cast<int64_t>(std::clamp<__int128>(total, -max_microseconds, max_microseconds)));
}

}  // namespace mdm::pg
