#include "api/table_names.h"

#include "api/access.h"
#include "api/view_tables.h"
#include "pg/extension.h"

namespace mdm::api {
namespace {

// The start of a query, in which namesake is each row of former_table with the table or view that has that
// name now.
constexpr std::string_view with_namesakes = R"(
    WITH namesake AS (
        SELECT f.ctid AS place, f.entity_id, f.handler_id, nested_by, root_of, c.oid AS relid,
               relkind = 'v' AS is_view, f.handler_id IS NOT NULL AND num_nulls(nested_by, root_of) = 2 AS watched
        FROM mdm_events.former_table f
        JOIN pg_namespace n ON nspname = schema_name::name
        JOIN pg_class c ON relnamespace = n.oid AND relname = table_name::name AND relkind IN ('r', 'p', 'v')))";

bool is_read_by_a_view(int32_t entity_id) {
    return !pg::query("SELECT FROM mdm_events.view_table WHERE entity_id = $1", {entity_id}).rows.empty();
}

// The relation that has the name now.
struct NameHolder {
    std::string name;
    std::string literal;
    bool is_view = false;
    bool is_entity = false;

    std::string title() const { return concat(is_view ? "view " : "table ", name); }
};

void explain_rename(Namesake& namesake, const NameHolder& holder, Oid old_relid, const std::string& old_name,
                    const std::string& old_literal) {
    const bool was_view = is_view(old_relid);
    namesake.problem =
        concat(holder.title(), holder.is_entity ? " has" : " is not captured, though it has",
               " the name of the captured ", was_view ? "view" : "table", " that is now ", old_name,
               holder.is_entity ? ", whose watches and trees have not moved to it" : "");
    if (is_read_by_a_view(namesake.entity_id)) {
        namesake.fix = concat("Run CREATE OR REPLACE VIEW for each published view that reads ", old_name,
                              ". To stay with it, run SELECT mdm_events.replace_source(", old_literal, ", ",
                              old_literal, ");");
        return;
    }
    namesake.fix =
        holder.is_view && !was_view
            ? "Call mdm_events.replace_source with the old table and the one that the view reads. To stay "
              "with the old table, give it as both arguments."
            : concat("SELECT mdm_events.replace_source(", old_literal, ", ", holder.literal,
                     "); -- to stay with the old table, give it as both arguments");
}

void explain_lost_watch(Namesake& namesake, const NameHolder& holder, const std::string& handler,
                        const std::string& handler_literal) {
    namesake.problem =
        concat(holder.title(), " is not captured, though it has the name of a dropped table that ",
               titled("handler", handler), " watched");
    const std::string arguments = concat("(", handler_literal, ", ", holder.literal, ");");
    namesake.fix =
        holder.is_view
            ? concat("Watch the table that the view reads, then run SELECT mdm_events.unwatch", arguments)
            : concat("SELECT mdm_events.watch", arguments,
                     " -- with any filter that it had; or unwatch, to leave it out");
}

void explain_lost_tree(Namesake& namesake, const NameHolder& holder, const std::string& publisher,
                       bool root) {
    namesake.problem = concat(holder.title(), " has the name of a dropped ",
                              holder.is_view && root ? "table or view" : "table", " that was ",
                              root ? "the root" : "in the tree", " of ", titled("publisher", publisher));
    namesake.fix = concat(
        root ? "Create the publisher again, with its tree and masks."
             : "Add it again, and what was under it, with mdm_events.add_child or add_lookup.",
        " To do without, run SELECT mdm_events.replace_source(", holder.literal, ", ", holder.literal, ");");
}

}  // namespace

bool keeps_former_names() {
    return pg::own_relation("former_table") != InvalidOid;
}

void record_former_name(int32_t entity_id, const TableName& name) {
    if (keeps_former_names()) {
        pg::query(R"(
            INSERT INTO mdm_events.former_table (schema_name, table_name, entity_id)
            SELECT $1, $2, $3 EXCEPT SELECT schema_name, table_name, entity_id FROM mdm_events.former_table)",
                  {name.schema, name.table, entity_id});
    }
}

void record_dropped_table(int32_t entity_id, const TableName& name) {
    record_former_name(entity_id, name);
    if (keeps_former_names()) {
        pg::query(R"(
            INSERT INTO mdm_events.former_table
            SELECT schema_name, table_name, entity_id, used.* FROM mdm_events.former_table, (
                SELECT handler_id, NULL::int, NULL::text FROM mdm_events.watched WHERE entity_id = $1
                UNION
                SELECT handler_id, NULL, name FROM mdm_events.publisher WHERE root_id = $1
                UNION
                SELECT handler_id, p.id, NULL FROM mdm_events.publisher p
                JOIN mdm_events.node n ON n.publisher_id = p.id WHERE n.entity_id = $1) used
            WHERE entity_id = $1 AND used.handler_id IN (SELECT id FROM mdm_events.handler))",
                  {entity_id});
    }
}

void forget_former_names(int32_t entity_id) {
    pg::query("DELETE FROM mdm_events.former_table WHERE entity_id = $1", {entity_id});
}

bool forget_dropped_namesake(int32_t handler_id, Oid relid) {
    const std::string sql = concat(with_namesakes, R"(
        DELETE FROM mdm_events.former_table
        WHERE ctid IN (SELECT place FROM namesake WHERE watched AND handler_id = $1 AND relid = $2))");
    return keeps_former_names() && pg::query(sql, {handler_id, relid}).processed > 0;
}

bool forget_namesake_in_trees(Oid relid) {
    const std::string sql = concat(with_namesakes, R"(
        DELETE FROM mdm_events.former_table
        WHERE ctid IN (SELECT place FROM namesake WHERE relid = $1 AND handler_id IS NOT NULL AND NOT watched))");
    return keeps_former_names() && pg::query(sql, {relid}).processed > 0;
}

void forget_unused_table_names() {
    if (!keeps_former_names()) {
        return;
    }
    // A tree's row has also done its work once the namesake is where the dropped table was.
    pg::query(concat(with_namesakes, R"(
        DELETE FROM mdm_events.former_table
        WHERE handler_id IS NULL
              AND entity_id NOT IN (SELECT id FROM mdm_events.entity UNION SELECT entity_id FROM mdm_events.masked)
           OR nested_by IS NOT NULL AND nested_by NOT IN (SELECT id FROM mdm_events.publisher)
           OR ctid IN (
                SELECT place FROM namesake n JOIN mdm_events.entity e ON e.source = relid
                WHERE EXISTS (SELECT FROM mdm_events.node WHERE publisher_id = nested_by AND entity_id = e.id)
                   OR EXISTS (SELECT FROM mdm_events.publisher WHERE name = root_of AND root_id = e.id)))"));
}

bool has_former_name_of(Oid relid, int32_t entity_id) {
    const std::string sql =
        concat(with_namesakes, " SELECT FROM namesake WHERE relid = $1 AND entity_id = $2");
    return keeps_former_names() && !pg::query(sql, {relid, entity_id}).rows.empty();
}

void inherit_masks(int32_t entity_id) {
    // Where two of the earlier tables mask a column, the later table's mask is taken.
    constexpr std::string_view masks = R"(
        SELECT DISTINCT ON (publisher_id, column_name)
               publisher_id, e.id, column_name, method, secret_file, e.source, coalesce(a.attnum, 0)
        FROM mdm_events.entity e JOIN namesake n ON n.relid = e.source AND n.entity_id <> e.id
        JOIN mdm_events.masked m ON m.entity_id = n.entity_id
        LEFT JOIN pg_attribute a ON attrelid = e.source AND attname = column_name
        WHERE e.id = $1 ORDER BY publisher_id, column_name, m.entity_id DESC)";
    // Even an INSERT of no rows would count as a change to the configuration.
    if (!keeps_former_names() || pg::query(concat(with_namesakes, masks), {entity_id}).rows.empty()) {
        return;
    }
    const std::string sql =
        concat(with_namesakes, " INSERT INTO mdm_events.masked ", masks, " ON CONFLICT DO NOTHING");
    if (pg::query(sql, {entity_id}).processed > 0) {
        pg::report(NOTICE, "the table takes over the masks of the one that had its name",
                   "Remove any that you do not want with mdm_events.unmask.");
    }
}

std::vector<Namesake> unsettled_namesakes() {
    if (!keeps_former_names()) {
        return {};
    }
    const pg::Result found = pg::query(concat(with_namesakes, R"(
        SELECT DISTINCT relid, n.entity_id, n.handler_id,
               relid::regclass::text, quote_literal(relid::regclass::text), is_view,
               EXISTS (SELECT FROM mdm_events.entity WHERE source = relid),
               coalesce(e.source::text, root_of, p.name, h.name), quote_literal(coalesce(e.source::text, h.name)),
               e.source::oid, watched, root_of IS NOT NULL
        FROM namesake n
        LEFT JOIN mdm_events.entity e ON e.id = n.entity_id
        LEFT JOIN mdm_events.handler h ON h.id = n.handler_id
        LEFT JOIN mdm_events.publisher p ON p.id = nested_by
        WHERE (e.source <> relid OR h.id IS NOT NULL AND (nested_by IS NULL OR p.id IS NOT NULL))
          AND NOT (watched AND EXISTS (SELECT FROM mdm_events.watched w JOIN mdm_events.entity x ON x.id = w.entity_id
                                       WHERE w.handler_id = h.id AND x.source = relid))
        ORDER BY 1, 2, 3, 8)"));
    std::vector<Namesake> namesakes;
    for (const pg::ResultRow& row : found.rows) {
        Namesake namesake{row.oid(0), static_cast<int32_t>(row.integer(1)),
                          static_cast<int32_t>(row.integer(2))};
        const NameHolder holder{row.text(3), row.text(4), row.boolean(5), row.boolean(6)};
        if (row.boolean(10)) {
            explain_lost_watch(namesake, holder, row.text(7), row.text(8));
        } else if (namesake.handler_id != 0) {
            explain_lost_tree(namesake, holder, row.text(7), row.boolean(11));
        } else if (holder.is_view && view_reads(namesake.relid, row.oid(9))) {
            continue;
        } else {
            explain_rename(namesake, holder, row.oid(9), row.text(7), row.text(8));
        }
        namesakes.push_back(std::move(namesake));
    }
    return namesakes;
}

}  // namespace mdm::api
