// Writes configuration rows, and checks the arguments that go into them.
#include "api/row_change.h"

#include "api/access.h"
#include "expr/filter.h"
#include "pg/text.h"

namespace mdm::api {

void RowChange::set(std::string_view column, const pg::Param& value) {
    columns_.emplace_back(column);
    values_.push_back(value);
}

void RowChange::copy(std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) {
        if (call_.changes(name)) {
            set(name, call_.param(name));
        }
    }
}

void RowChange::copy_list(std::string_view name,
                          const std::function<std::string(const std::string&)>& spell) {
    if (call_.has(name)) {
        Names list;
        for (const std::string& given : call_.texts(name)) {
            const std::string item = spell ? spell(given) : given;
            if (!spell || std::ranges::find(list, item) == list.end()) {
                list.push_back(item);
            }
        }
        set(name, list);
    } else {
        copy({name});
    }
}

void RowChange::copy_keyword(std::string_view name, std::span<const std::string_view> choices) {
    if (call_.has(name)) {
        set(name, keyword(name, call_.text(name), choices));
    } else {
        copy({name});
    }
}

std::string RowChange::merge_options(std::string_view present) {
    if (!call_.changes("options")) {
        return std::string(present);
    }
    const std::string given = call_.optional_text("options").value_or("{}");
    if (!given.starts_with('{')) {
        throw Error(sqlstate::invalid_parameter_value, "options must be a JSON object",
                    R"(Write them as '{"name": "value"}'.)");
    }
    std::string merged = pg::query(R"(
        SELECT coalesce(jsonb_object_agg(key, value), '{}')::text
        FROM jsonb_each($1::jsonb || $2::jsonb) WHERE value <> 'null')",
                                   {call_.resets("options") ? "{}" : present, given})
                             .rows.at(0)
                             .text(0);
    set("options", jsonb_param(merged));
    return merged;
}

int32_t RowChange::insert() {
    Names places;
    for (size_t i = 1; i <= columns_.size(); ++i) {
        places.push_back(concat("$", i));
    }
    const pg::Result inserted =
        pg::query(concat("INSERT INTO mdm_events.", table_, " (", join(columns_, ", "), ") VALUES (",
                         join(places, ", "), ") RETURNING id"),
                  values_);
    return static_cast<int32_t>(inserted.rows.at(0).integer(0));
}

void RowChange::update(int32_t id) {
    if (columns_.empty()) {
        return;
    }
    Names assignments;
    for (size_t i = 0; i < columns_.size(); ++i) {
        assignments.push_back(concat(columns_[i], " = $", i + 1));
    }
    std::vector<pg::Param> values = values_;
    values.emplace_back(id);
    pg::query(concat("UPDATE mdm_events.", table_, " SET ", join(assignments, ", "), " WHERE id = $",
                     values.size()),
              values);
}

void store_expression(std::string_view purpose, const ExpressionOwner& owner, std::string_view text) {
    pg::query(R"(
        DELETE FROM mdm_events.expression WHERE purpose = $1
        AND (handler_id, entity_id, publisher_id) IS NOT DISTINCT FROM ($2, $3, $4))",
              {purpose, owner.handler_id, owner.entity_id, owner.publisher_id});
    if (trimmed(text).empty()) {
        return;
    }
    // Expressions are checked once they are stored, but one far past the limit is not worth storing.
    if (constexpr size_t hopeless = 1 << 20; text.size() > hopeless) {
        expr::check_general_filter({std::string(text), {}}, purpose, {});
    }
    pg::query(R"(
        WITH made AS (INSERT INTO mdm_events.expression (purpose, handler_id, entity_id, publisher_id)
                      VALUES ($1, $2, $3, $4) RETURNING id)
        INSERT INTO mdm_events.expression_part SELECT id, part, substr($5, part * 1000 + 1, 1000)
        FROM made, generate_series(0, (length($5) - 1) / 1000) part)",
              {purpose, owner.handler_id, owner.entity_id, owner.publisher_id, text});
}

void copy_expression(const Call& call, std::string_view purpose, const ExpressionOwner& owner) {
    if (call.changes(purpose)) {
        store_expression(purpose, owner, call.optional_text(purpose).value_or(""));
    }
}

void check_range(const Call& call, std::string_view name, int32_t least, int32_t most,
                 std::string_view what) {
    if (call.has(name) && (call.integer(name) < least || call.integer(name) > most)) {
        throw Error(sqlstate::invalid_parameter_value, concat(name, " of ", what, " is out of range"),
                    concat("It must be between ", least, " and ", most, "."));
    }
}

void check_interval(const Call& call, std::string_view name, const char* least, const char* most,
                    std::string_view what) {
    if (call.has(name) &&
        pg::query("SELECT WHERE $1 BETWEEN $2::interval AND $3::interval", {call.param(name), least, most})
            .rows.empty()) {
        throw Error(sqlstate::invalid_parameter_value, concat(name, " of ", what, " is out of range"),
                    concat("It must be between ", least, " and ", most, "."));
    }
}

void check_name(std::string_view kind, std::string_view name, size_t most_bytes) {
    if (name.size() > most_bytes) {
        throw Error(sqlstate::name_too_long, concat(kind, " name is too long: ", name.size(), " bytes"),
                    concat("It can have at most ", most_bytes, "."));
    }
    const bool control = std::ranges::any_of(name, [](unsigned char c) { return c < ' ' || c == 0x7F; });
    if (name.empty() || control || name.front() == ' ' || name.back() == ' ' || !is_valid_utf8(name)) {
        throw Error(sqlstate::invalid_name, concat("invalid ", kind, " name ", in_quotes(name)),
                    "A name is text with no control character and no space at either end.");
    }
}

void copy_new_name(const Call& call, RowChange& row, std::string_view kind, bool taken) {
    const std::string name = call.text("new_name");
    check_name(kind, name);
    skip_existing(taken && name != call.text("name"), false, titled(kind, name));
    row.set("name", name);
}

}  // namespace mdm::api
