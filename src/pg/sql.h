// SQL through SPI, for cold paths: values in as parameters, results out as text.
#pragma once

#include <initializer_list>

#include "core/clock.h"
#include "pg/kept_plans.h"

extern "C" {
#include <utils/snapshot.h>
}

namespace mdm::pg {

struct Bytes {
    std::string_view bytes;
};
// Text that has to be stored whatever it holds, such as a peer's error message.
struct Lossy {
    std::string_view text;
};
struct Lsn {
    uint64_t lsn;
};

// One typed parameter. An empty optional is a null of the same type.
struct Param {
    // NOLINTBEGIN(google-explicit-constructor): parameters are written as a plain list
    Param(Oid type_id, Datum datum, bool is_null = false) : type(type_id), value(datum), null(is_null) {}
    Param(bool flag);
    Param(int32_t number);
    Param(int64_t number);
    Param(Oid oid);
    Param(std::string_view text);
    Param(const std::string& text) : Param(std::string_view(text)) {}
    Param(const char* text) : Param(std::string_view(text)) {}
    Param(const std::vector<std::string>& texts);
    Param(const std::vector<int64_t>& numbers);
    Param(Bytes bytes);
    Param(Lossy text);
    Param(Lsn lsn);
    Param(Instant time);
    Param(Duration interval);
    template <typename T>
    Param(const std::optional<T>& maybe) : Param(maybe.value_or(T{})) {
        null = !maybe.has_value();
    }
    // NOLINTEND(google-explicit-constructor)

    Oid type;
    Datum value;
    bool null = false;
};

// A result row. Each accessor gives zero, false or empty for a null.
class ResultRow {
  public:
    explicit ResultRow(std::vector<std::optional<std::string>> cells) : cells_(std::move(cells)) {}
    bool null(size_t column) const { return !cells_.at(column).has_value(); }
    std::string text(size_t column) const { return cells_.at(column).value_or(""); }  // bytea: its bytes
    bool boolean(size_t column) const { return cells_.at(column) == "t"; }
    int64_t integer(size_t column) const;
    Oid oid(size_t column) const { return static_cast<Oid>(integer(column)); }  // regclass and regrole too
    uint64_t lsn(size_t column) const { return static_cast<uint64_t>(integer(column)); }
    Instant time(size_t column) const { return Instant(Duration(integer(column))); }
    Duration duration(size_t column) const { return Duration(integer(column)); }

  private:
    std::vector<std::optional<std::string>> cells_;
};

struct Result {
    std::vector<ResultRow> rows;
    uint64_t processed = 0;
};

// As the current role, with its search_path.
Result execute(std::string_view sql, const std::vector<Param>& params = {}, KeptPlans* plans = nullptr);
// As the extension's owner, with search_path pinned and the plan kept: for our own tables and the system
// catalogs, never a user's table or code. Without a snapshot, it sees all that has committed.
Result query(std::string_view sql, const std::vector<Param>& params = {}, Snapshot snapshot = nullptr);

Instant instant_of(int64 timestamptz);
int64 timestamptz_of(Instant time);
Duration duration_of(Datum interval);  // a month counts as 30 days

}  // namespace mdm::pg
