// Holds records, such as finished chunks until they can be inserted: in memory, and past a bound in a
// temporary file.
#pragma once

#include "core/buffer.h"
#include "pg/fence.h"

namespace mdm::store {

class Spool {
  public:
    explicit Spool(size_t max_in_memory = 4 << 20) : max_in_memory_(max_in_memory) {}
    Spool(const Spool&) = delete;
    Spool& operator=(const Spool&) = delete;

    void add(std::string_view record);
    // Gives each record, in order.
    void for_each(const std::function<void(std::string_view)>& visit) const;
    // The same, and leaves the spool empty.
    void drain(const std::function<void(std::string_view)>& visit);
    void clear();

  private:
    void spill();

    size_t max_in_memory_;
    Buffer records_;
    int file_ = -1;  // closed by clear(), or when the process exits
    std::vector<size_t> spilled_sizes_;
    int64_t file_size_ = 0;
};

}  // namespace mdm::store
