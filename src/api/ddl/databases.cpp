#include "api/ddl/databases.h"

#include "pg/catalog_rows.h"
#include "pg/extension.h"
#include "pg/list.h"
#include "pg/rights.h"
#include "worker/runtime/commit_hook.h"
#include "worker/runtime/holds.h"

extern "C" {
#include <access/xact.h>
#include <catalog/namespace.h>
#include <catalog/pg_authid.h>
#include <catalog/pg_extension.h>
#include <commands/dbcommands.h>
#include <commands/defrem.h>
#include <nodes/parsenodes.h>
#include <utils/acl.h>
#include <utils/syscache.h>
}

namespace mdm::api {
namespace {

bool may_create_databases() {
    const auto role = pg::catalog_row<FormData_pg_authid>(offsetof(FormData_pg_authid, rolconnlimit), [] {
        return SearchSysCache1(AUTHOID, ObjectIdGetDatum(GetUserId()));
    });
    return role.rolsuper || role.rolcreatedb;
}

const char* option_value(const List* options, std::string_view name) {
    for (DefElem* option : pg::elements_of<DefElem>(options)) {
        if (option->defname == name && option->arg != nullptr) {
            return pg::call([&] { return defGetString(option); });
        }
    }
    return nullptr;
}

// Only a copy can be made of the current database; anyone who may create one may copy a template.
void release_named(const char* name, bool copying) {
    const FormData_pg_database database =
        pg::database_row(pg::call([&] { return get_database_oid(name, true); }));
    if (database.oid != InvalidOid && (copying || database.oid != MyDatabaseId) &&
        (pg::acts_as(GetUserId(), database.datdba) || (copying && database.datistemplate))) {
        worker::release_database(database.oid);
    }
}

bool drops_extension(const DropStmt& statement) {
    if (statement.removeType != OBJECT_EXTENSION &&
        (statement.removeType != OBJECT_SCHEMA || statement.behavior != DROP_CASCADE)) {
        return false;
    }
    return std::ranges::any_of(pg::elements_of<String>(statement.objects), [](const String* name) {
        return strcmp(name->sval, pg::extension_name) == 0;
    });
}

bool drops_extension(const DropOwnedStmt& statement) {
    return std::ranges::any_of(pg::elements_of<RoleSpec>(statement.roles), [](const RoleSpec* role) {
        return pg::call([&] { return get_rolespec_oid(role, true); }) == pg::extension_owner();
    });
}

// A worker has to come afterwards, and drop the slot.
void release_for_good() {
    worker::notify_workers_at_commit();
    worker::release_database(MyDatabaseId);
}

// Dropping our tables takes their locks one by one, which could deadlock with a worker that is still there.
template <typename Statement>
void release_before_drop(const Statement& statement) {
    if (pg::extension_oid() != InvalidOid && drops_extension(statement) &&
        pg::is_administrator(GetUserId())) {
        release_for_good();
    }
}

}  // namespace

bool may_need_release(const Node* statement) {
    return IsA(statement, DropStmt) || IsA(statement, DropOwnedStmt) || IsA(statement, CreatedbStmt) ||
           IsA(statement, AlterDatabaseStmt) || IsA(statement, RenameStmt);
}

void release_for(const Node* statement, bool top_level) {
    if (XactReadOnly) {
        return;
    }
    const bool alone = !pg::call([&] { return IsInTransactionBlock(top_level); });
    if (IsA(statement, DropStmt)) {
        release_before_drop(*reinterpret_cast<const DropStmt*>(statement));
    } else if (IsA(statement, DropOwnedStmt)) {
        release_before_drop(*reinterpret_cast<const DropOwnedStmt*>(statement));
    } else if (IsA(statement, CreatedbStmt)) {
        const char* source =
            option_value(reinterpret_cast<const CreatedbStmt*>(statement)->options, "template");
        if (alone && may_create_databases()) {
            release_named(source != nullptr ? source : "template1", true);
        }
    } else if (IsA(statement, AlterDatabaseStmt)) {
        const auto* alter = reinterpret_cast<const AlterDatabaseStmt*>(statement);
        if (alone && option_value(alter->options, "tablespace") != nullptr) {
            release_named(alter->dbname, false);
        }
    } else if (const auto* rename = reinterpret_cast<const RenameStmt*>(statement);
               rename->renameType == OBJECT_DATABASE && may_create_databases()) {
        release_named(rename->subname, false);
    }
}

void release_for_drop(Oid catalog, Oid object) {
    if (catalog == ExtensionRelationId) {
        if (object == pg::extension_oid()) {
            release_for_good();
        }
    } else if (object != MyDatabaseId && !pg::database_row(object).datistemplate) {
        worker::release_database(object);
    }
}

}  // namespace mdm::api
