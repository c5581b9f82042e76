#include "api/column_names.h"

#include "api/access.h"
#include "api/table_names.h"
#include "api/view_tables.h"
#include "catalog/master_data.h"
#include "pg/text.h"

namespace mdm::api {
namespace {

// Rows of: the former name, the present name of the column that had it, and the kind of the type that has it
// now.
pg::Result taken_names(const catalog::Entity& entity) {
    if (!keeps_former_names()) {
        return {};
    }
    return pg::query(R"(
        SELECT name, current_name, typcategory
        FROM mdm_events.former_column JOIN pg_attribute ON attrelid = $2 AND attname = name::name
        JOIN pg_type t ON t.oid = atttypid
        WHERE entity_id = $1 ORDER BY 1)",
                     {entity.id, entity.relid});
}

// What reads the column that is now `name` and was `former`.
Names readers_of(const catalog::Config& config, const catalog::Entity& entity, const std::string& former,
                 const std::string& name) {
    std::set<std::string> readers;
    const auto in_list = [&](int32_t entity_id, const catalog::ColumnList& columns, const char* what) {
        if (entity_id == entity.id && std::ranges::count(columns, name, &ColumnRef::name) > 0) {
            readers.insert(what);
        }
    };
    const auto in_filter = [&](const catalog::Filter& filter) {
        for (const catalog::Filter::Rename& rename : filter.renames) {
            if (rename.entity_id == entity.id && rename.written == former && rename.current == name) {
                readers.insert("an expression");
            }
        }
    };
    in_list(entity.id, entity.key, "the key");
    for (const auto& [meta, column] : entity.meta) {
        in_list(entity.id, {column}, "a meta column");
    }
    in_filter(entity.deleted_when);
    in_filter(entity.active_when);
    for (const auto& [id, handler] : config.handlers) {
        in_filter(handler.filter);
        if (const catalog::Watch* watch = handler.watch(entity.id)) {
            in_filter(watch->filter);
        }
    }
    for (const auto& [id, publisher] : config.publishers) {
        in_filter(publisher.filter);
        in_filter(publisher.include_when);
        for (const catalog::Node& node : publisher.nodes) {
            if (node.parent >= 0) {
                in_list(node.entity_id, node.own_columns, "a join");
                in_list(publisher.nodes[node.parent].entity_id, node.parent_columns, "a join");
            }
        }
    }
    for (const catalog::Reference& reference : catalog::master_data_of(config).references) {
        in_list(reference.holder_id(), reference.via, "a master-data definition");
        in_list(reference.holder_id(), reference.back_via, "a master-data definition");
    }
    return {readers.begin(), readers.end()};
}

}  // namespace

void record_column_change(int32_t entity_id, const std::string& name,
                          const std::optional<std::string>& new_name) {
    if (!keeps_former_names()) {
        return;
    }
    const std::vector<pg::Param> change{entity_id, name, new_name};
    pg::query(R"(
        DELETE FROM mdm_events.former_column
        WHERE entity_id = $1 AND (name = $2 OR current_name = $2 AND ($3 IS NULL OR name = $3)))",
              change);
    if (new_name) {
        pg::query(R"(
        UPDATE mdm_events.former_column SET current_name = $3
        WHERE entity_id = $1 AND current_name = $2)",
                  change);
        pg::query("INSERT INTO mdm_events.former_column VALUES ($1, $2, $3)", change);
    }
}

void confirm_columns(const catalog::Entity& entity, const Names& columns) {
    for (const pg::ResultRow& row : taken_names(entity).rows) {
        if (std::ranges::count(columns, row.text(1)) > 0) {
            pg::query("DELETE FROM mdm_events.former_column WHERE entity_id = $1 AND name = $2",
                      {entity.id, row.text(0)});
        }
    }
}

bool was_name_of_another(int32_t entity_id, const std::string& name) {
    return keeps_former_names() &&
           !pg::query("SELECT FROM mdm_events.former_column WHERE entity_id = $1 AND name = $2",
                      {entity_id, name})
                .rows.empty();
}

std::optional<std::string> successor_of(const catalog::Entity& entity, const std::string& name, Oid type) {
    for (const pg::ResultRow& row : taken_names(entity).rows) {
        // The type may have been dropped with the column.
        if (row.text(1) == name &&
            pg::query("SELECT FROM pg_type WHERE oid = $1 AND typcategory::text <> $2", {type, row.text(2)})
                .rows.empty()) {
            return row.text(0);
        }
    }
    return std::nullopt;
}

std::vector<Superseded> superseded_columns(const catalog::Config& config, const catalog::Entity& entity) {
    std::vector<Superseded> all;
    for (const pg::ResultRow& row : taken_names(entity).rows) {
        const Names readers = readers_of(config, entity, row.text(0), row.text(1));
        const std::string taken =
            concat(titled("column", row.text(0)), " of ", pg::qualified_name(entity.relid),
                   " has taken the name of ", in_quotes(row.text(1)), ", which is still read by ");
        if (!readers.empty()) {
            all.push_back({row.text(0), taken + join(readers, " and "),
                           "Set an expression again, with the column that you mean. The rest moves to the "
                           "new column when the old one is dropped."});
        }
        for (const auto& [id, view] : config.entities) {
            if (view.view_table(entity.id) != nullptr && view_reads(view.relid, entity.relid, row.text(1)) &&
                !view_reads(view.relid, entity.relid, row.text(0))) {
                all.push_back({row.text(0), taken + "view " + pg::qualified_name(view.relid),
                               "A view stays with a renamed column. Run CREATE OR REPLACE VIEW with the "
                               "column that you mean."});
            }
        }
    }
    return all;
}

}  // namespace mdm::api
