// What a delivery worker holds for each publisher that it serves.
#pragma once

#include <map>

#include "worker/delivery/pipeline.h"
#include "worker/delivery/server_ports.h"

extern "C" {
#include <storage/lock.h>
}

namespace mdm::worker {

// Keeps two workers off one publisher, as when its handler gets another owner.
class PublisherLock {
  public:
    explicit PublisherLock(int32_t publisher_id) {
        constexpr uint16 own_lock_space = 0x6d64;  // SQL's advisory locks use 1 and 2
        SET_LOCKTAG_ADVISORY(tag_, MyDatabaseId, 0, publisher_id, own_lock_space);
        held_ =
            pg::call([&] { return LockAcquire(&tag_, ExclusiveLock, true, true); }) != LOCKACQUIRE_NOT_AVAIL;
    }
    PublisherLock(const PublisherLock&) = delete;
    PublisherLock& operator=(const PublisherLock&) = delete;
    ~PublisherLock() {
        if (held_ && !pg::unwinding()) {
            LockRelease(&tag_, ExclusiveLock, true);
        }
    }
    bool held() const { return held_; }

  private:
    LOCKTAG tag_{};
    bool held_;
};

struct Served {
    std::unique_ptr<PublisherLock> lock;
    std::string name;
    int32_t handler_id = 0;
    bool may_leave_home = false;
    bool is_leaving = false;  // for a borrowed lane, or from one
    std::unique_ptr<ServerPorts> ports;
    std::unique_ptr<Pipeline> pipeline;  // destroyed before its ports

    void begin_leaving() {
        is_leaving = true;
        pipeline->finish_taken();
    }
};

using ServedPublishers = std::map<int32_t, Served>;

}  // namespace mdm::worker
