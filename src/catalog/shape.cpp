// Shapes from the system catalogs. No table is opened, so a lock on one holds nobody up.
#include "catalog/load.h"
#include "pg/catalog_rows.h"
#include "pg/compat.h"
#include "pg/scan.h"
#include "pg/text.h"

extern "C" {
#include <access/stratnum.h>
#include <catalog/pg_class.h>
#include <catalog/pg_constraint.h>
#include <catalog/pg_index.h>
#include <utils/array.h>
#include <utils/fmgroids.h>
#include <utils/lsyscache.h>
#include <utils/syscache.h>
}

namespace mdm::catalog {

namespace {

FormData_pg_class existing_table(Oid relid) {
    const FormData_pg_class row = pg::class_row(relid);
    if (!OidIsValid(row.oid)) {
        throw Error(sqlstate::undefined_object, concat("the table with OID ", relid, " no longer exists"));
    }
    return row;
}

std::optional<Column> read_column(Oid relid, int16_t attnum) {
    auto row = pg::catalog_row<FormData_pg_attribute>(ATTRIBUTE_FIXED_PART_SIZE,
                                                      [&] { return SearchSysCacheAttNum(relid, attnum); });
    if (!OidIsValid(row.attrelid) || pg::compat::is_virtual(&row)) {
        return std::nullopt;
    }
    Column column{.name = pg::to_utf8(NameStr(row.attname)),
                  .attnum = attnum,
                  .typmod = row.atttypmod,
                  .not_null = row.attnotnull};
    pg::call([&] {
        column.type = getBaseTypeAndTypmod(row.atttypid, &column.typmod);
        const Oid element = get_element_type(column.type);
        column.element_type = OidIsValid(element) ? getBaseType(element) : InvalidOid;
    });
    return column;
}

// Deferrable ones too, which the relation cache leaves out.
ColumnList primary_key(Oid relid) {
    ScanKeyData key;
    pg::call([&] {
        ScanKeyInit(&key, Anum_pg_index_indrelid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
    });
    ColumnList columns;
    pg::scan_index(IndexRelationId, IndexIndrelidIndexId, nullptr, {&key, 1}, [&](const pg::Tuple& row) {
        const auto* index = reinterpret_cast<Form_pg_index>(GETSTRUCT(row.get()));
        for (int i = 0; index->indisprimary && i < index->indnkeyatts; ++i) {
            columns.push_back({.relid = relid, .attnum = index->indkey.values[i]});
        }
        return !index->indisprimary;
    });
    return columns;
}

// From PostgreSQL 18, a column is marked as not null even while that constraint is NOT VALID.
void allow_unvalidated_nulls(Shape& shape) {
    constexpr char not_null_constraint = 'n';
    ScanKeyData key;
    pg::call([&] {
        ScanKeyInit(&key, Anum_pg_constraint_conrelid, BTEqualStrategyNumber, F_OIDEQ,
                    ObjectIdGetDatum(shape.relid));
    });
    const auto visit = [&](const pg::Tuple& row) {
        const auto* constraint = reinterpret_cast<Form_pg_constraint>(GETSTRUCT(row.get()));
        if (constraint->contype == not_null_constraint && !constraint->convalidated) {
            const Datum columns = row.datum("conkey");
            const int16_t attnum = pg::call([&] {
                ArrayType* numbers = DatumGetArrayTypeP(columns);
                return *reinterpret_cast<const int16*>(ARR_DATA_PTR(numbers));
            });
            if (const auto index = shape.find(ColumnRef{.relid = shape.relid, .attnum = attnum})) {
                shape.columns[*index].not_null = false;
            }
        }
        return true;
    };
    pg::scan_index(ConstraintRelationId, ConstraintRelidTypidNameIndexId, nullptr, {&key, 1}, visit);
}

}  // namespace

ShapePtr shape_of(const Entity& entity) {
    const FormData_pg_class table = existing_table(entity.relid);
    Shape shape{.entity_id = entity.id,
                .relid = entity.relid,
                .entity = entity.name,
                .schema = pg::to_utf8(pg::call([&] { return get_namespace_name(table.relnamespace); })),
                .table = pg::to_utf8(NameStr(table.relname)),
                .layer = entity.layer,
                .master_view = entity.master_view};
    for (int16_t attnum = 1; attnum <= table.relnatts; ++attnum) {
        if (auto column = read_column(entity.relid, attnum)) {
            shape.columns.push_back(std::move(*column));
        }
    }
    allow_unvalidated_nulls(shape);
    for (const ColumnRef& column : entity.key.empty() ? primary_key(entity.relid) : entity.key) {
        const auto index = shape.find(column);
        if (!index) {
            shape.key.clear();  // part of a key is no key
            break;
        }
        shape.key.push_back(*index);
    }
    for (const auto& [meta, column] : entity.meta) {
        if (const auto index = shape.find(column)) {
            shape.mapped_meta.emplace_back(meta, *index);
        }
    }
    return seal_shape(shape);
}

Entity default_entity(uint32_t relid) {
    const FormData_pg_class table = existing_table(relid);
    return {.relid = relid, .name = pg::to_utf8(NameStr(table.relname))};
}

}  // namespace mdm::catalog
