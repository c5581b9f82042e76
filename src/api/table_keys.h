// What the configuration needs to know of a table's columns and keys.
#pragma once

#include "api/call.h"
#include "catalog/config.h"

namespace mdm::api {

// Refuses a repeated name, and one that is not a published column of the table.
void check_columns(Oid relid, const Names& columns);
Names names_of(const catalog::ColumnList& columns);
// Whether a unique index lies within these columns.
bool is_unique(Oid relid, const Names& columns, bool and_not_null);
// The entity's key, or else the table's primary key; empty for none.
Names key_columns(const catalog::Config& config, Oid relid);

// A key as users write it ('{"id": 7}', or '7' for a single column), packed as in core/row.h. Values are
// cast to their columns' types, so '"7"' gives the same.
std::string packed_key_of(const catalog::Entity& entity, Datum jsonb);

}  // namespace mdm::api
