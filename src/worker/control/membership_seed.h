// Keeps the stored membership in step with the configuration.
//
// Capture is its only writer. To start it off, the rows that are there already are sent through the WAL,
// under a lock that keeps writers away. So capture meets exactly the state at that commit, at that commit.
#pragma once

#include "catalog/config.h"

namespace mdm::worker {

// After a change to the configuration: seeds each master that is newly tracked or now defined differently.
void follow_master_data(const catalog::Config& before, const catalog::Config& now);
// Seeds the masters that this handler's publishers need. With no handler, the stream is new: all of them.
void reseed_memberships(const catalog::Handler* handler);

}  // namespace mdm::worker
