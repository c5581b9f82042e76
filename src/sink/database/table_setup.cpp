#include "sink/database/table_setup.h"

#include "core/target_pattern.h"
#include "pg/sql.h"
#include "pg/text.h"
#include "pg/user_code.h"
#include "sink/database/target.h"

extern "C" {
#include <catalog/namespace.h>
#include <utils/lsyscache.h>
}

namespace mdm::sink::database {

namespace {

void check_privileges(const Spec& spec, const OutputTable& table, Oid owner) {
    pg::role_to_write(owner, table.relid);
    const bool expires = read_retention(spec).has_value();
    const pg::ResultRow allowed = pg::query(R"(
        SELECT has_schema_privilege($1, relnamespace, 'USAGE') AND has_any_column_privilege($1, oid, 'INSERT')
          AND (NOT $3 OR has_table_privilege($1, oid, 'DELETE') AND has_any_column_privilege($1, oid, 'SELECT'))
        FROM pg_class
        WHERE oid = $2)",
                                            {owner, table.relid, expires})
                                      .rows.at(0);
    if (!allowed.boolean(0)) {
        throw Error(sqlstate::insufficient_privilege,
                    concat("the handler's owner ", in_quotes(pg::role_name(owner)),
                           " may not write to target table ", table.name),
                    concat("Grant it ", expires ? "SELECT, INSERT and DELETE" : "INSERT",
                           " on the table, and USAGE on its schema."));
    }
    if (expires && (table.find("seq") == nullptr || table.find("published_at") == nullptr)) {
        spec.publisher_options.refuse("retention",
                                      concat("needs the columns seq and published_at in ", table.name));
    }
}

void set_up_table(const Spec& spec, const ResolvedTarget& place, const TableLayout* layout) {
    const catalog::Handler& handler = spec.config.handler_of(spec.publisher);
    std::optional<OutputTable> table = open_table(place);
    if (!table) {
        table = create_table(place, layout, handler.owner);
    }
    check_not_captured(table->relid, captured_tables(spec.config, handler), handler);
    // A table that is new to the publisher must fit as it is, unless it looks like one of ours.
    const bool ours = layout != nullptr && !spec.publisher.target_schema.empty() &&
                      (!layout->key.empty() || table->find("has_event") != nullptr);
    if (ours) {
        table = widened(std::move(*table), *layout, handler.owner);
    }
    check_columns(*table, layout);
    check_privileges(spec, *table, handler.owner);
}

// The schema in which the caller's search path finds the table, else the one where it would be made.
std::string find_schema(const std::string& table) {
    const char* name = pg::to_server(table);
    const Oid schema = pg::call([&] { return get_rel_namespace(RelnameGetRelid(name)); });
    return OidIsValid(schema) ? pg::schema_name(schema) : creation_schema();
}

// For a format whose `target` is the schema of its tables.
ResolvedTarget set_up_schema(const Spec& spec, const ResolvedTarget& target) {
    if (spec.publisher.target_schema.empty() && !target.schema.empty()) {
        catalog::refuse(spec.publisher,
                        concat("needs a schema as its target, not ", in_quotes(spec.publisher.target)),
                        "Give one name, without a dot.");
    }
    check_name_length("schema", target.name, "Choose a shorter target.");
    const char* name = pg::to_server(target.name);
    if (!OidIsValid(pg::call([&] { return get_namespace_oid(name, true); }))) {
        const Oid owner = spec.config.handler_of(spec.publisher).owner;
        pg::execute(concat("CREATE SCHEMA ", pg::quote_name(target.name), " AUTHORIZATION ",
                           pg::quote_name(pg::role_name(owner))));
    }
    for (const TableLayout& layout : spec.payload.tables) {
        set_up_table(spec, {target.name, layout.target}, &layout);
    }
    return {target.name, target.name};
}

}  // namespace

std::optional<ResolvedTarget> set_up_tables(const Spec& spec) {
    read_retention(spec);
    pg::read_timeout(spec.publisher_options);
    ResolvedTarget target = parse_target(spec.publisher);
    const std::vector<TableLayout>& layouts = spec.payload.tables;
    if (!layouts.empty() && !layouts.front().schema.empty()) {
        return set_up_schema(spec, target);
    }
    std::vector<std::string> names;
    names.reserve(layouts.size());
    for (const TableLayout& layout : layouts) {
        // The format began each name with the target as it was written.
        names.push_back(target.name + layout.target.substr(spec.publisher.target.size()));
    }
    // With nothing watched yet, records has no tables, and no standard one either.
    if (!spec.publisher.traits().table_per_node && layouts.empty()) {
        names = known_routes(spec, target.name);
    }
    if (target.schema.empty()) {
        const bool one_name = !names.empty() && !TargetPattern(target.name).routed();
        target.schema = one_name ? find_schema(names.front()) : creation_schema();
    }
    for (size_t i = 0; i < names.size(); ++i) {
        set_up_table(spec, {target.schema, names[i]}, layouts.empty() ? nullptr : &layouts[i]);
    }
    return target;
}

OutputTable widened(OutputTable table, const TableLayout& layout, Oid handler_owner) {
    const std::string statement = widening_statement(table, layout);
    if (statement.empty()) {
        return table;
    }
    pg::run_user_code(handler_owner, pg::role_to_write(handler_owner, table.relid), table.place.schema,
                      [&] { pg::execute(statement); });
    return open_table(table.place).value_or(table);
}

std::optional<Duration> read_retention(const Spec& spec) {
    const std::optional<Duration> retention = spec.publisher_options.duration("retention");
    const auto is_keyed = [](const TableLayout& layout) { return !layout.key.empty(); };
    if (retention && std::ranges::any_of(spec.payload.tables, is_keyed)) {
        spec.publisher_options.refuse("retention", "does not apply to tables that hold current state");
    }
    return retention;
}

}  // namespace mdm::sink::database
