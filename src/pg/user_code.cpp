#include "pg/user_code.h"

#include "core/text.h"
#include "pg/backend.h"
#include "pg/catalog_rows.h"
#include "pg/extension.h"
#include "pg/inheritance.h"
#include "pg/rights.h"
#include "pg/text.h"
#include "pg/transaction.h"

extern "C" {
#include <access/htup_details.h>
#include <access/xact.h>
#include <catalog/pg_authid.h>
#include <catalog/pg_namespace.h>
#include <commands/trigger.h>
#include <utils/acl.h>
#include <utils/memutils.h>
#include <utils/snapmgr.h>
#include <utils/syscache.h>
}

namespace mdm::pg {

namespace {

// The owner, and those who were granted CREATE. It raises PostgreSQL's errors.
List* creators_in(const char* schema) {
    HeapTuple row = SearchSysCache1(NAMESPACENAME, CStringGetDatum(schema));
    if (row == nullptr) {
        return NIL;
    }
    List* creators = lappend_oid(NIL, reinterpret_cast<Form_pg_namespace>(GETSTRUCT(row))->nspowner);
    bool null = false;
    const Datum stored = SysCacheGetAttr(NAMESPACENAME, row, Anum_pg_namespace_nspacl, &null);
    const Acl* grants = null ? nullptr : DatumGetAclP(stored);
    for (int i = 0; grants != nullptr && i < ACL_NUM(grants); ++i) {
        if ((ACLITEM_GET_PRIVS(ACL_DAT(grants)[i]) & ACL_CREATE) != 0) {
            creators = lappend_oid(creators, ACL_DAT(grants)[i].ai_grantee);
        }
    }
    ReleaseSysCache(row);
    return creators;
}

// Whoever can create a function in a schema on the path can capture calls with a better-matching signature.
bool is_safe_on_path(const std::string& schema, Oid role) {
    const char* name = to_server(schema);
    const Oid database_owner = database_row(MyDatabaseId).datdba;
    return !schema.empty() && call([&] {
        const List* creators = creators_in(name);
        for (int i = 0; i < list_length(creators); ++i) {
            const Oid creator = list_nth_oid(creators, i);
            if (creator == ACL_ID_PUBLIC ||
                !has_privs_of_role(creator == ROLE_PG_DATABASE_OWNER ? database_owner : creator, role)) {
                return false;
            }
        }
        return true;
    });
}

bool is_about_a_missing_name(const mdm::Error& error) {
    return error.code() == sqlstate::undefined_table || error.code() == sqlstate::undefined_function ||
           error.code() == sqlstate::undefined_object;
}

// SET CONSTRAINTS ALL. A subtransaction's commit does not undo it, so each run sets it at both ends.
void defer_constraints(bool deferred) {
    const LatestSnapshot snapshot;
    call([&] {
        CommandCounterIncrement();
        UpdateActiveSnapshotCommandId();
        ConstraintsSetStmt statement{.type = T_ConstraintsSetStmt, .constraints = NIL, .deferred = deferred};
        AfterTriggerSetState(&statement);
    });
}

}  // namespace

Oid role_to_run(Oid handler_owner, Oid object_owner, std::string_view object) {
    if (acts_as(object_owner, handler_owner)) {
        return handler_owner;
    }
    if (acts_as(handler_owner, object_owner)) {
        return object_owner;
    }
    throw mdm::Error(
        sqlstate::insufficient_privilege,
        concat(object, " belongs to role ", in_quotes(role_name(object_owner)),
               ", whose code cannot run for the handler's owner ", in_quotes(role_name(handler_owner))),
        "Give both the same owner, or make one role a member of the other.",
        "Neither role has all the rights of the other, so one of them would gain a privilege.");
}

Oid role_to_write(Oid handler_owner, Oid relid) {
    Oid role = handler_owner;
    for (const Oid table : table_and_partitions(relid)) {
        if (const Oid owner = relation_owner(table); owner != role) {
            role = role_to_run(role, owner, "table " + qualified_name(table));
        }
    }
    return role;
}

Duration read_timeout(const Options& options) {
    const Duration timeout = options.duration("timeout").value_or(std::chrono::seconds(60));
    if (timeout < std::chrono::milliseconds(1)) {
        options.refuse("timeout", "must be at least 1 ms");
    }
    return timeout;
}

void run_user_code(Oid handler_owner, Oid role, const std::string& schema,
                   const std::function<void()>& body) {
    const bool restricted = role != handler_owner;
    const bool on_path = is_safe_on_path(schema, role);
    const std::string path = concat("pg_catalog, ", on_path ? quote_name(schema) + ", " : "", "pg_temp");
    const AsRole as_role(role, restricted);
    const LocalSettings settings;
    settings.set("search_path", to_server(path));
    // Restricted mode forbids deferring. At set-up nothing is written, and the caller's modes must stay.
    if (in_worker()) {
        defer_constraints(!restricted);
    }
    try {
        body();
    } catch (const mdm::Error& error) {
        if (on_path || !is_about_a_missing_name(error)) {
            throw;
        }
        throw mdm::Error(
            error.code(), error.message(),
            concat("Qualify the name: schema ", in_quotes(schema),
                   " is not on the search path, because less trusted roles can create objects in it."),
            error.detail());
    }
    if (in_worker() && !restricted) {
        defer_constraints(false);
    }
}

ScratchMemory::ScratchMemory()
    : context_(call([] {
          return AllocSetContextCreate(CurTransactionContext, "mdm_events user code", ALLOCSET_DEFAULT_SIZES);
      })),
      previous_(MemoryContextSwitchTo(context_)) {}

ScratchMemory::~ScratchMemory() {
    MemoryContextSwitchTo(previous_);
    if (!unwinding()) {
        MemoryContextDelete(context_);
    }
}

}  // namespace mdm::pg
