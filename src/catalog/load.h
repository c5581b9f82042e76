// Reads the configuration tables, with the catalog snapshot and no permission checks: the latest state in an
// ordinary transaction, own changes included, and the state as of the current change while decoding.
#pragma once

#include "catalog/config.h"

namespace mdm::catalog {

// Empty where the extension is not installed.
ConfigPtr load_config();
// The same, kept until the configuration or a configured table's definition changes. It returns the same
// pointer until then, and is cheap enough to call for every row.
const ConfigPtr& current_config();

// The configuration with the entities and nodes of tables that the present command has dropped, for as long
// as their rows are there. Those entities have no shape.
ConfigPtr load_config_before_drop(std::vector<uint32_t> dropped_tables);

// Whether the role is an administrator, or has a grant of the sink.
bool may_use(const Sink& sink, uint32_t role);

// The entity's present shape, or while decoding, its shape as of the current change.
ShapePtr shape_of(const Entity& entity);
// What a table is, where define_entity has not said otherwise.
Entity default_entity(uint32_t relid);

}  // namespace mdm::catalog
