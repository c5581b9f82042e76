// Follows the columns of an entity that replace_source moves to another table.
#pragma once

#include "catalog/config.h"
#include "pg/fence.h"

namespace mdm::api {

// Before the entity moves, a column that the replacement lacks; afterwards, those it has.
void follow_missing_column(int32_t entity_id, const Column& column, Oid replacement);
void follow_new_columns(int32_t entity_id);

}  // namespace mdm::api
