#include "pg/scan.h"

#include "core/text.h"
#include "pg/text.h"

extern "C" {
#include <access/genam.h>
#include <access/htup_details.h>
#include <access/table.h>
#include <utils/fmgrprotos.h>
#include <utils/rel.h>
}

namespace mdm::pg {

Table::Table(Oid relid, int lock_mode)
    : relation_(call(
          [&] { return lock_mode == NoLock ? RelationIdGetRelation(relid) : table_open(relid, lock_mode); })),
      lock_mode_(lock_mode) {
    if (relation_ == nullptr) {
        throw mdm::Error(sqlstate::undefined_table, concat("there is no table with OID ", relid));
    }
}

Table::~Table() {
    if (!unwinding()) {
        table_close(relation_, lock_mode_ == AccessShareLock ? AccessShareLock : NoLock);
    }
}

Oid Table::primary_key() const {
    call([&] { list_free(RelationGetIndexList(relation_)); });
    if (!OidIsValid(relation_->rd_pkindex)) {
        throw mdm::Error(sqlstate::not_in_prerequisite_state,
                         concat("table ", qualified_name(RelationGetRelid(relation_)), " has no primary key"),
                         "Add it again, as the extension's script defines it.");
    }
    return relation_->rd_pkindex;
}

std::optional<Datum> Tuple::find(const char* column) const {
    for (int i = 0; i < description_->natts; ++i) {
        if (strcmp(NameStr(TupleDescAttr(description_, i)->attname), column) == 0) {
            bool null = false;
            const Datum value = call([&] { return heap_getattr(tuple_, i + 1, description_, &null); });
            return null ? std::nullopt : std::optional(value);
        }
    }
    throw mdm::Error(sqlstate::undefined_column,
                     concat("a table of mdm_events has no column ", in_quotes(column)),
                     "Run ALTER EXTENSION mdm_events UPDATE.");
}

std::string Tuple::text(const char* column) const {
    const auto value = find(column);
    return value ? text_of(*value) : std::string();
}

std::string Tuple::json(const char* column) const {
    const auto value = find(column);
    return value ? json_of(*value) : "";
}

std::optional<std::vector<std::string>> Tuple::texts(const char* column) const {
    const auto value = find(column);
    return value ? std::optional(texts_of(*value)) : std::nullopt;
}

void scan_table(Oid relid, Snapshot snapshot, const std::function<void(const Tuple&)>& visit) {
    const Table table(relid, AccessShareLock);
    SysScanDesc scan =
        call([&] { return systable_beginscan(table.get(), InvalidOid, false, snapshot, 0, nullptr); });
    while (HeapTuple tuple = call([&] { return systable_getnext(scan); })) {
        visit(Tuple(tuple, RelationGetDescr(table.get())));
    }
    call([&] { systable_endscan(scan); });
}

void scan_index(Oid relid, Oid index, Snapshot snapshot, std::span<ScanKeyData> keys,
                const std::function<bool(const Tuple&)>& visit, ScanDirection direction) {
    const Table table(relid, AccessShareLock);
    Relation opened = call([&] { return index_open(index, AccessShareLock); });
    SysScanDesc scan = call([&] {
        return systable_beginscan_ordered(table.get(), opened, snapshot, static_cast<int>(keys.size()),
                                          keys.data());
    });
    while (HeapTuple tuple = call([&] { return systable_getnext_ordered(scan, direction); })) {
        if (!visit(Tuple(tuple, RelationGetDescr(table.get())))) {
            break;
        }
    }
    call([&] {
        systable_endscan_ordered(scan);
        index_close(opened, AccessShareLock);
    });
}

}  // namespace mdm::pg
