// Says what is wrong with a key, from what its root has and what the target holds. verification.h says why
// that is sound.
#pragma once

#include "worker/verify/authors.h"
#include "worker/verify/tally.h"

namespace mdm::worker::verify {

enum class Problem : uint8_t { missing, stale, extra };
inline constexpr auto problem_names = std::to_array<std::string_view>({"missing", "stale", "extra"});

// A key that has a problem.
struct Finding {
    std::string identity;
    Problem problem;
    std::string root_key;      // unless it is extra
    std::vector<Seen> places;  // where it is extra
};

class Judge {
  public:
    // `floor` is a version that was taken as the round began.
    Judge(const Request& request, uint64_t stream_id, uint64_t floor, bool had_earlier_stream)
        : authors_(request, stream_id, floor, had_earlier_stream),
          stream_id_(stream_id),
          sees_all_(request.sees_all),
          floor_(floor) {}

    Authors& authors() { return authors_; }
    // Takes a version from after the last message was read.
    void set_ceiling(uint64_t version) { ceiling_ = version; }
    uint64_t ceiling() const { return ceiling_; }

    std::optional<Finding> finding_for(const std::string& identity, const Tally::Entry& entry) const;
    // Whether the target has a message of this key that another has sent.
    bool has_stranger(const Tally::Entry& entry) const;

  private:
    bool is_just_sent(const Seen& seen) const;
    std::vector<Seen> places_to_clear(const Tally::Entry& entry) const;

    Authors authors_;
    uint64_t stream_id_;
    bool sees_all_;
    // Messages with versions between these were made during the round.
    uint64_t floor_;
    uint64_t ceiling_ = 0;
};

}  // namespace mdm::worker::verify
