// The rows of mdm_events.entity.
#pragma once

#include "api/call.h"
#include "catalog/config.h"

namespace mdm::api {

// The id of the table's entity, which is made with defaults if there is none. Refuses a table that cannot be
// captured. Call it inside a Reconfiguration, which removes the row again if nothing comes to refer to it.
int32_t ensure_entity(Oid relid);
// Call it after deleting nodes, before the configuration is read again. It removes those that were under
// them.
void remove_orphan_nodes();
// An entity is in use while it is defined, or a configuration table has a foreign key that leads to it. This
// needs the configuration lock, or it could remove one that another transaction is about to use.
void remove_unused_entities();
// Removes rows that refer to what is gone, where that changes nothing that any publisher sends.
void remove_debris();

// The table's name or, where another entity of the layer and view has that, its qualified name.
std::string default_entity_name(Oid relid, Layer layer = Layer::instance, std::string_view master_view = {});
bool entity_name_taken(std::string_view name, Oid by_other_than, Layer layer, std::string_view master_view);

}  // namespace mdm::api
