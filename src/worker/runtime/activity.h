// What this database's workers are doing, for status and flush.
#pragma once

#include <map>

#include "worker/runtime/shmem.h"

namespace mdm::worker {

struct Activity {
    int capture_pid = 0;
    uint64_t captured_lsn = 0;  // all that committed before this is stored
    uint64_t captured_events = 0;
    std::string capture_error;
    Duration capture_silence{};  // how long a sign of life has been overdue
    struct Delivery {
        LaneKey lane;
        int pid = 0;  // 0 while it waits for its turn, or cannot start
        std::string error;
        Duration silence{};
        int failures = 0;  // of the workers before it, in a row
    };
    std::vector<Delivery> deliveries;
    std::map<int32_t, std::string> unrecorded_errors;  // by publisher: trouble that its cursor would not take
    bool out_of_workers = false;                       // max_worker_processes is used up
};
Activity activity();

}  // namespace mdm::worker
