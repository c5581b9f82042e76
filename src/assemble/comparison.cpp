#include "assemble/comparison.h"

#include "core/text.h"
#include "pg/text.h"

extern "C" {
#include <access/htup_details.h>
#include <access/stratnum.h>
#include <access/transam.h>
#include <catalog/pg_operator.h>
#include <catalog/pg_type.h>
#include <parser/parse_coerce.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/ruleutils.h>
#include <utils/syscache.h>
#include <utils/typcache.h>
}

namespace mdm::assemble {

namespace {

const TypeCacheEntry& operators_of(Oid type) {
    return *pg::call([type] {
        return lookup_type_cache(type, TYPECACHE_EQ_OPR | TYPECACHE_GT_OPR | TYPECACHE_BTREE_OPFAMILY);
    });
}

// A type's owner can make any function its cast, and a domain's checks are code too. Only PostgreSQL's own
// casts, and those that run nothing, may be used with the rights of the handler's owner.
bool coerces(Oid from, Oid to) {
    return pg::call([&] {
        const bool built_in = from < FirstNormalObjectId && to < FirstNormalObjectId;
        return built_in ? can_coerce_type(1, &from, &to, COERCION_IMPLICIT) : IsBinaryCoercible(from, to);
    });
}

// Built-in types are qualified too, since the text is kept, and runs under users' search paths.
std::string type_sql(Oid type) {
    return pg::to_utf8(pg::call([type] {
        return format_type_extended(type, -1, FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
    }));
}

std::string operator_sql(Oid op) {
    return pg::to_utf8(pg::call([op] {
        HeapTuple tuple = SearchSysCache1(OPEROID, ObjectIdGetDatum(op));
        if (!HeapTupleIsValid(tuple)) {
            elog(ERROR, "cache lookup failed for operator %u", op);
        }
        const auto* form = reinterpret_cast<Form_pg_operator>(GETSTRUCT(tuple));
        char* text = psprintf("OPERATOR(%s.%s)", quote_identifier(get_namespace_name(form->oprnamespace)),
                              NameStr(form->oprname));
        ReleaseSysCache(tuple);
        return text;
    }));
}

std::string describe(TableColumn column) {
    return concat("column ", in_quotes(column.column->name), " of ", pg::relation_name(column.relid), " (",
                  type_sql(column.column->type), ")");
}

// An operator that takes any array, enum, range or record takes `type` as it is.
void use_operator(Comparison& comparison, Oid op, Oid type) {
    comparison.op = op;
    pg::call([&] {
        op_input_types(op, &comparison.left_type, &comparison.right_type);
        if (get_typtype(comparison.left_type) == TYPTYPE_PSEUDO) {
            comparison.left_type = type;
            comparison.right_type = type;
        }
    });
}

// Such as integer = bigint, which needs no cast and so can use either side's index.
Oid cross_type_equality(Oid left, Oid right) {
    const TypeCacheEntry& one = operators_of(left);
    const TypeCacheEntry& other = operators_of(right);
    if (one.btree_opf == InvalidOid || one.btree_opf != other.btree_opf ||
        one.btree_opintype == other.btree_opintype) {
        return InvalidOid;
    }
    return pg::call([&] {
        return get_opfamily_member(one.btree_opf, one.btree_opintype, other.btree_opintype,
                                   BTEqualStrategyNumber);
    });
}

// Deterministic collations agree on equality, so the column's own is taken where it can be: its index has it.
Oid choose_collation(const Comparison& comparison, Oid own, Oid referenced) {
    if (!pg::call([&] { return type_is_collatable(comparison.right_type); })) {
        return InvalidOid;
    }
    return own != InvalidOid && is_deterministic(own) && is_deterministic(referenced) ? own : referenced;
}

}  // namespace

std::string Comparison::sql(std::string_view value) const {
    const std::string left =
        expression.empty() ? concat("t.", pg::quote_name(column.name)) : concat('(', expression, ')');
    if (form == Form::contains) {
        return concat(left, " OPERATOR(pg_catalog.@>) ARRAY[", value, "]");
    }
    std::string right = concat('(', value, "::", type_sql(right_type));
    if (collation != InvalidOid) {
        right +=
            concat(" COLLATE ", pg::to_utf8(pg::call([this] { return generate_collation_name(collation); })));
    }
    right += ')';
    if (form == Form::any) {
        return concat(right, ' ', operator_sql(pg::call([this] { return get_commutator(op); })), " ANY (",
                      left, ')');
    }
    return concat(left, "::", type_sql(left_type), ' ', operator_sql(op), ' ', right);
}

Comparison equality(TableColumn column, TableColumn source, Referenced referenced) {
    const TableColumn& key = referenced == Referenced::column ? column : source;
    const Oid key_type = key.column->type;
    const Oid referring_type = (referenced == Referenced::column ? source : column).column->type;
    Comparison comparison{.column = *column.column, .value_type = source.column->type};

    if (const Oid op = cross_type_equality(column.column->type, source.column->type); op != InvalidOid) {
        use_operator(comparison, op, key_type);
    } else if (operators_of(key_type).eq_opr != InvalidOid && coerces(referring_type, key_type)) {
        use_operator(comparison, operators_of(key_type).eq_opr, key_type);
    } else if (operators_of(referring_type).eq_opr != InvalidOid && coerces(key_type, referring_type)) {
        use_operator(comparison, operators_of(referring_type).eq_opr, referring_type);
    } else {
        throw Error(
            sqlstate::wrong_object_type,
            concat(describe(column), " cannot be compared with ", describe(source)),
            "Join columns of one type that has an equality operator, or add a generated column that casts.");
    }
    comparison.collation = choose_collation(comparison, collation_of(column), collation_of(key));
    return comparison;
}

std::vector<Comparison> compare_key(const Shape& shape) {
    std::vector<Comparison> comparisons;
    for (const uint16_t index : shape.key) {
        const TableColumn column{shape.relid, &shape.columns[index]};
        comparisons.push_back(equality(column, column, Referenced::column));
    }
    return comparisons;
}

Comparison greater_than(TableColumn column) {
    const Oid type = column.column->type;
    if (operators_of(type).gt_opr == InvalidOid) {
        throw Error(sqlstate::wrong_object_type, concat(describe(column), " has no order"),
                    "Choose a key whose types can be sorted.");
    }
    Comparison comparison{.column = *column.column, .value_type = type, .collation = collation_of(column)};
    use_operator(comparison, operators_of(type).gt_opr, type);
    return comparison;
}

bool is_deterministic(Oid collation) {
    return collation == InvalidOid ||
           pg::call([collation] { return get_collation_isdeterministic(collation); });
}

Oid collation_of(TableColumn column) {
    return pg::call([&] {
        Oid type = InvalidOid;
        int32 typmod = -1;
        Oid collation = InvalidOid;
        get_atttypetypmodcoll(column.relid, column.column->attnum, &type, &typmod, &collation);
        return collation;
    });
}

bool equal_means_same_text(TableColumn one, TableColumn other) {
    const auto both = [&](std::initializer_list<Oid> types) {
        return std::ranges::count(types, one.column->type) > 0 &&
               std::ranges::count(types, other.column->type) > 0;
    };
    if (both({TEXTOID, VARCHAROID})) {
        return is_deterministic(collation_of(one)) && is_deterministic(collation_of(other));
    }
    return both({INT2OID, INT4OID, INT8OID}) || both({UUIDOID}) || both({DATEOID}) || both({TIMESTAMPOID}) ||
           both({TIMESTAMPTZOID}) || both({BOOLOID}) || both({BYTEAOID});
}

}  // namespace mdm::assemble
