#include "api/entity_rows.h"

#include "api/capturable.h"
#include "api/table_names.h"

namespace mdm::api {
namespace {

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

}  // namespace mdm::api
