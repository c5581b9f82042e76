#include "pg/rights.h"

#include "pg/extension.h"

extern "C" {
#include <utils/acl.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/rls.h>
}

namespace mdm::pg {

bool acts_as(Oid member, Oid role) {
    return call([&] { return has_privs_of_role(member, role); });
}

bool is_administrator(Oid role) {
    return acts_as(role, extension_owner());
}

ReadAccess read_access(Oid role, Oid relid) {
    return call([&] {
        // This comes first for its error, where the table is gone.
        const bool may_select = pg_class_aclcheck(relid, role, ACL_SELECT) == ACLCHECK_OK;
        const Oid schema = get_rel_namespace(relid);
        if (!OidIsValid(schema) ||
            !DatumGetBool(DirectFunctionCall3(has_schema_privilege_id_id, ObjectIdGetDatum(role),
                                              ObjectIdGetDatum(schema), CStringGetTextDatum("USAGE")))) {
            return ReadAccess::no_usage;
        }
        if (!may_select) {
            return ReadAccess::no_select;
        }
        return check_enable_rls(relid, role, true) == RLS_ENABLED ? ReadAccess::some_rows : ReadAccess::whole;
    });
}

}  // namespace mdm::pg
