#include "api/ddl/grants.h"

#include "pg/extension.h"

extern "C" {
#include <nodes/parsenodes.h>
}

namespace mdm::api {
namespace {

bool is_former_signature(const ObjectWithArgs& function) {
    constexpr int arguments_in_first_release = 5;
    return list_length(function.objname) == 2 &&
           strcmp(strVal(linitial(function.objname)), pg::extension_name) == 0 &&
           strcmp(strVal(lsecond(function.objname)), "define_proposals") == 0 &&
           list_length(function.objargs) == arguments_in_first_release;
}

ObjectWithArgs& function_in(const PlannedStmt* grant, int index) {
    return *list_nth_node(ObjectWithArgs, castNode(GrantStmt, grant->utilityStmt)->objects, index);
}

}  // namespace

PlannedStmt* without_former_signatures(PlannedStmt* plan) {
    if (!IsA(plan->utilityStmt, GrantStmt)) {
        return plan;
    }
    const GrantStmt* grant = castNode(GrantStmt, plan->utilityStmt);
    const bool on_functions = grant->targtype == ACL_TARGET_OBJECT &&
                              (grant->objtype == OBJECT_FUNCTION || grant->objtype == OBJECT_ROUTINE);
    for (int i = 0; on_functions && i < list_length(grant->objects); ++i) {
        if (is_former_signature(function_in(plan, i))) {
            plan = static_cast<PlannedStmt*>(copyObjectImpl(plan));
            ObjectWithArgs& function = function_in(plan, i);
            function.objargs = function.objfuncargs = NIL;
            function.args_unspecified = true;
        }
    }
    return plan;
}

}  // namespace mdm::api
