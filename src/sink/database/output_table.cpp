#include "sink/database/output_table.h"

#include "pg/inheritance.h"
#include "pg/scan.h"
#include "pg/sql.h"
#include "pg/text.h"
#include "sink/database/target.h"

extern "C" {
#include <catalog/namespace.h>
#include <catalog/pg_class.h>
#include <catalog/pg_type.h>
#include <nodes/makefuncs.h>
#include <storage/lockdefs.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/rel.h>
}

namespace mdm::sink::database {

namespace {

using Field = TableLayout::Field;

constexpr std::string_view standard_columns =
    "seq bigint, key jsonb, headers jsonb, value jsonb, published_at timestamptz";

// Some types cannot be read back from their JSON: hstore and others with a form of their own, and arrays of
// JSON, whose elements can look like further dimensions. Others must not be: an array, a composite or a range
// can hold a domain, whose checks would run with the rights of whoever writes the table.
Field storable(Field field) {
    constexpr std::string_view unfit = R"(
        SELECT FROM pg_type t JOIN pg_type part ON part.oid IN (t.oid, t.typelem)
        WHERE t.oid = $1
          AND (part.typtype NOT IN ('b', 'e')
               OR EXISTS (SELECT FROM pg_cast WHERE castsource = part.oid AND casttarget = 'json'::regtype)))";
    constexpr std::array<Oid, 4> ambiguous{JSONARRAYOID, JSONBARRAYOID, INT2VECTOROID, OIDVECTOROID};
    if (std::ranges::count(ambiguous, field.type) > 0 ||
        (field.type >= FirstNormalObjectId && !pg::query(unfit, {field.type}).rows.empty())) {
        return {field.name, JSONBOID, -1};
    }
    return field;
}

std::string definition(const Field& field) {
    check_name_length("column", field.name, "Rename the source column, or leave it out of the publisher.");
    const Field stored = storable(field);
    return concat(pg::quote_name(field.name), ' ', pg::type_name(stored.type, stored.typmod));
}

// Whether a column of the first type takes every value of the second unchanged.
bool holds(Oid type, int32 typmod, Oid other, int32 other_typmod) {
    constexpr std::array<Oid, 4> numbers{INT2OID, INT4OID, INT8OID, NUMERICOID};
    if (type == other) {
        return typmod == -1 || typmod == other_typmod ||
               (type == VARCHAROID && other_typmod != -1 && typmod > other_typmod);
    }
    if (type == TEXTOID || type == JSONOID || type == JSONBOID) {
        return true;
    }
    const auto* rank = std::ranges::find(numbers, type);
    return rank != numbers.end() && std::ranges::find(numbers, other) < rank && typmod == -1;
}

bool holds(const OutputTable::Column& column, const Field& field) {
    int32 typmod = column.typmod;
    const Oid base = pg::call([&] { return getBaseTypeAndTypmod(column.type, &typmod); });
    return holds(base, typmod, field.type, field.typmod);
}

std::string wider_type(const OutputTable::Column& column, const Field& field) {
    if (holds(field.type, field.typmod, column.type, column.typmod)) {
        return pg::type_name(field.type, field.typmod);
    }
    return holds(field.type, -1, column.type, column.typmod) ? pg::type_name(field.type, -1) : "text";
}

// The column's values in the wider type. A cast from a user's type is that user's code, so none is used.
std::string converted(const OutputTable::Column& column, const Field& field, const std::string& type) {
    std::string value = pg::quote_name(column.name);
    if (column.type >= FirstNormalObjectId && column.type != field.type) {
        value =
            concat("CASE WHEN pg_catalog.num_nulls(", value, ") = 0 THEN pg_catalog.concat(", value, ") END");
    }
    return type == "json" || type == "jsonb" ? concat("pg_catalog.to_", type, '(', value, ')')
                                             : concat(value, "::", type);
}

void check_standard_columns(const OutputTable& table) {
    const auto expect = [&](std::string_view name, std::initializer_list<Oid> types) {
        const OutputTable::Column* column = table.find(name);
        const std::string hint =
            concat("Give the table the columns (", standard_columns, "), or name a new table as the target.");
        if (column == nullptr) {
            throw mdm::Error(sqlstate::undefined_column,
                             concat("target table ", table.name, " has no column ", in_quotes(name)), hint);
        }
        if (std::ranges::find(types, column->type) == types.end()) {
            throw mdm::Error(sqlstate::datatype_mismatch,
                             concat("column ", in_quotes(name), " of target table ", table.name, " has type ",
                                    column->type_name, ", not ", pg::type_name(*types.begin(), -1)),
                             hint);
        }
    };
    expect("seq", {INT8OID, INT4OID});
    expect("key", {JSONBOID, JSONOID, TEXTOID});
    expect("headers", {JSONBOID, JSONOID, TEXTOID});
    expect("value", {JSONBOID, JSONOID, TEXTOID, XMLOID});
    expect("published_at", {TIMESTAMPTZOID});
}

std::string column_definitions(const TableLayout* layout) {
    std::vector<std::string> columns;
    const bool is_log = layout == nullptr || layout->key.empty();
    if (is_log) {
        columns.emplace_back("seq bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY");
    }
    if (layout == nullptr) {
        columns.emplace_back("key jsonb, headers jsonb, value jsonb");
    } else {
        std::ranges::transform(layout->fields, std::back_inserter(columns), definition);
    }
    if (is_log) {
        columns.emplace_back("published_at timestamptz");
    } else {
        std::vector<std::string> key;
        std::ranges::transform(layout->key, std::back_inserter(key), pg::quote_name);
        columns.push_back(concat("PRIMARY KEY (", join(key, ", "), ')'));
    }
    return join(columns, ", ");
}

}  // namespace

const OutputTable::Column* OutputTable::find(std::string_view column) const {
    const auto found = std::ranges::find(columns, column, &Column::name);
    return found == columns.end() ? nullptr : &*found;
}

std::optional<OutputTable> open_table(const ResolvedTarget& place) {
    check_name_length("table", place.name, "Choose a shorter target.");
    char* schema = pg::to_server(place.schema);
    char* name = pg::to_server(place.name);
    OutputTable table;
    table.place = place;
    table.name = quoted(place);
    table.relid =
        pg::call([&] { return RangeVarGetRelid(makeRangeVar(schema, name, -1), RowExclusiveLock, true); });
    if (!OidIsValid(table.relid)) {
        return std::nullopt;
    }
    const pg::Table opened(table.relid, NoLock);
    const FormData_pg_class& form = *opened.get()->rd_rel;
    const bool holds_rows = form.relkind == RELKIND_RELATION || form.relkind == RELKIND_PARTITIONED_TABLE ||
                            form.relkind == RELKIND_FOREIGN_TABLE;
    if (!holds_rows || form.relpersistence == RELPERSISTENCE_TEMP) {
        throw mdm::Error(sqlstate::wrong_object_type,
                         concat("target ", table.name, " is not an ordinary table"),
                         "Name a table that is not temporary, or a new one.");
    }
    for (int i = 0; i < form.relnatts; ++i) {
        const FormData_pg_attribute& column = *TupleDescAttr(RelationGetDescr(opened.get()), i);
        if (!column.attisdropped) {
            table.columns.push_back({pg::to_utf8(NameStr(column.attname)), column.atttypid, column.atttypmod,
                                     pg::type_name(column.atttypid, column.atttypmod),
                                     column.atthasdef || column.attidentity != '\0'});
        }
    }
    return table;
}

OutputTable create_table(const ResolvedTarget& place, const TableLayout* layout, Oid owner) {
    const std::string statement =
        concat("CREATE TABLE ", quoted(place), " (", column_definitions(layout), ')');
    try {
        pg::execute(statement);
    } catch (const mdm::Error& error) {
        // Never permanent: no message is at fault.
        throw mdm::Error(
            error.permanent() ? sqlstate::not_in_prerequisite_state : error.code(),
            concat("cannot create target table ", quoted(place), ": ", error.message()),
            "Make the table yourself, or give a target in a schema where the handler's owner can create one.",
            error.detail());
    }
    if (GetUserId() != owner) {
        pg::execute(
            concat("ALTER TABLE ", quoted(place), " OWNER TO ", pg::quote_name(pg::role_name(owner))));
    }
    std::optional<OutputTable> table = open_table(place);
    if (!table) {
        throw mdm::Error(sqlstate::internal_error,
                         concat("table ", quoted(place), " vanished as it was made"));
    }
    return std::move(*table);
}

void check_columns(const OutputTable& table, const TableLayout* layout) {
    if (layout == nullptr) {
        check_standard_columns(table);
        return;
    }
    for (const Field& field : layout->fields) {
        const OutputTable::Column* column = table.find(field.name);
        if (column != nullptr && holds(*column, field)) {
            continue;
        }
        throw mdm::Error(
            column == nullptr ? sqlstate::undefined_column : sqlstate::datatype_mismatch,
            column == nullptr
                ? concat("target table ", table.name, " has no column ", in_quotes(field.name))
                : concat("column ", in_quotes(field.name), " of target table ", table.name, " has type ",
                         column->type_name, ", not ", pg::type_name(field.type, field.typmod)),
            "Give the table the columns that the format publishes, or name a new table as the target.");
    }
}

std::string widening_statement(const OutputTable& table, const TableLayout& layout) {
    std::vector<std::string> changes;
    for (const Field& field : layout.fields) {
        const OutputTable::Column* column = table.find(field.name);
        if (column == nullptr) {
            changes.push_back("ADD " + definition(field));
        } else if (!holds(*column, field)) {
            const std::string type = wider_type(*column, storable(field));
            changes.push_back(concat("ALTER ", pg::quote_name(field.name), " TYPE ", type, " USING ",
                                     converted(*column, field, type)));
        }
    }
    return changes.empty() ? "" : concat("ALTER TABLE ", table.name, ' ', join(changes, ", "));
}

std::set<Oid> captured_tables(const catalog::Config& config, const catalog::Handler& handler) {
    std::set<Oid> captured;
    for (const int32_t entity : config.entities_of(handler)) {
        captured.insert(config.entity(entity).relid);
    }
    return captured;
}

void check_not_captured(Oid relid, const std::set<Oid>& captured, const catalog::Handler& handler) {
    const auto is_captured = [&](Oid table) { return captured.contains(table); };
    if (std::ranges::any_of(pg::table_and_ancestors(relid), is_captured) ||
        std::ranges::any_of(pg::table_and_partitions(relid), is_captured)) {
        throw mdm::Error(sqlstate::invalid_parameter_value,
                         concat("handler ", in_quotes(handler.name), " captures its own target ",
                                pg::qualified_name(relid)),
                         "Choose another target, or watch this one with another handler.",
                         "Each message would be a new event, without end.");
    }
}

}  // namespace mdm::sink::database
