// The configuration names columns, so it has to follow when one is renamed or dropped, or takes another's
// name.
#include "api/ddl/columns.h"

#include "api/column_names.h"
#include "api/ddl/column_change.h"
#include "api/ddl/notes.h"
#include "api/ddl/shared_rows.h"
#include "api/ddl/table_facts.h"
#include "catalog/load.h"

extern "C" {
#include <utils/lsyscache.h>
}

namespace mdm::api {
namespace {

// The mask stays on the old name, for a column that takes it and for the events that hold it, and a rename
// copies it to the new one. A row that has the number of a column dropped earlier keeps that for those
// events.
void follow_in_masks(const ColumnChange& change, int16_t attnum) {
    const std::vector<pg::Param> params{change.entity.id, change.name, change.new_name, change.entity.relid,
                                        int32_t{attnum}};
    pg::query(R"(
        UPDATE mdm_events.masked m SET relid = $4, attnum = $5
        WHERE entity_id = $1 AND column_name = $2 AND NOT EXISTS (
            SELECT FROM pg_attribute a WHERE attrelid = $4 AND m.relid = $4 AND a.attnum = m.attnum AND attisdropped))",
              params);
    if (change.new_name) {
        pg::query(R"(
            DELETE FROM mdm_events.masked WHERE entity_id = $1 AND column_name = $3
            AND publisher_id IN (SELECT publisher_id FROM mdm_events.masked WHERE entity_id = $1 AND column_name = $2))",
                  params);
        pg::query(R"(
            INSERT INTO mdm_events.masked SELECT publisher_id, $1, $3, method, secret_file, $4, $5
            FROM mdm_events.masked WHERE entity_id = $1 AND column_name = $2)",
                  params);
    }
}

// Templates and statements are free text, which is not rewritten.
void warn_of_templates(const ColumnChange& change) {
    for (const auto& [id, publisher] : change.config.publishers) {
        if (!change.config.covers(publisher, change.entity.id)) {
            continue;
        }
        const std::string text = to_lower(publisher.target + publisher.options);
        for (size_t open = text.find("${"); open != std::string::npos; open = text.find("${", open + 1)) {
            if (text.find(to_lower(change.name), open) < text.find('}', open)) {
                pg::report(WARNING,
                           concat("a template of ", titled("publisher", publisher.name), " may name ",
                                  change.title()),
                           "Correct it with mdm_events.alter_publisher, in this transaction if you can.");
                break;
            }
        }
    }
}

// In a document, a node takes the place of a column that comes to have its name.
void warn_if_hidden(int32_t entity_id, const std::string& column) {
    const pg::Result nodes = pg::query(concat(R"(
            SELECT p.name FROM mdm_events.node n JOIN mdm_events.publisher p ON p.id = n.publisher_id
            WHERE n.name = $2 AND (kind = 'child' OR $2 <> ALL (parent_columns)) AND )",
                                              under_entity, " ORDER BY 1"),
                                       {entity_id, column});
    for (const pg::ResultRow& node : nodes.rows) {
        pg::report(
            WARNING,
            concat("a node of ", titled("publisher", node.text(0)), " hides ", titled("column", column)),
            "Rename the column, or add the node again under another name.");
    }
}

void follow_name(const ColumnChange& change, int16_t attnum) {
    follow_in_expressions(change);
    follow_in_readers(change);
    follow_in_column_lists(change);
    follow_in_masks(change, attnum);
    record_column_change(change.entity.id, change.name, change.new_name);
    warn_of_templates(change);
}

// Dropping the old column is the last step of a swap, and says that the new one is meant.
void hand_over_to_successor(const ColumnChange& drop, Oid type) {
    const auto successor = successor_of(drop.entity, drop.name, type);
    if (!successor || !follow_in_readers({drop.config, drop.entity, drop.name, successor})) {
        return;
    }
    pg::report(NOTICE,
               concat("mdm_events reads ", titled("column", *successor), " in place of ", drop.title()));
    for (const auto& [id, publisher] : drop.config.publishers) {
        if (drop.config.covers(publisher, drop.entity.id)) {
            mark_reshaped_at_commit(id, drop.title() + " was replaced");
        }
    }
}

void follow_drop(const ColumnChange& change, const ColumnBefore& column, bool cascade) {
    hand_over_to_successor(change, column.type);
    const Names dependents = drop_dependents(change);
    if (!dependents.empty() && !cascade) {
        throw Error(
            sqlstate::dependent_objects_still_exist,
            concat("cannot drop ", change.title(), " because mdm_events depends on it"),
            "Change the configuration first, or use CASCADE. To replace the column, rename it and give "
            "its name to the new one before you drop it.",
            concat("It is needed by ", join(dependents, ", "), "."));
    }
    for (const std::string& dependent : dependents) {
        pg::report(NOTICE, "drop cascades to " + dependent);
    }
    follow_name(change, column.attnum);
    if (!dependents.empty()) {
        remove_unused_entities_at_commit();
    }
}

// A column has come to have this name. A mask on the name applies to it as it is.
void follow_arrival(const catalog::Config& config, int32_t entity_id, const std::string& name,
                    bool has_values) {
    admit_to_column_lists(config, entity_id, name, has_values);
    warn_if_hidden(entity_id, name);
    for (const Superseded& column : superseded_columns(config, config.entity(entity_id))) {
        if (column.successor == name) {
            pg::report(WARNING, column.problem, column.fix);
        }
    }
}

// Null for a table that is no entity, without loading the configuration.
catalog::ConfigPtr config_with(Oid relid) {
    const catalog::ConfigPtr config = entity_id_of(relid) != 0 ? catalog::current_config() : nullptr;
    return config != nullptr && config->find_entity(relid) != nullptr ? config : nullptr;
}

}  // namespace

void follow_column_changes(const Ddl& ddl) {
    for (const ColumnBefore& column : ddl.dropped_columns) {
        if (const catalog::ConfigPtr config = config_with(column.relid)) {
            follow_drop({*config, *config->find_entity(column.relid), column.name}, column, ddl.cascade);
        }
    }
    for (const ColumnBefore& column : ddl.changed_columns) {
        const char* name = pg::call([&] {
            return get_atttype(column.relid, column.attnum) == InvalidOid
                       ? nullptr
                       : get_attname(column.relid, column.attnum, true);
        });
        const std::string new_name = name != nullptr ? pg::to_utf8(name) : column.name;
        if (const catalog::ConfigPtr config = new_name != column.name ? config_with(column.relid) : nullptr) {
            const catalog::Entity& entity = *config->find_entity(column.relid);
            const bool renamed = !column.name.empty();
            if (renamed) {
                follow_name({*config, entity, column.name, new_name}, column.attnum);
            }
            const catalog::ConfigPtr followed = catalog::current_config();
            follow_arrival(*followed, entity.id, new_name, renamed);
        }
    }
}

void follow_missing_column(int32_t entity_id, const Column& column, Oid replacement) {
    const catalog::ConfigPtr config = catalog::current_config();
    const ColumnChange change{*config, config->entity(entity_id), column.name};
    const std::string lack =
        concat("table ", pg::relation_name(replacement), " has no ", titled("column", column.name));
    hand_over_to_successor(change, column.type);
    if (const Names dependents = drop_dependents(change); !dependents.empty()) {
        throw Error(sqlstate::undefined_column, lack,
                    "Give the column the same name in both tables, or change the configuration first.",
                    concat("It is needed by ", join(dependents, ", "), "."));
    }
    if (change.run("SELECT FROM mdm_events.masked WHERE entity_id = $1 AND column_name = $2").processed > 0) {
        pg::report(WARNING, concat(lack, ", which is masked"),
                   "If its values are in another column now, mask that one in this transaction.");
    }
    follow_name(change, column.attnum);
}

void follow_new_columns(int32_t entity_id) {
    const catalog::ConfigPtr config = catalog::current_config();
    const ShapePtr shape = catalog::shape_of(config->entity(entity_id));
    for (const Column& column : shape->columns) {
        follow_arrival(*config, entity_id, column.name, true);
    }
}

}  // namespace mdm::api
