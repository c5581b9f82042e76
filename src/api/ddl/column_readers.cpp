// What reads a column by its name: keys, joins, orders, meta columns, labels and expressions.
#include "api/ddl/column_change.h"
#include "api/ddl/notes.h"
#include "api/ddl/shared_rows.h"
#include "api/entity_rows.h"
#include "api/kept_masks.h"
#include "api/staleness.h"
#include "catalog/master_data.h"
#include "expr/filter.h"
#include "pg/extension.h"

namespace mdm::api {
namespace {

using catalog::Config;

// A text array of an entity's column names, and the rows in which they are this entity's.
struct NameList {
    std::string_view table;
    std::string_view column;
    std::string_view condition;
    std::string_view parallel;  // an array that has an element for each name
};
constexpr auto name_lists = std::to_array<NameList>({
    {"entity", "key", "id = $1"},
    {"entity", "meta_columns", "id = $1", "meta_names"},
    {"node", "own_columns", "entity_id = $1"},
    {"node", "parent_columns", under_entity},
    {"node", "order_by", "entity_id = $1", "descending"},
    {"view_table", "key", "entity_id = $1"},
    {"reference", "via", "coalesce(through_id, source_id) = $1"},
    {"reference", "back_via", "through_id = $1"},
});

bool follow_in_name_lists(const ColumnChange& change) {
    uint64_t changed = 0;
    for (const NameList& list : name_lists) {
        // The extension may be waiting for its update.
        if (pg::own_relation(std::string(list.table).c_str()) == InvalidOid) {
            continue;
        }
        std::string assignments =
            concat(list.column, " = array_remove(array_replace(", list.column, ", $2, $3), NULL)");
        if (!list.parallel.empty() && !change.new_name) {
            assignments += concat(", ", list.parallel, " = ARRAY(SELECT u.item FROM unnest(", list.parallel,
                                  ", ", list.column, ") u(item, name) WHERE u.name <> $2)");
        }
        const std::string sql = concat("UPDATE mdm_events.", list.table, " n SET ", assignments,
                                       " WHERE $2 = ANY (", list.column, ") AND ", list.condition);
        changed += change.run(sql).processed;
    }
    return changed > 0;
}

void follow_in_entity_options(const ColumnChange& change) {
    change.run(R"(
        UPDATE mdm_events.entity SET options = (
            SELECT jsonb_object_agg(o.key, CASE
                WHEN o.key IN ('label', 'secondary_label')
                THEN to_jsonb(replace(o.value #>> '{}', '{' || $2 || '}', coalesce('{' || $3 || '}', '')))
                WHEN o.key IN ('fields', 'proposal_columns')
                THEN (SELECT jsonb_strip_nulls(coalesce(
                          jsonb_object_agg(f.key, CASE f.value WHEN $2 THEN $3 ELSE f.value END), '{}'))
                      FROM jsonb_each_text(o.value) f)
                ELSE o.value END)
            FROM jsonb_each(options) o)
        WHERE id = $1 AND options ?| '{label, secondary_label, fields, proposal_columns}')");
    // A proposal table lists only the columns that lack their standard name, as this one now may.
    if (change.new_name && std::ranges::count(catalog::proposal_column_names, change.name) > 0) {
        change.run(R"(
            UPDATE mdm_events.entity
            SET options = jsonb_set(options, ARRAY['proposal_columns', $2], to_jsonb($3))
            WHERE id = $1 AND NOT options -> 'proposal_columns' ? $2)");
    }
}

// The column that `written` stands for in the expression has changed, if it is this one.
bool follow_in_expression(const ColumnChange& change, int32_t expression_id, const std::string& written) {
    const std::vector<pg::Param> key{expression_id, change.entity.id, written};
    constexpr std::string_view match =
        "mdm_events.expression_rename WHERE (expression_id, entity_id, written_name) = ($1, $2, $3)";
    const pg::Result earlier = pg::query(concat("SELECT current_name FROM ", match), key);
    if ((earlier.rows.empty() ? written : earlier.rows[0].text(0)) != change.name) {
        return false;
    }
    pg::query(concat("DELETE FROM ", match), key);
    if (change.new_name != written) {
        pg::query("INSERT INTO mdm_events.expression_rename VALUES ($1, $2, $3, $4)",
                  {expression_id, change.entity.id, written, change.new_name});
    }
    return true;
}

// Whose the expression is, if it is evaluated on this entity's rows; else empty.
std::string expression_owner(const ColumnChange& change, const pg::ResultRow& row) {
    const Config& config = change.config;
    const auto id = [&](size_t column) { return static_cast<int32_t>(row.integer(column)); };
    if (row.null(4) ? !row.null(2) && !config.handlers.contains(id(2)) : !config.publishers.contains(id(4))) {
        return "";
    }
    if (!row.null(4)) {
        const catalog::Publisher& publisher = config.publishers.at(id(4));
        const bool applies = row.text(1) == "include_when" ? publisher.root_id == change.entity.id
                                                           : config.covers(publisher, change.entity.id);
        return applies ? titled("publisher", publisher.name) : "";
    }
    if (row.null(2)) {
        return titled("entity", change.entity.name);
    }
    const catalog::Handler& handler = config.handlers.at(id(2));
    // A disabled publisher's tables count: they are captured again once it is enabled.
    const bool applies =
        handler.watch(change.entity.id) != nullptr ||
        std::ranges::any_of(config.publishers, [&](const auto& entry) {
            return entry.second.handler_id == handler.id && config.covers(entry.second, change.entity.id);
        });
    return applies ? titled("handler", handler.name) : "";
}

}  // namespace

void follow_in_expressions(const ColumnChange& change) {
    const pg::Result expressions = pg::query(R"(
        SELECT id, purpose, handler_id, entity_id, publisher_id, string_agg(text, '' ORDER BY part)
        FROM mdm_events.expression JOIN mdm_events.expression_part ON expression_id = id
        WHERE entity_id IS NULL OR entity_id = $1 GROUP BY id ORDER BY id)",
                                             {change.entity.id});
    for (const pg::ResultRow& row : expressions.rows) {
        const std::string owner = expression_owner(change, row);
        for (const std::string& written : owner.empty() ? Names{} : expr::column_names(row.text(5))) {
            if (follow_in_expression(change, static_cast<int32_t>(row.integer(0)), written) &&
                !change.new_name) {
                pg::report(
                    WARNING, concat(row.text(1), " of ", owner, " needs the dropped ", change.title()),
                    row.text(1) == "filter"
                        ? "The table's events become dead letters. Replace the expression, then call "
                          "mdm_events.redrive."
                        : "Until you replace the expression, a publisher that needs it keeps retrying or "
                          "makes dead letters. Afterwards, call mdm_events.redrive for any of those.");
            }
        }
    }
}

bool follow_in_readers(const ColumnChange& change) {
    // report_silent_changes sees to the key of a table.
    for (const auto& [id, publisher] : change.config.publishers) {
        if (publisher.root_is_view && publisher.root_id == change.entity.id &&
            std::ranges::count(change.entity.key, change.name, &ColumnRef::name) > 0) {
            ask_for_repair_at_commit(id, change.title() + " was renamed");
        }
    }
    follow_in_entity_options(change);
    return follow_in_name_lists(change);
}

Names drop_dependents(const ColumnChange& change) {
    const pg::Result nodes = change.run(concat(R"(
        DELETE FROM mdm_events.node n USING mdm_events.publisher p
        WHERE p.id = n.publisher_id
          AND (n.entity_id = $1 AND $2 = ANY (own_columns) OR $2 = ANY (parent_columns) AND )",
                                               under_entity, ") RETURNING n.name, p.name, p.id"));
    remove_orphan_nodes();
    if (!nodes.rows.empty()) {
        keep_masks(change.config);
    }
    Names dependents;
    if (change.run("UPDATE mdm_events.entity SET key = NULL WHERE id = $1 AND $2 = ANY (key)").processed >
        0) {
        dependents.push_back(concat("the key of ", titled("entity", change.entity.name)));
    }
    // A definition is several references, and part of one is of no use.
    const pg::Result definitions = change.run(R"(
        WITH gone AS (
            DELETE FROM mdm_events.reference r USING mdm_events.reference hit
            WHERE coalesce(hit.through_id, hit.source_id) = $1 AND $2 = ANY (hit.via || hit.back_via)
              AND r.source_id = hit.source_id AND (r.id = hit.id OR 'master' NOT IN (r.kind, hit.kind))
            RETURNING r.source_id)
        SELECT name FROM mdm_events.entity WHERE id IN (TABLE gone))");
    for (const pg::ResultRow& source : definitions.rows) {
        dependents.push_back(concat("the master-data definition of ", titled("entity", source.text(0))));
    }
    const bool affects_all = !dependents.empty();
    const std::string reason = change.title() + " was dropped";
    for (const pg::ResultRow& node : nodes.rows) {
        dependents.push_back(concat(titled("node", node.text(0)), " of ", titled("publisher", node.text(1))));
        mark_stale_at_commit(static_cast<int32_t>(node.integer(2)), reason);
    }
    for (const auto& [id, publisher] : change.config.publishers) {
        if (affects_all ? change.config.covers(publisher, change.entity.id)
                        : publishes(change.config, publisher, change.entity.id, change.name)) {
            mark_reshaped_at_commit(id, reason);
        }
    }
    std::ranges::sort(dependents);
    return dependents;
}

}  // namespace mdm::api
