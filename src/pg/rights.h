// What a role may do.
#pragma once

#include "pg/fence.h"

namespace mdm::pg {

// Whether `member` has all the rights of `role`.
bool acts_as(Oid member, Oid role);
// Whether it is a superuser, or a member of the role that owns the extension.
bool is_administrator(Oid role);

// The first thing that keeps a role from reading all of a table or a view.
enum class ReadAccess : uint8_t { whole, no_usage, no_select, some_rows };
ReadAccess read_access(Oid role, Oid relid);

}  // namespace mdm::pg
