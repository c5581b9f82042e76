// A dump names a function by its argument types, so the grants in a dump of release 1.0 would not find one
// that has gained an argument since. The old signature cannot stay beside the new, because calls would be
// ambiguous.
#pragma once

#include "pg/fence.h"

extern "C" {
#include <nodes/plannodes.h>
}

namespace mdm::api {

// The plan itself or, for a GRANT or REVOKE that has such a signature, a copy that goes by the function's
// name alone. It is not fenced.
PlannedStmt* without_former_signatures(PlannedStmt* plan);

}  // namespace mdm::api
