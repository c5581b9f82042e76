// When a delivery worker sends a busy publisher to a borrowed lane, and when it gives such a lane back.
// runtime/lanes.h has the protocol.
#pragma once

#include "worker/delivery/load_meter.h"
#include "worker/runtime/shmem.h"
#include "worker/served_publisher.h"

namespace mdm::worker {

class Borrowing {
  public:
    Borrowing(Database& database, Lane& lane, ServedPublishers& served)
        : database_(database), lane_(lane), served_(served) {}

    LoadMeter& load() { return load_; }

    enum class Progress : uint8_t {
        none,
        chosen,  // a publisher has begun to finish what it has taken
        left,    // it is no longer served here, and may or may not have got a lane
    };
    // In a home lane, after each round. One leaves at a time, so that the load is measured again in between.
    Progress send_one_away(const std::vector<int32_t>& competitors);
    // In a borrowed lane, after each round. Returns true once the lane is given back. The worker then exits.
    bool give_lane_back();

  private:
    Database& database_;
    Lane& lane_;
    ServedPublishers& served_;
    LoadMeter load_{steady_now()};
};

}  // namespace mdm::worker
