// Whether what a publisher has sent is outdated by a change to its configuration or to its tables.
#pragma once

#include "catalog/config.h"

namespace mdm::api {

// Says that what the publisher has sent was shaped by another configuration, unless it has sent nothing.
// Returns whether it had to.
bool mark_reshaped(const catalog::Publisher& publisher, std::string_view reason);

// Whether the publisher's messages hold this column of the entity.
bool publishes(const catalog::Config& config, const catalog::Publisher& publisher, int32_t entity_id,
               const std::string& column);

// For alter_publisher: asks for a backfill where messages are now spelled otherwise, and for a repair where
// their keys are.
void note_new_spelling(const catalog::Config& config, const catalog::Publisher& now,
                       const catalog::Publisher& old);
bool has_avro_keys(const catalog::Publisher& publisher);

}  // namespace mdm::api
