#include "pg/extension.h"

#include "pg/at_commit.h"
#include "pg/catalog_rows.h"
#include "pg/scan.h"

extern "C" {
#include <access/htup_details.h>
#include <catalog/namespace.h>
#include <catalog/pg_class.h>
#include <catalog/pg_extension.h>
#include <commands/extension.h>
#include <storage/lmgr.h>
#include <utils/inval.h>
#include <utils/lsyscache.h>
#include <utils/syscache.h>
}

namespace mdm::pg {

namespace {

// Not the extension's own object, so that it does not conflict with COMMENT or ALTER EXTENSION.
constexpr Oid configuration_lock_object = 0;
constexpr uint16 configuration_lock_part = 0x6d64;

}  // namespace

Oid relation_owner(Oid relid) {
    return class_row(relid).relowner;
}

Oid extension_oid() {
    // pg_extension has no cache before PostgreSQL 18. Our tables come and go with the extension, so the
    // answer stands while this one is the same.
    static Oid known_table = InvalidOid;
    static Oid known_extension = InvalidOid;
    return call([] {
        const Oid schema = get_namespace_oid(extension_name, true);
        const Oid table = OidIsValid(schema) ? get_relname_relid("entity", schema) : InvalidOid;
        if (!OidIsValid(table) || table != known_table) {
            known_extension = get_extension_oid(extension_name, true);
            known_table = OidIsValid(known_extension) ? table : InvalidOid;
        }
        return known_extension;
    });
}

// Where the extension is absent, anyone could make a schema of its name, with anything in it.
Oid own_relation(const char* name) {
    if (!OidIsValid(extension_oid())) {
        return InvalidOid;
    }
    return call([&] {
        const Oid schema = get_namespace_oid(extension_name, true);
        return OidIsValid(schema) ? get_relname_relid(name, schema) : InvalidOid;
    });
}

// The owner of its tables, since pg_extension has no cache and this is asked for every query.
Oid extension_owner() {
    const Oid owner = relation_owner(own_relation("handler"));
    if (!OidIsValid(owner)) {
        throw mdm::Error(sqlstate::undefined_object,
                         "extension \"mdm_events\" is not installed in this database");
    }
    return owner;
}

std::string extension_version() {
    const Oid extension = extension_oid();
    std::string version;
    scan_table(ExtensionRelationId, nullptr, [&](const Tuple& row) {
        if (row.oid("oid") == extension) {
            version = row.text("extversion");
        }
    });
    return version;
}

bool has_own_column(const char* table, const char* column) {
    const Oid relid = own_relation(table);
    return call([&] { return get_attnum(relid, column); }) != InvalidAttrNumber;
}

void lock_configuration() {
    call([] {
        LockDatabaseObject(ExtensionRelationId, configuration_lock_object, configuration_lock_part,
                           ExclusiveLock);
    });
    run_commit_work();
}

bool try_lock_configuration() {
    return call([] {
        LOCKTAG tag;
        SET_LOCKTAG_OBJECT(tag, MyDatabaseId, ExtensionRelationId, configuration_lock_object,
                           configuration_lock_part);
        const bool locked = LockAcquire(&tag, ExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL;
        AcceptInvalidationMessages();
        return locked;
    });
}

}  // namespace mdm::pg
