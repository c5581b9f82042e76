// A list of published columns follows a rename, and loses a dropped column. It remembers the name that left
// it, so that a column which takes that name is published in its turn.
#include "api/ddl/column_change.h"
#include "api/ddl/notes.h"
#include "api/ddl/shared_rows.h"
#include "api/staleness.h"
#include "api/table_names.h"
#include "catalog/load.h"

namespace mdm::api {
namespace {

constexpr auto column_lists = std::to_array<std::string_view>({"columns", "old_columns"});

// The rows of a table that hold lists: those that meet `condition`, given $1.
struct ListOwners {
    std::string_view table;
    std::string_view condition;
    int32_t id = 0;
};

// With `stays`, the name is that of another table's column too.
void leave_lists(const ListOwners& owners, const std::string& name,
                 const std::optional<std::string>& new_name, bool stays) {
    for (const std::string_view list : column_lists) {
        // The new name goes in after the old one, unless the list has it.
        std::string assignments =
            concat(list, " = ARRAY(SELECT u.name FROM unnest(", list, R"() WITH ORDINALITY l(name, place),
            unnest(ARRAY[l.name, CASE l.name WHEN $2 THEN $3 END]) WITH ORDINALITY u(name, part)
            WHERE u.name IS NOT NULL AND ($4 OR u.name <> $2)
            GROUP BY u.name ORDER BY min(place * 2 + part)))");
        if (!stays && keeps_former_names()) {
            assignments += concat(", former_", list, " = array_remove(former_", list, ", $2) || $2");
        }
        pg::query(concat("UPDATE mdm_events.", owners.table, " SET ", assignments, " WHERE $2 = ANY (", list,
                         ") AND ", owners.condition),
                  {owners.id, name, new_name, stays});
    }
}

// Returns the publishers whose lists have gained it.
std::set<int32_t> enter_lists(const ListOwners& owners, const std::string& name) {
    std::set<int32_t> publishers;
    for (const std::string_view list : column_lists) {
        const std::string table = concat("mdm_events.", owners.table);
        const std::string lacking =
            concat(" WHERE $2 = ANY (former_", list, ") AND $2 <> ALL (", list, ") AND ", owners.condition);
        // Most new columns change nothing here, and an UPDATE of no rows would still count as a change.
        if (pg::query(concat("SELECT FROM ", table, lacking), {owners.id, name}).rows.empty()) {
            continue;
        }
        const std::string sql = concat("UPDATE ", table, " SET ", list, " = ", list, " || $2", lacking,
                                       " RETURNING ", owners.table == "node" ? "publisher_id" : "id");
        for (const pg::ResultRow& row : pg::query(sql, {owners.id, name}).rows) {
            publishers.insert(static_cast<int32_t>(row.integer(0)));
        }
    }
    return publishers;
}

// The lists of a tree's root and nodes each name the columns of one table.
std::array<ListOwners, 2> tree_lists(int32_t entity_id) {
    return {{{"publisher", "root_id = $1", entity_id}, {"node", "entity_id = $1", entity_id}}};
}

// With no root, a publisher's lists name columns of any watched table, so migrations of all those share its
// row.
std::vector<int32_t> rootless_with_lists(const catalog::Config& config, int32_t entity_id) {
    std::vector<int32_t> ids;
    for (const auto& [id, publisher] : config.publishers) {
        if (publisher.root_id == 0 && (publisher.columns || publisher.old_columns) &&
            config.handler_of(publisher).watch(entity_id) != nullptr) {
            ids.push_back(id);
        }
    }
    return ids;
}

}  // namespace

void follow_in_column_lists(const ColumnChange& change) {
    for (const ListOwners& owners : tree_lists(change.entity.id)) {
        leave_lists(owners, change.name, change.new_name, false);
    }
    const auto follow = [entity_id = change.entity.id, name = change.name, new_name = change.new_name](
                            const catalog::Config& config, const catalog::Publisher& publisher) {
        const auto has_it = [&](const catalog::Watch& watch) {
            return watch.entity_id != entity_id &&
                   catalog::shape_of(config.entity(watch.entity_id))->find(name);
        };
        leave_lists({"publisher", "id = $1", publisher.id}, name, new_name,
                    std::ranges::any_of(config.handler_of(publisher).watches, has_it));
    };
    for (const int32_t id : rootless_with_lists(change.config, change.entity.id)) {
        change_publisher_at_commit(id, follow);
    }
}

void admit_to_column_lists(const catalog::Config& config, int32_t entity_id, const std::string& name,
                           bool has_values) {
    if (!keeps_former_names()) {
        return;
    }
    const std::string reason = concat(titled("column", name), " of ",
                                      pg::relation_name(config.entity(entity_id).relid), " was replaced");
    for (const ListOwners& owners : tree_lists(entity_id)) {
        for (const int32_t id : enter_lists(owners, name)) {
            if (has_values) {
                mark_reshaped_at_commit(id, reason);
            }
        }
    }
    for (const int32_t id : rootless_with_lists(config, entity_id)) {
        change_publisher_at_commit(id, [=](const catalog::Config&, const catalog::Publisher& publisher) {
            if (!enter_lists({"publisher", "id = $1", id}, name).empty() && has_values) {
                mark_reshaped(publisher, reason);
            }
        });
    }
}

}  // namespace mdm::api
