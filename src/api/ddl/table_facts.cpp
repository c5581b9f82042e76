#include "api/ddl/table_facts.h"

#include "pg/catalog_rows.h"
#include "pg/extension.h"
#include "pg/scan.h"

extern "C" {
#include <access/relation.h>
#include <storage/bufmgr.h>
#include <utils/rel.h>
}

namespace mdm::api {

bool is_temporary(Oid relid) {
    return pg::class_row(relid).relpersistence == RELPERSISTENCE_TEMP;
}

bool has_rows(Oid relid) {
    return pg::call([&] {
        Relation table = relation_open(relid, AccessShareLock);
        const bool any = table->rd_rel->relkind == RELKIND_FOREIGN_TABLE ||
                         (table->rd_rel->relkind == RELKIND_RELATION && !RELATION_IS_OTHER_TEMP(table) &&
                          RelationGetNumberOfBlocks(table) > 0);
        relation_close(table, NoLock);
        return any;
    });
}

int32_t entity_id_of(Oid relid) {
    // Work on temporary tables does not wait for whoever has ours locked.
    if (is_temporary(relid)) {
        return 0;
    }
    int32_t id = 0;
    pg::scan_table(pg::own_relation("entity"), nullptr, [&](const pg::Tuple& row) {
        if (row.oid("source") == relid) {
            id = row.integer("id");
        }
    });
    return id;
}

}  // namespace mdm::api
