// Tables that are dropped, renamed, or take the name of a captured one.
#include "api/access.h"
#include "api/ddl/notes.h"
#include "api/ddl/shared_rows.h"
#include "api/ddl/table_facts.h"
#include "api/entity_rows.h"
#include "api/kept_masks.h"
#include "api/lost_events.h"
#include "catalog/load.h"
#include "catalog/started.h"

namespace mdm::api {
namespace {

// The configuration's rows for the dropped tables must still be there.
void keep_masks_of_former_links(const Ddl& ddl) {
    std::vector<Oid> dropped;
    std::vector<catalog::FormerChild> former_children;
    for (const DroppedTable& table : ddl.dropped_tables) {
        if (entity_id_of(table.relid) != 0) {
            dropped.push_back(table.relid);
            for (const Oid ancestor : table.lose_rows) {
                former_children.push_back({table.relid, ancestor});
            }
        }
    }
    for (const Link& link : ddl.links) {
        former_children.push_back({link.child, link.parent});
    }
    if (!dropped.empty() || (!ddl.links.empty() && catalog::any_handler_started())) {
        keep_masks(*catalog::load_config_before_drop(dropped), former_children);
    }
}

void forget_table(const DroppedTable& table, int32_t entity_id) {
    const pg::Result uses = pg::query(R"(
        SELECT 'handler', h.name, 'no longer watches it', 0 FROM mdm_events.handler h
        JOIN mdm_events.watched w ON w.handler_id = h.id WHERE w.entity_id = $1
        UNION ALL
        SELECT 'publisher', name, 'is dropped with its root', 0 FROM mdm_events.publisher WHERE root_id = $1
        UNION ALL
        SELECT 'publisher', name, 'no longer nests it', id FROM mdm_events.publisher p
        WHERE root_id IS DISTINCT FROM $1
          AND EXISTS (SELECT FROM mdm_events.node WHERE publisher_id = p.id AND entity_id = $1)
        UNION
        SELECT 'publisher', name, 'loses the master data that it held', p.id
        FROM mdm_events.publisher p, mdm_events.reference r
        WHERE $1 IN (r.source_id, r.through_id, r.target_id) AND root_id IS DISTINCT FROM $1
          AND (format = 'match360' AND root_id = r.target_id OR format = 'reltio' AND EXISTS (
              SELECT FROM mdm_events.watched WHERE handler_id = p.handler_id AND entity_id IN (r.source_id, r.target_id)))
        ORDER BY 1, 2, 3)",
                                      {entity_id});
    for (const pg::ResultRow& rooted :
         pg::query("SELECT id FROM mdm_events.publisher WHERE root_id = $1 ORDER BY name", {entity_id})
             .rows) {
        warn_of_lost_events(static_cast<int32_t>(rooted.integer(0)));
    }
    record_dropped_table(entity_id, table.full_name);
    pg::query("DELETE FROM mdm_events.entity WHERE id = $1", {entity_id});
    remove_orphan_nodes();
    Names effects;
    for (const pg::ResultRow& use : uses.rows) {
        effects.push_back(concat(titled(use.text(0), use.text(1)), " ", use.text(2)));
        if (use.integer(3) != 0) {
            mark_stale_at_commit(static_cast<int32_t>(use.integer(3)),
                                 concat("table ", table.name, " was dropped"));
        }
    }
    pg::report(NOTICE,
               concat("removed ", table.is_view ? "view " : "table ", table.name,
                      " from the configuration of mdm_events"),
               {}, join(effects, "\n"));
}

}  // namespace

void follow_dropped_tables(const Ddl& ddl) {
    keep_masks_of_former_links(ddl);
    for (const DroppedTable& table : ddl.dropped_tables) {
        if (const int32_t id = entity_id_of(table.relid); id != 0) {
            forget_table(table, id);
            remove_unused_entities_at_commit();
        }
    }
}

void follow_table_names(const Ddl& ddl) {
    std::vector<Oid> named = ddl.newly_named;
    for (const RenamedTable& table : ddl.renamed_tables) {
        named.push_back(table.relid);
        if (const int32_t id = entity_id_of(table.relid); id != 0) {
            record_former_name(id, table.before);
            inherit_masks(id);
        }
    }
    if (named.empty() || !catalog::any_handler_started()) {
        return;
    }
    for (const Namesake& namesake : unsettled_namesakes()) {
        if (std::ranges::count(named, namesake.relid) > 0) {
            pg::report(WARNING, namesake.problem, namesake.fix);
        }
    }
}

}  // namespace mdm::api
