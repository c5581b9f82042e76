// Which delivery worker serves which publisher.
//
// Each publisher has a home lane. When a worker cannot keep up with two of its publishers, and
// max_delivery_workers leaves room, it finishes what it has taken for one of them, and borrows a lane for
// that one alone. The launcher treats it as any other. Its worker gives it back when it has little to do, or
// when its place is needed. Either way the publisher's lock passes from one worker to the other, and the
// cursor says where to go on.
#pragma once

#include "catalog/config.h"
#include "worker/runtime/shmem.h"

namespace mdm::worker {

// Where it is served now.
LaneKey lane_key(const catalog::Handler& handler, const catalog::Publisher& publisher);
// Whether the publisher needs a worker at all, and this is its lane.
bool serves(const Lane& lane, const catalog::Config& config, const catalog::Publisher& publisher);
// Tells the launcher which lanes the configuration needs.
void publish_lanes(Database& database, const catalog::Config& config);

// Users' code runs one delivery at a time for each owner, and publishers that can write to one
// table would number its rows against each other. So those stay at home.
bool may_leave_home(const catalog::Config& config, const catalog::Publisher& publisher);
bool can_borrow_lane(const Database& database);
// It does nothing if that is no longer possible.
void borrow_lane(Database& database, const Lane& home, int32_t handler_id, int32_t publisher_id);
bool borrowed_lanes_are_needed();
void give_back(Database& database, Lane& borrowed);

}  // namespace mdm::worker
