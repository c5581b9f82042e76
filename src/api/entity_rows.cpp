// Entity rows, their names, columns and keys.
#include "api/entity_rows.h"

#include <set>

#include "api/access.h"
#include "api/capturable.h"
#include "api/table_names.h"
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
    const char* type = pg::call([&] {
        return format_type_extended(column.type, column.typmod,
                                    FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
    });
    return concat(pg::quote_name(column.name), " ", pg::to_utf8(type));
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

// `rows` is "table WHERE ...". Even a DELETE of no rows would count as a change to the configuration.
bool delete_if_any(std::string_view rows) {
    return !pg::query(concat("SELECT FROM mdm_events.", rows)).rows.empty() &&
           pg::query(concat("DELETE FROM mdm_events.", rows)).processed > 0;
}

}  // namespace

int32_t ensure_entity(Oid relid) {
    check_capturable(relid);
    const pg::Result found = pg::query("SELECT id FROM mdm_events.entity WHERE source = $1", {relid});
    if (!found.rows.empty()) {
        return static_cast<int32_t>(found.rows[0].integer(0));
    }
    const pg::Result made =
        pg::query("INSERT INTO mdm_events.entity (source, name) VALUES ($1, $2) RETURNING id",
                  {relid, default_entity_name(relid)});
    const auto id = static_cast<int32_t>(made.rows.at(0).integer(0));
    inherit_masks(id);
    return id;
}

void remove_orphan_nodes() {
    // A foreign key from a table to itself would do this, but makes every pg_dump warn.
    constexpr std::string_view orphans = R"(node n
        WHERE parent_id IS NOT NULL AND NOT EXISTS (SELECT FROM mdm_events.node WHERE id = n.parent_id))";
    while (delete_if_any(orphans)) {
        pg::check_for_interrupts();
    }
}

void remove_unused_entities() {
    // These rows only follow an entity. A mask keeps it, for the events that still wait, and so does a merge
    // history, which goes by its id.
    const pg::Result uses = pg::query(R"(
        SELECT format('NOT EXISTS (SELECT FROM %s u WHERE u.%I = e.id)', conrelid::regclass, attname)
        FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = conkey[1]
        JOIN pg_class c ON c.oid = conrelid
        WHERE confrelid = 'mdm_events.entity'::regclass
          AND relname NOT IN ('expression', 'expression_rename', 'former_column', 'backfill_job')
          AND attname <> 'view_id'
        ORDER BY 1)");
    std::string unused = R"(
        SELECT id FROM mdm_events.entity e
        WHERE NOT defined AND NOT EXISTS (SELECT FROM mdm_events.masked WHERE entity_id = e.id)
          AND NOT EXISTS (SELECT FROM mdm_events.merge_history WHERE master_id = e.id))";
    for (const pg::ResultRow& use : uses.rows) {
        unused += " AND " + use.text(0);
    }
    // A migration may be dropping one of them. A view that goes leaves its tables unused.
    for (bool removed = true; std::exchange(removed, false);) {
        for (const pg::ResultRow& row : pg::query(unused + " FOR UPDATE SKIP LOCKED").rows) {
            pg::query("DELETE FROM mdm_events.entity WHERE id = $1", {row.integer(0)});
            removed = true;
        }
    }
    forget_unused_table_names();
}

void remove_debris() {
    const auto remove = [](std::string_view table, std::string_view condition) {
        delete_if_any(concat(table, " r WHERE ", condition));
    };
    remove("started_handler", "handler_id NOT IN (SELECT id FROM mdm_events.handler)");
    remove("publisher", "handler_id NOT IN (SELECT id FROM mdm_events.handler)");
    remove("watched", R"(
        handler_id NOT IN (SELECT id FROM mdm_events.handler) OR entity_id NOT IN (SELECT id FROM mdm_events.entity))");
    remove("node", "publisher_id NOT IN (SELECT id FROM mdm_events.publisher)");
    remove("entity", R"(
        NOT EXISTS (SELECT FROM pg_class WHERE oid = source)
        AND NOT EXISTS (SELECT FROM mdm_events.publisher WHERE root_id = r.id)
        AND NOT EXISTS (SELECT FROM mdm_events.node WHERE r.id IN (entity_id, top_entity_id)))");
}

bool entity_name_taken(std::string_view name, Oid by_other_than, Layer layer, std::string_view master_view) {
    return !pg::query(R"(
        SELECT FROM mdm_events.entity WHERE name = $1 AND source <> $2 AND layer = $3
        AND coalesce(master_view, '') = $4)",
                      {name, by_other_than, name_of(layer), master_view})
                .rows.empty();
}

std::string default_entity_name(Oid relid, Layer layer, std::string_view master_view) {
    const pg::ResultRow table = pg::query(R"(
        SELECT relname::text, nspname || '.' || relname FROM pg_class c
        JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1)",
                                          {relid})
                                    .rows.at(0);
    std::string name = table.text(0);
    // Even the qualified name can be taken, by a table that has been renamed since.
    for (int attempt = 1; entity_name_taken(name, relid, layer, master_view); ++attempt) {
        name = attempt == 1 ? table.text(1) : concat(table.text(1), "_", attempt);
    }
    return name;
}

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
            throw Error("42701", concat(titled("column", name), " is listed twice"), "List it once.");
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
