// A view that is a publisher's root is an entity, whose key is the view's. The rows of mdm_events.view_table
// say which tables it reads, since capture cannot look into a view as it was.
#pragma once

#include "catalog/config.h"
#include "pg/fence.h"

namespace mdm::api {

bool is_view(Oid relid);
// Directly, or through other views. With a column, whether it names that one.
bool view_reads(Oid view, Oid table, const std::optional<std::string>& column = {});

// For a WITH query that PostgreSQL computes whole, whichever keys are asked for.
std::string computed_whole_problem(Oid view, const std::string& with_query);
std::string computed_whole_fix(const std::string& with_query);

// Locks what the view reads, as lock_tables_ahead does for a tree.
void lock_view_ahead(Oid relid);

// Each of these runs inside a Reconfiguration, and refuses a view that cannot be followed.

// The id of the view's entity, which is made if there is none.
int32_t ensure_view_entity(const catalog::Config& config, Oid relid);
// After its definition has changed, or may have. Its key and its root tables have to stay.
void follow_view(int32_t entity_id);
// The same, unless it still reads the tables that it is known to. Returns whether it had to.
bool repair_view(int32_t entity_id);
// Asks each of its publishers that has sent anything for a backfill.
void mark_view_reshaped(const catalog::Config& config, int32_t entity_id);

}  // namespace mdm::api
