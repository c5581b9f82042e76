// Foreign key discovery.
#include "api/joins.h"

#include "api/access.h"
#include "api/table_keys.h"
#include "catalog/master_data.h"
#include "pg/text.h"

extern "C" {
#include <nodes/value.h>
#include <parser/parse_oper.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/syscache.h>
}

namespace mdm::api {
namespace {

constexpr size_t max_join_columns = INDEX_MAX_KEYS;

struct ForeignKey {
    std::string name;
    Join join;
    bool period = false;  // its last columns are ranges that overlap, and need not be equal
};

// A table that has none of its own takes those that are declared on its partitions.
std::vector<ForeignKey> foreign_keys(Oid referring, Oid referenced) {
    const pg::Result columns = pg::query(R"(
        WITH own AS (SELECT * FROM pg_constraint WHERE contype = 'f' AND conrelid = $1 AND confrelid = $2),
        below AS (SELECT * FROM pg_constraint
                  WHERE contype = 'f' AND confrelid = $2 AND NOT EXISTS (SELECT FROM own)
                    AND conrelid IN (SELECT relid FROM pg_partition_tree($1)))
        SELECT c.conname::text, k.position, a.attname::text, b.attname::text, to_jsonb(c) ->> 'conperiod' = 'true'
        FROM (TABLE own UNION ALL TABLE below) c
        CROSS JOIN unnest(c.conkey, c.confkey) WITH ORDINALITY k(referring, referenced, position)
        JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.conrelid, k.referring)
        JOIN pg_attribute b ON (b.attrelid, b.attnum) = (c.confrelid, k.referenced)
        ORDER BY c.conname, c.oid, k.position)",
                                         {referring, referenced});
    std::vector<ForeignKey> keys;
    for (const pg::ResultRow& row : columns.rows) {
        if (row.integer(1) == 1) {
            keys.push_back({row.text(0), {}, row.boolean(4)});
        }
        keys.back().join.referring.push_back(row.text(2));
        keys.back().join.referenced.push_back(row.text(3));
    }
    return keys;
}

// Records need no foreign key to their master once define_membership has said how they refer to it.
std::vector<ForeignKey> memberships(const catalog::Config& config, Oid referring, Oid referenced) {
    std::vector<ForeignKey> keys;
    for (const catalog::Reference& reference : catalog::master_data_of(config).references) {
        if (reference.kind == catalog::ReferenceKind::master &&
            config.entity(reference.holder_id()).relid == referring &&
            config.entity(reference.target_id).relid == referenced) {
            keys.push_back({"membership", {names_of(reference.via), key_columns(config, referenced)}});
        }
    }
    return keys;
}

bool fits(const ForeignKey& key, const JoinRequest& request) {
    return (!request.constraint_name || key.name == *request.constraint_name) &&
           (!request.via || std::ranges::is_permutation(*request.via, key.join.referring)) &&
           (!request.referenced || std::ranges::is_permutation(*request.referenced, key.join.referenced));
}

std::string list_keys(const std::vector<ForeignKey>& keys) {
    Names described;
    for (const ForeignKey& key : keys) {
        described.push_back(concat(key.name, " (", join(key.join.referring, ", "), ")"));
    }
    return described.empty() ? "" : concat("The foreign keys are: ", join(described, "; "), ".");
}

void check_comparable(Oid referring, const std::string& own, Oid referenced, const std::string& other) {
    const char* own_name = pg::to_server(own);
    const char* other_name = pg::to_server(other);
    const char* types = pg::call([&]() -> const char* {
        const Oid left = get_atttype(referring, get_attnum(referring, own_name));
        const Oid right = get_atttype(referenced, get_attnum(referenced, other_name));
        List* equals = lappend(NIL, makeString(pstrdup("=")));
        if (getBaseType(left) == getBaseType(right)) {
            return nullptr;
        }
        if (Operator found = oper(nullptr, equals, left, right, true, -1); found != nullptr) {
            ReleaseSysCache(found);
            return nullptr;
        }
        return psprintf("Their types are %s and %s.", format_type_be(left), format_type_be(right));
    });
    if (types != nullptr) {
        throw Error(sqlstate::datatype_mismatch,
                    concat(titled("column", own), " cannot be compared with ", titled("column", other)),
                    "Check the order of via and referenced.", pg::to_utf8(types));
    }
}

Join undeclared_join(const catalog::Config& config, Oid referring, Oid referenced,
                     const JoinRequest& request) {
    Join found{request.via.value_or(Names{}), request.referenced.value_or(key_columns(config, referenced))};
    if (found.referring.empty() || found.referring.size() != found.referenced.size()) {
        throw Error(sqlstate::invalid_parameter_value,
                    concat("cannot join ", pg::relation_name(referring), " (", join(found.referring, ", "),
                           ") to ", pg::relation_name(referenced), " (", join(found.referenced, ", "), ")"),
                    "Give via and referenced the same number of columns.");
    }
    if (found.referring.size() > max_join_columns) {
        throw Error(sqlstate::program_limit_exceeded,
                    concat("a join can have at most ", max_join_columns, " columns"), "Join on a key.");
    }
    for (size_t i = 0; i < found.referring.size(); ++i) {
        check_comparable(referring, found.referring[i], referenced, found.referenced[i]);
    }
    return found;
}

}  // namespace

Join find_join(const catalog::Config& config, Oid referring, Oid referenced, const JoinRequest& request) {
    check_columns(referring, request.via.value_or(Names{}));
    check_columns(referenced, request.referenced.value_or(Names{}));
    if (request.constraint_name && (request.via || request.referenced)) {
        throw Error(sqlstate::invalid_parameter_value, "constraint_name cannot go with via or referenced",
                    "Name either the foreign key or the columns.");
    }
    std::vector<ForeignKey> keys = foreign_keys(referring, referenced);
    if (keys.empty()) {
        keys = memberships(config, referring, referenced);
    }
    std::vector<Join> joins;
    const ForeignKey* temporal = nullptr;
    for (const ForeignKey& key : keys) {
        if (fits(key, request) && key.period) {
            temporal = &key;
        } else if (fits(key, request) && std::ranges::find(joins, key.join) == joins.end()) {
            joins.push_back(key.join);
        }
    }
    if (temporal != nullptr && joins.empty()) {
        throw Error(sqlstate::feature_not_supported,
                    concat("cannot follow ", titled("foreign key", temporal->name), ", which has a PERIOD"),
                    "Name its other columns with via and referenced. That joins the rows of every period.",
                    "Tables are joined by equal columns, and its periods only have to overlap.");
    }
    // Where both lists are given, their order pairs the columns, whatever is declared.
    if (request.via && (request.referenced || joins.empty())) {
        return undeclared_join(config, referring, referenced, request);
    }
    if (joins.size() == 1) {
        return joins[0];
    }

    const std::string between =
        concat(" from ", pg::relation_name(referring), " to ", pg::relation_name(referenced));
    if (joins.size() > 1) {
        throw Error(
            sqlstate::ambiguous_column, concat("more than one foreign key leads", between),
            request.via ? "Choose one with constraint_name." : "Choose one with via or constraint_name.",
            list_keys(keys));
    }
    const bool reversed = keys.empty() && !foreign_keys(referenced, referring).empty();
    throw Error(
        sqlstate::undefined_object,
        concat("no foreign key", request.constraint_name ? " " + in_quotes(*request.constraint_name) : "",
               " leads", between),
        reversed ? "One leads the other way. A child refers to its parent; a lookup is referred to."
                 : "Name the referring columns with via.",
        list_keys(keys));
}

}  // namespace mdm::api
