// The merges of one master entity. Keys are packed. Every query sees the latest committed state, unless
// the history is opened with a snapshot.
//
// A merge stands until record_unmerge is called or its loser comes back. Two parties write the history.
// Sessions write at once, and take turns. Capture writes what it infers some time after the commit, in commit
// order, and never waits for a session. So capture can find calls that were made after the change it is at,
// and leaves those alone: they are the ones whose time is later than that commit, or that the same
// transaction made. Sessions, for their part, can find a merge standing whose loser is back. They can tell
// without capture, since a merge notes whether its transaction left the loser removed.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/reltio_facts.h"
#include "pg/sql.h"

namespace mdm::catalog {

class MergeHistory {
  public:
    using Keys = std::vector<std::string>;
    using Merges = std::map<std::string, Merge>;  // by loser

    // A snapshot is for reading only.
    explicit MergeHistory(int32_t master_id, Snapshot snapshot = nullptr)
        : master_id_(master_id), snapshot_(snapshot) {}

    // The merges that stand for these losers, for their winners in turn, and so on. Each has its final
    // winner.
    Merges upward(const Keys& losers) const;
    // Those that stand into these winners, into their losers in turn, and so on, with no final winner.
    Merges downward(const Keys& winners) const;
    // Every master whose place among the merges can change when these are merged or unmerged: themselves,
    // and what has ever been above or below them.
    Keys relatives(const Keys& masters) const;
    // Those of these that have ever lost, and those whose standing merge left them removed.
    Keys losers_among(const Keys& masters) const;
    Keys removed_among(const Keys& masters) const;
    bool was_merged(const std::string& loser, Instant at) const;
    // Up to `limit` losers, in order.
    Keys losers_after(const std::string& after, int32_t limit) const;
    std::optional<std::string> oldest_standing_loser() const;

    // For sessions.
    void add_called(const Merge& merge) const;
    // Notes that the merges which this transaction has called for leave these losers removed.
    void note_removed(const Keys& losers) const;
    void end_by_return(const std::string& loser) const;
    // Returns whether a merge stood.
    bool unmerge(const std::string& loser) const;
    // Takes a call of record_unmerge for a merge that its loser's return has ended. Returns whether one had.
    bool confirm_return(const std::string& loser) const;

    // For capture. `local_time` is when this server committed the transaction.
    void add_inferred(const Merge& merge, Instant local_time) const;
    void infer_return(const std::string& loser, const Transaction& transaction) const;

  private:
    enum class Direction : uint8_t { up, down };
    std::vector<Merge> walk(const Keys& from, Direction direction, bool standing) const;
    // Notes that the loser of a call that had kept it is now removed. Returns whether there was such a call.
    bool complete_call(const std::string& loser) const;
    Keys select_losers(const Keys& masters, std::string_view condition) const;
    pg::Result query_by_index(std::string_view sql, const std::vector<pg::Param>& params) const;

    int32_t master_id_;
    Snapshot snapshot_;
};

}  // namespace mdm::catalog
