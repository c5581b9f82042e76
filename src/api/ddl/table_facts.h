// What the hooks ask about a table while a command is changing it.
#pragma once

#include "pg/fence.h"

namespace mdm::api {

// False for one that has been dropped.
bool is_temporary(Oid relid);
// Whether its own storage may hold any.
bool has_rows(Oid relid);
// Of the table's entity, or 0. Unlike loading the configuration, it works halfway through a restore.
int32_t entity_id_of(Oid relid);

}  // namespace mdm::api
