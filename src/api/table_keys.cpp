#include "api/table_keys.h"

#include <set>

#include "api/access.h"
#include "api/capturable.h"
#include "catalog/load.h"
#include "pg/row.h"
#include "pg/text.h"
#include "pg/transaction.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/builtins.h>
}

namespace mdm::api {

namespace {

// "name type", as a column definition list needs it.
std::string column_definition(const Column& column) {
    return concat(pg::quote_name(column.name), " ", pg::type_name(column.type, column.typmod));
}

// The key as an object that has exactly these fields, or nothing.
std::optional<std::string> key_object(Datum jsonb, const Names& fields, bool may_be_object) {
    const pg::ResultRow row = pg::query(R"(
        SELECT CASE WHEN jsonb_typeof($1) = 'object' AND $1 ?& $2 THEN
                    CASE WHEN $1 - $2 = '{}' THEN $1 END
               WHEN cardinality($2) = 1 AND (jsonb_typeof($1) <> 'object' OR $3)
               THEN jsonb_build_object($2[1], $1) END::text)",
                                        {{JSONBOID, jsonb}, fields, may_be_object})
                                  .rows.at(0);
    return row.null(0) ? std::nullopt : std::optional(row.text(0));
}

}  // namespace

void check_columns(Oid relid, const Names& columns) {
    if (columns.empty()) {
        return;
    }
    lock_table(relid);
    const ShapePtr shape = catalog::shape_of(catalog::default_entity(relid));
    std::set<std::string_view> seen;
    for (const std::string& name : columns) {
        if (!shape->find(name)) {
            Names known;
            for (const Column& column : shape->columns) {
                known.push_back(column.name);
            }
            throw Error(
                sqlstate::undefined_column,
                concat(titled("column", name), " of table ", pg::relation_name(relid), " does not exist"),
                concat("Its columns are: ", join(known, ", "), "."));
        }
        if (!seen.insert(name).second) {
            throw Error(sqlstate::duplicate_column, concat(titled("column", name), " is listed twice"),
                        "List it once.");
        }
    }
}

Names names_of(const catalog::ColumnList& columns) {
    Names names;
    for (const ColumnRef& column : columns) {
        names.push_back(column.name);
    }
    return names;
}

bool is_unique(Oid relid, const Names& columns, bool and_not_null) {
    const pg::Result indexes = pg::query(R"(
        WITH listed AS (
            SELECT array_agg(attnum) AS columns FROM pg_attribute
            WHERE attrelid = $1 AND attname = ANY ($2)
            HAVING NOT $3 OR bool_and(attnotnull AND NOT EXISTS (
                SELECT FROM pg_constraint
                WHERE conrelid = $1 AND contype = 'n' AND conkey[1] = attnum AND NOT convalidated)))
        SELECT FROM pg_index, listed
        WHERE indrelid = $1 AND indisunique AND indisvalid AND indpred IS NULL
          AND (indkey::int2[])[0:indnkeyatts - 1] <@ columns)",
                                         {relid, columns, and_not_null});
    return !indexes.rows.empty();
}

Names key_columns(const catalog::Config& config, Oid relid) {
    const catalog::Entity* entity = config.find_entity(relid);
    const ShapePtr shape = catalog::shape_of(entity != nullptr ? *entity : catalog::default_entity(relid));
    Names names;
    for (const uint16_t index : shape->key) {
        names.push_back(shape->columns[index].name);
    }
    return names;
}

std::string packed_key_of(const catalog::Entity& entity, Datum jsonb) {
    const ShapePtr shape = catalog::shape_of(entity);
    if (shape->key.empty()) {
        throw Error(sqlstate::not_in_prerequisite_state, concat(titled("entity", entity.name), " has no key"),
                    "Add a primary key, or name a key with mdm_events.define_entity.");
    }
    Names fields;
    Names definitions;
    Names values;
    for (const uint16_t index : shape->key) {
        const Column& column = shape->columns[index];
        fields.push_back(column.name);
        definitions.push_back(column_definition(column));
        values.push_back(concat("pg_catalog.to_json(r.", pg::quote_name(column.name), ")::pg_catalog.text"));
    }
    const Oid first_type = shape->columns[shape->key[0]].type;
    const auto object = key_object(jsonb, fields, first_type == JSONBOID);
    if (!object) {
        throw Error(sqlstate::invalid_parameter_value, concat("not a key of ", titled("entity", entity.name)),
                    concat("Give an object with exactly these fields: ", join(fields, ", "), "."));
    }

    const pg::LocalSettings settings;
    pg::pin_output_settings(false);
    const pg::Result typed =
        pg::execute(concat("SELECT ", join(values, ", "), " FROM pg_catalog.jsonb_to_record($1) AS r(",
                           join(definitions, ", "), ")"),
                    {jsonb_param(*object)});
    std::string packed;
    for (size_t i = 0; i < fields.size(); ++i) {
        const std::string json = typed.rows.at(0).text(i);
        append_packed(packed, typed.rows[0].null(i) ? Value{} : Value::of(json));
    }
    return packed;
}

}  // namespace mdm::api
