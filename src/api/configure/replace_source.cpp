// replace_source: an entity moves to another table. All else refers to the entity, and so moves with it.
#include "api/access.h"
#include "api/capturable.h"
#include "api/ddl/columns.h"
#include "api/reconfiguration.h"
#include "api/table_names.h"
#include "api/view_tables.h"
#include "catalog/load.h"
#include "pg/at_commit.h"
#include "pg/text.h"
#include "store/jobs.h"
#include "store/repairs.h"

namespace mdm::api {
namespace {

// The new table may be in the configuration because someone saw that it was not captured, and watched it.
// That entity can give way. One that a tree is built on cannot, and one that has not taken the name is more
// likely a wrong argument.
void check_can_give_way(const catalog::Entity& other, const catalog::Entity& entity) {
    const bool built_on = !pg::query(R"(
        SELECT FROM mdm_events.publisher WHERE root_id = $1
        UNION ALL SELECT FROM mdm_events.node WHERE $1 IN (entity_id, top_entity_id)
        UNION ALL SELECT FROM mdm_events.reference WHERE $1 IN (source_id, target_id, through_id))",
                                     {other.id})
                               .rows.empty();
    if (built_on || !has_former_name_of(other.relid, entity.id)) {
        throw Error(
            sqlstate::duplicate_object,
            concat("table ", pg::relation_name(other.relid), " is ", titled("entity", other.name),
                   " already"),
            built_on
                ? "Take it out of every tree and master-data definition first."
                : "Give it the old table's name first, or take it out of every watch, mask and definition.");
    }
}

// Its watches and masks pass to `entity`, where that has none of its own. The masks also stay behind, for the
// events that wait.
void absorb(const catalog::Entity& other, const catalog::Entity& entity) {
    const std::vector<pg::Param> ids{other.id, entity.id};
    pg::query(R"(
        WITH moved AS (
            INSERT INTO mdm_events.watched SELECT handler_id, $2 FROM mdm_events.watched WHERE entity_id = $1
            EXCEPT SELECT handler_id, entity_id FROM mdm_events.watched RETURNING handler_id
        ), filters AS (
            UPDATE mdm_events.expression SET entity_id = $2 WHERE entity_id = $1 AND handler_id IN (TABLE moved))
        INSERT INTO mdm_events.expression_rename
        SELECT expression_id, $2, written_name, current_name
        FROM mdm_events.expression_rename r JOIN mdm_events.expression x ON x.id = expression_id
        LEFT JOIN mdm_events.publisher p ON p.id = x.publisher_id
        WHERE r.entity_id = $1 AND coalesce(x.handler_id, p.handler_id) IN (TABLE moved)
          AND (expression_id, $2, written_name) NOT IN (
              SELECT expression_id, entity_id, written_name FROM mdm_events.expression_rename))",
              ids);
    pg::query(R"(
        INSERT INTO mdm_events.masked
        SELECT publisher_id, $2, column_name, method, secret_file, relid, attnum
        FROM mdm_events.masked WHERE entity_id = $1 ON CONFLICT DO NOTHING)",
              ids);
    pg::query("DELETE FROM mdm_events.entity WHERE id = $1", {other.id});
    pg::report(NOTICE, concat(titled("entity", other.name), " gives way to ", titled("entity", entity.name)),
               {}, "Its watches and masks are kept, and its name and definition are not.");
}

// Columns are matched by name. One that the new table lacks is treated as dropped.
void match_columns(const catalog::Entity& entity, Oid relid) {
    const ShapePtr old_shape = catalog::shape_of(entity);
    const ShapePtr new_shape = catalog::shape_of(catalog::default_entity(relid));
    for (const Column& column : old_shape->columns) {
        if (!new_shape->find(column.name)) {
            follow_missing_column(entity.id, column, relid);
        }
    }
}

// What a view reads is for its definition to say.
void check_replacement(const catalog::Config& config, const catalog::Entity& entity, Oid relid) {
    if (!entity.is_view) {
        check_capturable(relid);
    } else if (!is_view(relid)) {
        throw Error(sqlstate::wrong_object_type, concat(pg::relation_name(relid), " is not a view"),
                    "Only a view can take the place of a view.");
    }
    for (const auto& [id, view] : config.entities) {
        if (view.view_table(entity.id) != nullptr) {
            throw Error(sqlstate::dependent_objects_still_exist,
                        concat("view ", pg::relation_name(view.relid), " still reads ",
                               pg::relation_name(entity.relid)),
                        "Make it read the new table first, with CREATE OR REPLACE VIEW.");
        }
    }
}

void replace_source(const Call& call) {
    const Oid old_relid = call.table("old");
    const Oid new_relid = call.table("new");
    require_table_owner(old_relid);
    require_table_owner(new_relid);
    Reconfiguration change;
    const catalog::Entity* entity = change.before().find_entity(old_relid);
    if (old_relid == new_relid && forget_namesake_in_trees(old_relid) && entity == nullptr) {
        return;
    }
    if (entity == nullptr) {
        throw Error(sqlstate::undefined_object,
                    concat("table ", pg::relation_name(old_relid), " is neither captured nor defined"),
                    "Give first the table that mdm_events.entities shows, under the name that it has now.");
    }
    if (old_relid == new_relid) {
        forget_former_names(entity->id);
        return;
    }
    check_replacement(change.before(), *entity, new_relid);
    const catalog::Entity* other = change.before().find_entity(new_relid);
    if (other != nullptr) {
        check_can_give_way(*other, *entity);
    }
    forget_former_names(entity->id);
    match_columns(*entity, new_relid);
    if (other != nullptr) {
        absorb(*other, *entity);
        change.touch_entity(other->id);
    }
    pg::query("UPDATE mdm_events.entity SET source = $2 WHERE id = $1", {entity->id, new_relid});
    follow_new_columns(entity->id);
    for (const auto& [id, view] : change.before().entities) {
        if (view.is_view &&
            (id == entity->id || (other != nullptr && view.view_table(other->id) != nullptr))) {
            follow_view(id);
        }
    }
    pg::run_commit_work();
    // A backfill's place is a key of the old table.
    pg::query("DELETE FROM mdm_events.backfill_job WHERE entity_id = $1 AND finished_at IS NULL",
              {entity->id});
    change.touch_entity(entity->id);
    change.finish();

    for (const auto& [id, publisher] : change.before().publishers) {
        if (change.before().covers(publisher, entity->id) ||
            (other != nullptr && change.before().covers(publisher, other->id))) {
            const std::string reason =
                concat("the table of ", titled("entity", entity->name), " was replaced");
            store::mark_stale(id, reason);
            const catalog::ConfigPtr now = catalog::current_config();
            const auto same = now->publishers.find(id);
            if (change.before().keys_depend_on(publisher, entity->id) ||
                (same != now->publishers.end() &&
                 now->key_tables_of(same->second) != change.before().key_tables_of(publisher))) {
                store::ask_for_repair(id, reason);
            }
            pg::report(NOTICE, concat(titled("publisher", publisher.name), " needs a backfill"),
                       "Publish the new table's rows with mdm_events.backfill.");
        }
    }
}

}  // namespace

MDM_SQL_COMMAND(replace_source)

}  // namespace mdm::api
