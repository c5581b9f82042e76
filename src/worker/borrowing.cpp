#include "worker/borrowing.h"

#include "worker/runtime/lanes.h"

namespace mdm::worker {

Borrowing::Progress Borrowing::send_one_away(const std::vector<int32_t>& competitors) {
    const auto leaving =
        std::ranges::find_if(served_, [](const auto& entry) { return entry.second.is_leaving; });
    if (leaving == served_.end()) {
        const auto chosen = std::ranges::find_if(
            competitors, [&](int32_t id) { return served_.contains(id) && served_.at(id).may_leave_home; });
        if (chosen == competitors.end() || !can_borrow_lane(database_)) {
            return Progress::none;
        }
        served_.at(*chosen).begin_leaving();
        return Progress::chosen;
    }
    if (!leaving->second.pipeline->at_rest()) {
        return Progress::none;
    }
    const int32_t id = leaving->first;
    const int32_t handler_id = leaving->second.handler_id;
    served_.erase(leaving);
    borrow_lane(database_, lane_, handler_id, id);
    load_ = LoadMeter(steady_now());
    return Progress::left;
}

bool Borrowing::give_lane_back() {
    const bool is_over = load_.is_hardly_needed(steady_now()) || borrowed_lanes_are_needed();
    if (!served_.empty()) {
        Served& served = served_.begin()->second;
        if (is_over || !served.may_leave_home) {
            served.begin_leaving();
        }
        if (!served.is_leaving || !served.pipeline->at_rest()) {
            return false;
        }
    } else if (!is_over) {
        return false;
    }
    served_.clear();
    give_back(database_, lane_);
    return true;
}

}  // namespace mdm::worker
