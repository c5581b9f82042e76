// flush(): waits, in the caller's session, until the workers have dealt with all that has committed.
#pragma once

#include <string>
#include <vector>

#include "core/clock.h"

namespace mdm::worker {

// One wait, for all that has committed when it starts.
class Flush {
  public:
    Flush(std::vector<int32_t> publisher_ids, bool backfills);
    // In a transaction. What it still waits for; empty for nothing. Throws where that will never come.
    std::string awaited();
    // How long to wait before asking again.
    Duration pause() const;

  private:
    std::vector<int32_t> remaining_;
    bool backfills_;
    uint64_t lsn_ = 0;
    Tick started_ = steady_now();
};

// Throws unless the workers could do what the session's `function` is to wait for.
void check_may_wait(std::string_view function);

// As the SQL function, for these publishers. Throws on timeout, saying what it waits for.
void flush(const std::vector<int32_t>& publisher_ids, Duration timeout, bool backfills);

// Waits up to 30 seconds for capture to store all that has committed. Returns whether it has.
bool wait_for_capture();

}  // namespace mdm::worker
