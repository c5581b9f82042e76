// A mask hides a value, and the value can be published under more than one name: in a column that the tree
// joins to the masked one, and in the same column of a table that includes the masked table's rows, or whose
// rows it includes.
#pragma once

#include <span>

#include "catalog/config.h"

namespace mdm::catalog {

// A table that was a partition or an inheritance child until the present command.
struct FormerChild {
    uint32_t child = 0;
    uint32_t parent = 0;
};

// The publisher's own masks, then one for each other column that they reach.
std::vector<Mask> masks_in_force(const Config& config, const Publisher& publisher,
                                 std::span<const FormerChild> former_children = {});

// Those of them that change the key of its root's messages.
std::vector<Mask> key_masks(const Config& config, const Publisher& publisher);

bool has_mask(std::span<const Mask> masks, int32_t entity_id, std::string_view column);

}  // namespace mdm::catalog
