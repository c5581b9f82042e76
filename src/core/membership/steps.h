// What passes between the parts that follow membership. Decoding writes steps; MembershipTracker turns them
// into notices; and format `match360` finds those in Event::annotation.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/clock.h"
#include "core/event.h"

namespace mdm {

// Past this, a master's records are not listed, and the change becomes a dead letter.
inline constexpr size_t max_listed_members = 10'000;

// Marks the event that stands for a call of record_merge or record_unmerge. No notice starts like it.
inline constexpr std::string_view merge_annotation = "merge";
inline bool is_merge_call(const Event& event) {
    return event.annotation == merge_annotation;
}

// What the transaction has said of a master, through record_merge or record_unmerge. Chunks store the number.
enum class MergeCall : uint8_t { none, manual_merge, automatic_merge, unmerge };

struct MembershipStep {
    // Stored in WAL by number.
    enum class Kind : uint8_t {
        record,         // a change to a record that holds its master's key
        linked_record,  // a change to a record whose masters are in a link table
        link,
        master_removed,  // these three have the master in `before`
        master_added,
        merge_called,
        reset,   // forget all of this master entity
        seeded,  // the rows that were there already have all come
        count
    };
    // A row that is absent or soft-deleted has no record.
    struct Side {
        std::string_view record;  // its record_number()
        std::string_view master;  // packed; empty for none
        bool operator==(const Side&) const = default;
    };

    Kind kind = Kind::reset;
    int32_t master_id = 0;  // entities
    int32_t record_id = 0;
    Position position;  // zero for a row that was there when tracking began
    Instant commit_time;
    bool announced = false;   // a publisher wants notices
    bool own_change = false;  // an update changed more than the record's membership
    bool manual = false;      // mdm_events.linkage is 'manual'
    MergeCall call = MergeCall::none;
    Side before;
    Side after;
    // Of a linked record, as JSON, since its links' events lack them.
    std::string_view source_id;
    std::string_view source_system;
    // These three are only of a master that is removed or added.
    uint32_t xid = 0;
    Duration origin_lag{};  // as in Transaction
    std::string_view modified_by;
};

void pack_step(Buffer& out, const MembershipStep& step);
MembershipStep unpack_step(ByteReader& in);

// What one change did to one record's masters. An annotation is a run of these.
struct MembershipNotice {
    // Chunks store these by number.
    enum class Action : uint8_t { create, update, remove, relink, count };
    struct Master {
        std::string_view key;  // packed
        // Record numbers, each followed by a comma.
        std::string_view before;
        std::string_view current;
    };

    Action action = Action::create;
    int32_t master_id = 0;
    int32_t record_id = 0;
    std::string_view record;
    std::string_view source_id;  // as in a step
    std::string_view source_system;
    bool left = false;                 // the record left a master
    bool joined_any = false;           // it joined one that had other records
    MergeCall call = MergeCall::none;  // the merge of a master that it left, or the unmerge of one it joined
    uint64_t too_many = 0;             // the size of a master that is not listed
    std::vector<Master> masters;
};

void pack_notice(Buffer& out, const MembershipNotice& notice);
void unpack_notice(ByteReader& in, MembershipNotice& notice);

}  // namespace mdm
