#include "pg/inheritance.h"

#include "core/text.h"
#include "pg/scan.h"

extern "C" {
#include <access/stratnum.h>
#include <catalog/pg_class.h>
#include <catalog/pg_inherits.h>
#include <utils/fmgroids.h>
#include <utils/lsyscache.h>
}

namespace mdm::pg {

std::vector<Oid> table_and_ancestors(Oid relid) {
    std::vector<Oid> tables{relid};
    for (size_t i = 0; i < tables.size(); ++i) {
        ScanKeyData key;
        call([&] {
            ScanKeyInit(&key, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ,
                        ObjectIdGetDatum(tables[i]));
        });
        scan_index(InheritsRelationId, InheritsRelidSeqnoIndexId, nullptr, {&key, 1}, [&](const Tuple& row) {
            if (const Oid parent = row.oid("inhparent"); std::ranges::find(tables, parent) == tables.end()) {
                tables.push_back(parent);
            }
            return true;
        });
    }
    return tables;
}

std::vector<Oid> table_and_partitions(Oid relid) {
    const List* found = call([&] {
        return get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE
                   ? find_all_inheritors(relid, AccessShareLock, nullptr)
                   : lappend_oid(NIL, relid);
    });
    std::vector<Oid> tables(list_length(found));
    std::ranges::transform(std::span(found->elements, tables.size()), tables.begin(), &ListCell::oid_value);
    return tables;
}

// The planner expects many rows of a recursive query, and would read whole catalogs to join them. Of an array
// it expects few.
std::string with_tables_below(std::string_view tables) {
    return concat("WITH RECURSIVE walk(relid) AS (SELECT ", tables,
                  " UNION SELECT inhrelid FROM pg_inherits JOIN walk ON inhparent = relid), ",
                  "below(relid) AS (SELECT unnest(ARRAY(TABLE walk))), ",
                  // OFFSET keeps the planner from reading all of pg_class, for each of many tables in turn.
                  "class_below AS (SELECT * FROM below, LATERAL (SELECT * FROM pg_class WHERE oid = relid "
                  "OFFSET 0) c) ");
}

}  // namespace mdm::pg
