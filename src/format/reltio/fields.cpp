#include "format/reltio/fields.h"

#include "core/membership/key_text.h"
#include "format/debezium/temporal.h"
#include "format/typed/time_reader.h"
#include "pg/postgres.h"

extern "C" {
#include <catalog/pg_type_d.h>
}

namespace mdm::format::reltio {

namespace {

struct Description {
    std::string_view name;
    FieldType type;
};

// In the order of Field.
constexpr auto descriptions = std::to_array<Description>({
    {"objectType", FieldType::text},
    {"id", FieldType::text},
    {"uri", FieldType::text},
    {"version", FieldType::number},
    {"timestamp", FieldType::epoch_time},
    {"type", FieldType::text},
    {"attributes", FieldType::structure},
    {"crosswalks", FieldType::structure},
    {"analyticsAttributes", FieldType::text},
    {"createdBy", FieldType::text},
    {"createdTime", FieldType::epoch_time},
    {"updatedBy", FieldType::text},
    {"updatedTime", FieldType::epoch_time},
    {"commitTime", FieldType::epoch_time},
    {"deleted", FieldType::flag},
    {"label", FieldType::text},
    {"linked", FieldType::flag},
    {"secondaryLabel", FieldType::text},
    {"tags", FieldType::texts},
    {"startDate", FieldType::epoch_time},
    {"endDate", FieldType::epoch_time},
    {"ingestTime", FieldType::timestamp},
    {"startObject", FieldType::structure},
    {"endObject", FieldType::structure},
    {"startRefIgnored", FieldType::flag},
    {"startRefPinned", FieldType::flag},
    {"endRefIgnored", FieldType::flag},
    {"endRefPinned", FieldType::flag},
    {"members", FieldType::structure},
    {"insertedTime", FieldType::epoch_time},
    {"entityId", FieldType::text},
    {"manual_matches", FieldType::structure},
    {"not_matches", FieldType::structure},
    {"potential_matches", FieldType::structure},
    {"directWinner", FieldType::text},
    {"winnerId", FieldType::text},
    {"loserId", FieldType::text},
    {"mergeKey", FieldType::text},
    {"mergeRulesUris", FieldType::texts},
    {"matchRules", FieldType::texts},
});
static_assert(descriptions.size() == static_cast<size_t>(Field::match_rules) + 1);

using enum Field;

// clang-format off
constexpr std::array entity_fields{
    object_type, id, uri, version, timestamp, type, attributes, crosswalks, analytics_attributes, created_by,
    created_time, updated_by, updated_time, commit_time, deleted, label, linked, secondary_label, tags,
    start_date, end_date, ingest_time};
constexpr std::array relation_fields{
    object_type, id, uri, type, attributes, commit_time, created_by, created_time, crosswalks, deleted, linked,
    timestamp, updated_by, updated_time, version, start_object, end_object, start_ref_ignored,
    start_ref_pinned, end_ref_ignored, end_ref_pinned, start_date, end_date, ingest_time};
constexpr std::array interaction_fields{
    object_type, id, linked, uri, version, timestamp, type, deleted, attributes, crosswalks, members,
    created_by, created_time, updated_by, updated_time, commit_time, ingest_time};
constexpr std::array match_fields{
    object_type, inserted_time, entity_id, manual_matches, not_matches, potential_matches, version, deleted,
    timestamp, ingest_time};
constexpr std::array merge_fields{
    object_type, direct_winner, inserted_time, winner_id, loser_id, merge_key, type, deleted, merge_rules_uris,
    match_rules, version, timestamp, ingest_time};
constexpr std::array link_fields{
    object_type, inserted_time, winner_id, loser_id, deleted, version, timestamp, ingest_time};
// clang-format on

struct TableDescription {
    std::string_view object_type;
    std::span<const Field> fields;
    Field key;
};

// In the order of Table.
constexpr auto tables = std::to_array<TableDescription>({
    {"entity", entity_fields, id},
    {"relation", relation_fields, id},
    {"interaction", interaction_fields, id},
    {"match", match_fields, entity_id},
    {"merge", merge_fields, merge_key},
    {"link", link_fields, loser_id},
});

// In the order of FieldType.
constexpr std::array<Oid, 7> column_types{TEXTOID,      INT8OID,  INT8OID,       BOOLOID,
                                          TEXTARRAYOID, JSONBOID, TIMESTAMPTZOID};

bool is_one_of(uint32_t type_id, std::initializer_list<Oid> types) {
    return std::ranges::find(types, type_id) != types.end();
}

// From an integer, a date or a timestamp. One with no time zone is taken as UTC.
void append_epoch_time(Buffer& out, std::string_view json) {
    constexpr int milliseconds = 3;
    if (!json.starts_with('"')) {
        out.append(json);
    } else if (typed::is_infinite(json)) {
        out.append("null");
    } else {
        debezium::append_timestamp(out, json, milliseconds);
    }
}

}  // namespace

std::string_view name_of(Field field) {
    return descriptions.at(static_cast<size_t>(field)).name;
}

FieldType type_of(Field field) {
    return descriptions.at(static_cast<size_t>(field)).type;
}

std::span<const Field> fields_of(Table table) {
    return tables.at(static_cast<size_t>(table)).fields;
}

Field key_of(Table table) {
    return tables.at(static_cast<size_t>(table)).key;
}

std::string_view object_type_of(Table table) {
    return tables.at(static_cast<size_t>(table)).object_type;
}

TableLayout layout_of(Table table, std::string schema, std::string name) {
    TableLayout layout{std::move(schema), std::move(name), {}, {std::string(name_of(key_of(table)))}};
    for (const Field field : fields_of(table)) {
        layout.fields.push_back(
            {std::string(name_of(field)), column_types.at(static_cast<size_t>(type_of(field)))});
    }
    return layout;
}

typed::Type value_type(Field field) {
    using typed::Kind, typed::Presence, typed::array_of, typed::record_of;
    const std::string name(name_of(field));
    const auto list_of = [](std::string list, std::vector<typed::Type> parts) {
        return array_of(record_of(std::move(list), std::move(parts), Presence::required));
    };
    typed::Type crosswalk_list = list_of("crosswalks", {{"type"},
                                                        {"value"},
                                                        {"uri"},
                                                        {"sourceTable"},
                                                        {"createDate", Kind::int64},
                                                        {"updateDate", Kind::int64}});
    switch (field) {
        case crosswalks:
            return crosswalk_list;
        case start_object:
        case end_object:
            return record_of(name, {{"objectURI"}, crosswalk_list});
        case manual_matches:
        case not_matches:
            return list_of(name, {{"entityId"}});
        case potential_matches:
            return list_of(name, {{"entityId"}, array_of({"matchRules"}), {"matchScore", Kind::float64}});
        default:
            break;
    }
    // In the order of FieldType.
    constexpr std::array kinds{Kind::text, Kind::int64, Kind::int64,      Kind::boolean,
                               Kind::text, Kind::json,  Kind::timestamptz};
    const typed::Type value{name, kinds.at(static_cast<size_t>(type_of(field)))};
    return type_of(field) == FieldType::texts ? array_of(value) : value;
}

bool fits(Field field, const Column& column) {
    const bool integer = is_one_of(column.type, {INT2OID, INT4OID, INT8OID});
    const bool time = is_one_of(column.type, {DATEOID, TIMESTAMPOID, TIMESTAMPTZOID});
    switch (type_of(field)) {
        case FieldType::number:
            return integer;
        case FieldType::epoch_time:
            return integer || time;
        case FieldType::timestamp:
            return time;
        case FieldType::flag:
            return column.type == BOOLOID;
        default:
            return true;
    }
}

void append_converted(Buffer& out, FieldType field_type, std::string_view json) {
    if (field_type == FieldType::text) {
        append_as_string(out, json);
    } else if (field_type == FieldType::epoch_time) {
        append_epoch_time(out, json);
    } else if (field_type == FieldType::flag) {
        out.append(json == "true" ? "true" : "false");
    } else if (field_type == FieldType::texts && json != "null" && !json.starts_with('[')) {
        out.append('[');
        append_as_string(out, json);
        out.append(']');
    } else {
        out.append(json);
    }
}

typed::Type converted_type(Field field, typed::Type column) {
    const FieldType wanted = type_of(field);
    const bool is_list = column.kind == typed::Kind::array || column.kind == typed::Kind::json;
    column.name = name_of(field);
    return wanted == FieldType::structure || wanted == FieldType::timestamp ||
                   (wanted == FieldType::texts && is_list)
               ? column
               : value_type(field);
}

}  // namespace mdm::format::reltio
