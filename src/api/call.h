// One call of a SQL function: its arguments, by the names that the install script gives them, and its rows.
#pragma once

#include <initializer_list>

#include "core/meta.h"
#include "pg/sql.h"

namespace mdm::api {

using Names = std::vector<std::string>;

class Call {
  public:
    explicit Call(FunctionCallInfo fcinfo);

    // False for a null, and for an argument that this function does not take.
    bool has(std::string_view name) const;
    void require(std::initializer_list<std::string_view> names) const;
    // Whether every argument but these is null.
    bool has_only(std::initializer_list<std::string_view> names) const;

    // Each of these throws for a null, naming the argument.
    Datum datum(std::string_view name) const;
    std::string text(std::string_view name) const;  // of a text or a jsonb
    Names texts(std::string_view name) const;
    int32_t integer(std::string_view name) const;
    Duration duration(std::string_view name) const;
    Oid table(std::string_view name) const;  // exists, and is locked against DROP
    Oid role(std::string_view name) const;   // exists, and is locked against DROP

    bool flag(std::string_view name) const;  // a null is false
    std::optional<std::string> optional_text(std::string_view name) const;
    std::optional<Names> optional_texts(std::string_view name) const;
    // As it was given, null or not, for pg::query.
    pg::Param param(std::string_view name) const;

    // Whether the argument `reset` lists this one.
    bool resets(std::string_view name) const;
    bool changes(std::string_view name) const { return has(name) || resets(name); }
    // Refuses a `reset` that lists anything else.
    void allow_reset(std::initializer_list<std::string_view> names) const;

  private:
    std::optional<size_t> position(std::string_view name) const;

    FunctionCallInfo fcinfo_;
    std::string function_;
    Names names_;
    std::vector<Oid> types_;
};

// Keeps the table and its columns from being renamed or dropped until the transaction ends. DDL does not take
// the configuration lock, so a call must hold this one on each table whose columns it names.
void lock_table(Oid relid);

// The one of `choices` that `word` names in any letter case. The error lists them; `what` is "scope".
std::string keyword(std::string_view what, std::string_view word, std::span<const std::string_view> choices);

// The result of a function that RETURNS TABLE or SETOF. It spills to disk past work_mem.
class RowSet {
  public:
    explicit RowSet(FunctionCallInfo fcinfo);
    // A value for each column, of the declared type.
    void add(const std::vector<pg::Param>& values);
    // What the function returns.
    static Datum done() { return 0; }

  private:
    FunctionCallInfo fcinfo_;
};

// Parses JSON text. Throws where jsonb cannot hold it.
pg::Param jsonb_param(std::string_view json);
// The same, but what jsonb cannot hold, such as \u0000 or XML, becomes a JSON string.
pg::Param jsonb_or_string(std::string_view text);

inline std::optional<std::string> null_if_empty(const std::string& text) {
    return text.empty() ? std::nullopt : std::optional(text);
}

}  // namespace mdm::api

// Makes `void name(const Call&)` the SQL-callable function mdm_events_<name>, which RETURNS void.
#define MDM_SQL_COMMAND(name)         \
    MDM_SQL_FUNCTION(name) {          \
        name(mdm::api::Call(fcinfo)); \
        PG_RETURN_VOID();             \
    }
