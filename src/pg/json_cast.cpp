#include "pg/json_cast.h"

#include "core/json.h"
#include "core/json_parts.h"
#include "core/text.h"
#include "pg/json_value.h"
#include "pg/row.h"
#include "pg/text.h"
#include "pg/transaction.h"

extern "C" {
#include <access/transam.h>
#include <catalog/pg_type.h>
#include <utils/lsyscache.h>
#include <utils/snapmgr.h>
#include <utils/typcache.h>
}

namespace mdm::pg {
namespace {

// NOLINTNEXTLINE(misc-no-recursion): a type cannot contain itself
bool holds_late_cast(Oid type) {
    check_stack_depth();
    if (type < FirstNormalObjectId || get_typtype(type) == '\0') {
        return false;
    }
    const JsonType& described = json_type(type);
    if (OidIsValid(described.late_cast)) {
        return true;
    }
    if (get_typtype(described.base) != TYPTYPE_COMPOSITE) {
        return holds_late_cast(get_element_type(described.base));
    }
    TupleDesc fields = lookup_rowtype_tupdesc(described.base, -1);
    bool found = false;
    for (int i = 0; i < fields->natts && !found; ++i) {
        found = holds_late_cast(TupleDescAttr(fields, i)->atttypid);
    }
    ReleaseTupleDesc(fields);
    return found;
}

// The plugin, standing alone, has only the catalog's snapshot to offer.
Datum call_with_snapshot(FmgrInfo& function, Datum value) {
    Datum result = 0;
    with_snapshot(true, [&] { result = FunctionCall1(&function, value); });
    return result;
}

}  // namespace

bool has_late_cast(Oid type) {
    return type >= FirstNormalObjectId && call([&] {
               refresh_json_types();
               return holds_late_cast(type);
           });
}

bool has_late_cast(const Shape& shape) {
    return std::ranges::any_of(shape.columns,
                               [](const Column& column) { return has_late_cast(column.type); });
}

// NOLINTBEGIN(misc-no-recursion): as deep as the type's own definition
void JsonCaster::append_cast(std::string& out, Oid type, std::string_view json) {
    if (!has_late_cast(type)) {
        out += json;
        return;
    }
    const JsonType described = call([&] { return json_type(type); });
    const Oid element = call([&] { return get_element_type(described.base); });
    if (OidIsValid(described.late_cast) && json.starts_with('"')) {
        FmgrInfo& function = functions_[described.late_cast];
        if (!OidIsValid(function.fn_oid)) {
            call([&] { fmgr_info_cxt(described.late_cast, &function, functions_memory_.get()); });
        }
        const Datum value = ValueDecoder(described.base, -1).decode(json);
        out += text_of(call([&] { return call_with_snapshot(function, value); }));
    } else if (OidIsValid(element) && json.starts_with('[')) {
        append_elements(out, element, json);
    } else if (!OidIsValid(described.late_cast) && json.starts_with('{')) {
        append_fields(out, described.base, json);
    } else {
        out += json;  // a null, or a value that release 1.0 cast when it stored it
    }
}

void JsonCaster::append_elements(std::string& out, Oid element, std::string_view json) {
    std::string_view separator;
    out += '[';
    for (const std::string_view part : json_parts(json)) {
        out += std::exchange(separator, ",");
        if (part.starts_with('[')) {
            append_elements(out, element, part);
        } else {
            append_cast(out, element, part);
        }
    }
    out += ']';
}

// A field that has been dropped or renamed since the value was stored stays as it is.
void JsonCaster::append_fields(std::string& out, Oid type, std::string_view json) {
    const Oid relid = call([&] { return get_typ_typrelid(type); });
    const std::vector<std::string_view> parts = json_parts(json);
    out += '{';
    for (size_t i = 0; i + 1 < parts.size(); i += 2) {
        const char* name = to_server(json_text(parts[i]));
        out += concat(i > 0 ? "," : "", parts[i], ':');
        append_cast(out, call([&] { return get_atttype(relid, get_attnum(relid, name)); }), parts[i + 1]);
    }
    out += '}';
}
// NOLINTEND(misc-no-recursion)

std::string JsonCaster::run(const Column& column, std::string_view json) {
    scratch_.reset();
    const InMemory in_scratch(scratch_.get());
    // A cast's queries must not find an operator that some other role has put on the search path.
    const LocalSettings settings;
    settings.set("search_path", "pg_catalog, pg_temp");
    std::string out;
    try {
        append_cast(out, column.type, json);
    } catch (const Error& error) {
        // PostGIS gives its errors no code, so they would be tried again for ever.
        if (!error.permanent() && error.code() != sqlstate::internal_error) {
            throw;
        }
        throw mdm::Error(sqlstate::data_exception,
                         concat("could not cast ", in_quotes(column.name), " to json: ", error.message()),
                         "Change the value, or leave the column out of the publisher.");
    }
    return out;
}

Value JsonCaster::cast(const Column& column, Value value, ColumnUse use) {
    if (use == ColumnUse::none || !value.present() || !has_late_cast(column.type)) {
        return value;
    }
    const auto replace = [&] { value = Value::of(values_.emplace_back(run(column, value.json()))); };
    if (use == ColumnUse::needed) {
        replace();
    } else if (const std::optional<mdm::Error> error = attempt(replace)) {
        if (!error->permanent()) {
            throw mdm::Error(*error);
        }
        // The message lists the column as unavailable, which is all that it has room to say.
        value = {.state = Value::State::unavailable};
    }
    return value;
}

Row JsonCaster::cast(const Shape& shape, Row row, std::span<const ColumnUse> uses) {
    std::vector<Value>& copy = rows_.emplace_back(row.size());
    for (size_t i = 0; i < row.size(); ++i) {
        copy[i] = cast(shape.columns[i], row[i], uses.empty() ? ColumnUse::optional : uses[i]);
    }
    return copy;
}

Event JsonCaster::cast(Event event, std::span<const ColumnUse> uses) {
    event.old_row = cast(*event.shape, event.old_row, uses);
    event.new_row = cast(*event.shape, event.new_row, uses);
    return event;
}

}  // namespace mdm::pg
