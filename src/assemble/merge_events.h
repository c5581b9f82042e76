// Which of a master's events can have changed the merge history.
#pragma once

#include <span>

#include "catalog/merge_history.h"
#include "core/membership/steps.h"

namespace mdm::assemble {

// A merge is inferred when its loser is removed, and ends when the loser's key is taken again.
bool may_change_merges(const Event& event);

// The masters that have ever lost, among those which such events are about. Each has the last of its events.
std::map<std::string, const Event*> touched_losers(int32_t master_id, std::span<const Event* const> events);

}  // namespace mdm::assemble
