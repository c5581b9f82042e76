// New partitions, and DDL that changes rows without events.
#include <set>

#include "api/access.h"
#include "api/capturable.h"
#include "api/column_names.h"
#include "api/ddl/notes.h"
#include "api/ddl/shared_rows.h"
#include "api/ddl/table_facts.h"
#include "api/staleness.h"
#include "catalog/load.h"
#include "catalog/started.h"
#include "catalog/subscriptions.h"
#include "pg/inheritance.h"
#include "pg/text.h"

extern "C" {
#include <access/htup_details.h>
#include <access/transam.h>
#include <catalog/pg_inherits.h>
#include <catalog/pg_type.h>
#include <utils/lsyscache.h>
#include <utils/rel.h>
}

namespace mdm::api {
namespace {

bool exists(Oid relid) {
    return pg::call([&] { return get_rel_relkind(relid); }) != '\0';
}

bool family_has_rows(Oid relid) {
    const List* family = pg::call([&] { return find_all_inheritors(relid, AccessShareLock, nullptr); });
    for (int i = 0; i < list_length(family); ++i) {
        if (has_rows(list_nth_oid(family, i))) {
            return true;
        }
    }
    return false;
}

// Which of the publishers that cover an entity a change affects.
struct Reach {
    std::string column;       // only those that send it
    bool state_only = false;  // only those whose last message for a key stands for the present rows
    bool in_key = false;      // all send the column, but for those whose view has a key of its own
    bool removes = false;     // rows, or their keys, may have gone
    bool rewrites =
        false;  // values have changed, so rows may have left deleted_when's or include_when's choice
};

// Warns once for each entity and reason, and marks the publishers that cover the entity.
class Reporter {
  public:
    // The entities among these tables that a handler captures. None in a restored copy, until resync.
    std::vector<const catalog::Entity*> captured(const std::vector<Oid>& tables) {
        std::vector<const catalog::Entity*> entities;
        for (const Oid relid : tables) {
            if (const int32_t id = entity_id_of(relid); id != 0 && load() && captured_.contains(id)) {
                entities.push_back(&config_->entity(id));
            }
        }
        return entities;
    }

    void report(const catalog::Entity& entity, const std::string& reason, const std::string& first_step = {},
                const Reach& reach = {}) {
        if (!reported_.emplace(entity.id, reason).second) {
            return;
        }
        bool affected = (reach.column.empty() || reach.in_key) && !reach.state_only;
        for (const auto& [id, publisher] : config_->publishers) {
            if (config_->covers(publisher, entity.id) &&
                (!reach.state_only || publisher.root_id != 0 || publisher.publishes_objects()) &&
                (reach.column.empty() || (reach.in_key && !publisher.root_is_view) ||
                 publishes(*config_, publisher, entity.id, reach.column))) {
                mark_stale_at_commit(id, reason);
                const bool selects =
                    !entity.deleted_when.text.empty() || !publisher.include_when.text.empty();
                if ((reach.removes || (reach.rewrites && selects)) &&
                    config_->keys_depend_on(publisher, entity.id)) {
                    ask_for_repair_at_commit(id, reason);
                }
                affected = true;
            }
        }
        if (affected) {
            pg::report(WARNING,
                       concat("consumers of ", titled("entity", entity.name), " miss changes: ", reason),
                       concat(first_step, first_step.empty() ? "Publish" : " Then publish",
                              " the present rows with mdm_events.backfill."));
        }
    }

    // DDL is not replicated, so each server computes such values for itself.
    std::string_view step_for_new_values(const catalog::Entity& entity) const {
        return catalog::subscribed_tables(*config_, {entity.id}).empty()
                   ? ""
                   : "The values were computed on this server. If the upstream's can differ, as with now() "
                     "or random "
                     "ones, UPDATE the rows there once both servers have the change.";
    }

  private:
    bool load() {
        if (config_ == nullptr && catalog::any_handler_started()) {
            config_ = catalog::current_config();
            captured_ = config_->captured_entities();
        }
        return config_ != nullptr;
    }

    catalog::ConfigPtr config_;
    std::set<int32_t> captured_;
    std::set<std::pair<int32_t, std::string>> reported_;
};

// The command has its own purpose, so what it cannot be helped to do right is a warning, not an error.
void follow_link(Reporter& reporter, const Link& link) {
    if (!exists(link.child)) {
        return;
    }
    const std::vector<Oid> above = pg::table_and_ancestors(link.child);
    const bool attached = std::ranges::count(above, link.parent) > 0;
    for (const catalog::Entity* entity : reporter.captured(pg::table_and_ancestors(link.parent))) {
        if (attached) {
            std::optional<Error> problem = capture_problem(link.child);
            if (!problem) {
                problem = try_replica_identity(link.child);
            }
            if (problem) {
                reporter.report(*entity, problem->message(), problem->hint());
            }
        }
        if (family_has_rows(link.child)) {
            reporter.report(*entity,
                            concat("table ", pg::relation_name(link.child), " was ",
                                   attached ? "attached" : "detached", " with its rows"),
                            "", {.removes = !attached});
        }
    }
}

// Whether values of the one type are written as they would be in the other, where no rewrite was needed.
bool same_json(Oid before, Oid after) {
    return pg::call([&] {
        const auto plain = [](Oid type) {
            return getBaseType(type) == VARCHAROID ? TEXTOID : getBaseType(type);
        };
        return plain(before) == plain(after);
    });
}

// Widening a key is a common migration, and leaves each key as it was.
bool keeps_integers(Oid before, Oid after) {
    return (before == INT2OID && after == INT4OID) ||
           ((before == INT2OID || before == INT4OID) && after == INT8OID);
}

void follow_values(Reporter& reporter, const ColumnBefore& before) {
    const auto entities = reporter.captured(pg::table_and_ancestors(before.relid));
    if (entities.empty() || !exists(before.relid) || !has_rows(before.relid)) {
        return;
    }
    const pg::Result found = pg::query(R"(
        SELECT attname::text, atttypid, relfilenode, atthasmissing OR atthasdef OR attidentity <> ''
            OR (SELECT typdefault IS NOT NULL FROM pg_type WHERE oid = atttypid), attcollation
        FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
        WHERE attrelid = $1 AND attnum = $2 AND NOT attisdropped)",
                                       {before.relid, int32_t{before.attnum}});
    for (const pg::ResultRow& now : found.rows) {
        const std::string name = now.text(0);
        const bool added = before.name.empty();
        for (const catalog::Entity* entity : entities) {
            const ShapePtr shape = catalog::shape_of(*entity);
            const auto index = shape->find(name);
            if (!index) {
                continue;
            }
            const auto report = [&](std::string_view what, const Reach& reach,
                                    std::string_view first_step = {}) {
                reporter.report(
                    *entity, concat(titled("column", name), " of ", pg::relation_name(entity->relid), what),
                    std::string(first_step), reach);
            };
            const bool in_key = std::ranges::count(shape->key, *index) > 0;
            if (added) {
                if (now.boolean(3)) {
                    report(" was added with a default", {.column = name},
                           reporter.step_for_new_values(*entity));
                }
            } else if (now.oid(2) != before.file || !same_json(before.type, now.oid(1))) {
                report(" was rewritten",
                       {.removes = in_key && !keeps_integers(before.type, now.oid(1)), .rewrites = true},
                       reporter.step_for_new_values(*entity));
            } else if (now.oid(4) != before.collation) {
                // Joins, orders and conditions compare by it.
                report(" has another collation", {.state_only = true});
            } else if (name != before.name) {
                // An old event is still true under the old name, unless that now means another column.
                report(" was renamed", {name, !was_name_of_another(entity->id, name), in_key, in_key});
            }
        }
    }
}

void follow_settings(Reporter& reporter, const Ddl& ddl) {
    if (const Oid relid = ddl.identity_set_on; relid != InvalidOid) {
        for (const catalog::Entity* entity : reporter.captured(pg::table_and_ancestors(relid))) {
            if (!pg::query("SELECT FROM pg_class WHERE oid = $1 AND relkind = 'r' AND relreplident <> 'f'",
                           {relid})
                     .rows.empty()) {
                reporter.report(
                    *entity, concat("the replica identity of ", pg::relation_name(relid), " was lowered"),
                    concat("Run ALTER TABLE ", pg::qualified_name(relid), " REPLICA IDENTITY FULL."),
                    {.removes = true});
            }
        }
    }
    if (const Oid relid = ddl.persistence_set_on; relid != InvalidOid) {
        for (const catalog::Entity* entity : reporter.captured(pg::table_and_ancestors(relid))) {
            const bool logged =
                pg::call([&] { return get_rel_persistence(relid); }) == RELPERSISTENCE_PERMANENT;
            reporter.report(
                *entity, concat("table ", pg::relation_name(relid), logged ? " was" : " is", " unlogged"),
                logged ? "" : concat("Run ALTER TABLE ", pg::qualified_name(relid), " SET LOGGED."),
                {.removes = logged});
            // A partition that came unlogged was left with the identity that it had.
            if (const std::optional<Error> problem = logged ? try_replica_identity(relid) : std::nullopt) {
                reporter.report(*entity, problem->message(), problem->hint());
            }
        }
    }
    for (const Oid relid : ddl.lost_primary_keys) {
        for (const catalog::Entity* entity : reporter.captured({relid})) {
            if (entity->key.empty()) {
                reporter.report(
                    *entity, concat("the primary key of ", pg::relation_name(relid), " was dropped"),
                    catalog::shape_of(*entity)->key.empty() ? "Give it a key again." : "", {.removes = true});
            }
        }
    }
}

bool has_key_of_own_type(const catalog::Entity& entity) {
    const ShapePtr shape = catalog::shape_of(entity);
    return std::ranges::any_of(
        shape->key, [&](uint16_t column) { return shape->columns[column].type >= FirstNormalObjectId; });
}

void follow_type(Reporter& reporter, Oid type) {
    const pg::Result users = pg::query(R"(
        WITH RECURSIVE holder(type) AS (
            SELECT $1
            UNION
            SELECT t.oid FROM holder h JOIN pg_depend d ON d.refclassid = 'pg_type'::regclass AND d.refobjid = h.type
            JOIN pg_type t ON t.oid = CASE d.classid WHEN 'pg_type'::regclass THEN d.objid
                WHEN 'pg_class'::regclass THEN (SELECT reltype FROM pg_class WHERE oid = d.objid) END)
        SELECT oid FROM pg_class JOIN holder ON type = reltype
        WHERE type <> $1 AND relkind IN ('r', 'p') ORDER BY oid)",
                                       {type});
    for (const pg::ResultRow& user : users.rows) {
        for (const catalog::Entity* entity : reporter.captured({user.oid(0)})) {
            if (family_has_rows(entity->relid)) {
                reporter.report(
                    *entity, concat("a type that ", pg::relation_name(entity->relid), " holds was changed"),
                    "", {.removes = has_key_of_own_type(*entity), .rewrites = true});
            }
        }
    }
}

}  // namespace

void report_silent_changes(const Ddl& ddl) {
    Reporter reporter;
    for (const DroppedTable& table : ddl.dropped_tables) {
        for (const catalog::Entity* entity : reporter.captured(table.lose_rows)) {
            reporter.report(*entity, concat("table ", table.name, " was dropped with its rows"), "",
                            {.removes = true});
        }
    }
    for (const Link& link : ddl.links) {
        follow_link(reporter, link);
    }
    for (const ColumnBefore& column : ddl.changed_columns) {
        follow_values(reporter, column);
    }
    follow_settings(reporter, ddl);
    if (ddl.respelled_type != InvalidOid) {
        follow_type(reporter, ddl.respelled_type);
    }
}

}  // namespace mdm::api
