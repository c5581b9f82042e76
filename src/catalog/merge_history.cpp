#include "catalog/merge_history.h"

#include <set>

#include "core/text.h"
#include "pg/extension.h"
#include "pg/text.h"
#include "pg/transaction.h"

extern "C" {
#include <access/xact.h>
#include <catalog/pg_type.h>
#include <utils/array.h>
}

namespace mdm::catalog {

namespace {

pg::Param key_array(const MergeHistory::Keys& keys) {
    std::vector<Datum> elements;
    elements.reserve(keys.size());
    for (const std::string& key : keys) {
        elements.push_back(pg::bytea_datum(key));
    }
    return {BYTEAARRAYOID, pg::call([&] {
                return PointerGetDatum(construct_array(elements.data(), static_cast<int>(elements.size()),
                                                       BYTEAOID, -1, false, TYPALIGN_INT));
            })};
}

// Applications go on merging between the upgrade of the library and ALTER EXTENSION UPDATE.
bool history_is_updated() {
    return pg::has_own_column("merge_history", "called_in");
}

// Empty where the merges above the first master do not lead to the second.
std::vector<const Merge*> chain_between(const MergeHistory::Merges& above, const std::string& from,
                                        const std::string& to) {
    std::vector<const Merge*> chain;
    for (auto link = above.find(from); link != above.end() && chain.size() < above.size();
         link = above.find(link->second.winner)) {
        chain.push_back(&link->second);
        if (link->second.winner == to) {
            return chain;
        }
    }
    return {};
}

int64_t own_xid() {
    return pg::call([] { return GetTopTransactionId(); });
}

}  // namespace

// The plan is kept, and the table may have been empty when it was made.
pg::Result MergeHistory::query_by_index(std::string_view sql, const std::vector<pg::Param>& params) const {
    const pg::LocalSettings settings;
    settings.set("enable_seqscan", "off");
    return pg::query(sql, params, snapshot_);
}

// A level at a time. A loser's later merge comes after its earlier one.
std::vector<Merge> MergeHistory::walk(const Keys& from, Direction direction, bool standing) const {
    const bool up = direction == Direction::up;
    const std::string sql = concat(R"(
        SELECT loser, winner, type, to_json(match_rules), to_json(merge_rule_uris), merged_at
        FROM mdm_events.merge_history WHERE )",
                                   up ? "loser" : "winner", " = ANY ($2) AND master_id = $1",
                                   standing ? " AND unmerged_at IS NULL" : "", " ORDER BY merged_at");
    const pg::Memory scratch;
    const pg::InMemory in_scratch(scratch.get());

    std::set<std::string> seen(from.begin(), from.end());
    std::vector<Merge> merges;
    for (Keys level(seen.begin(), seen.end()); !level.empty();) {
        const pg::Result found = query_by_index(sql, {master_id_, key_array(level)});
        level.clear();
        for (const pg::ResultRow& row : found.rows) {
            const Merge& merge = merges.emplace_back(Merge{.loser = row.text(0),
                                                           .winner = row.text(1),
                                                           .type = row.text(2),
                                                           .match_rules = row.text(3),
                                                           .merge_rule_uris = row.text(4),
                                                           .merged_at = row.time(5)});
            if (const std::string& next = up ? merge.winner : merge.loser; seen.insert(next).second) {
                level.push_back(next);
            }
        }
    }
    return merges;
}

MergeHistory::Merges MergeHistory::upward(const Keys& losers) const {
    Merges merges;
    for (const Merge& merge : walk(losers, Direction::up, true)) {
        merges[merge.loser] = merge;
    }
    for (auto& [loser, merge] : merges) {
        // The bound ends a cycle, which an inferred merge and a call can make at the same moment.
        std::vector<Merge*> chain{&merge};
        for (auto above = merges.find(merge.winner);
             above != merges.end() && chain.back()->final_winner.empty() && chain.size() <= merges.size();
             above = merges.find(above->second.winner)) {
            chain.push_back(&above->second);
        }
        const Merge& top = *chain.back();
        const std::string last = top.final_winner.empty() ? top.winner : top.final_winner;
        for (Merge* link : chain) {
            link->final_winner = last;
        }
    }
    return merges;
}

MergeHistory::Merges MergeHistory::downward(const Keys& winners) const {
    Merges merges;
    for (const Merge& merge : walk(winners, Direction::down, true)) {
        merges[merge.loser] = merge;
    }
    return merges;
}

MergeHistory::Keys MergeHistory::relatives(const Keys& masters) const {
    std::set<std::string> keys(masters.begin(), masters.end());
    for (const Merge& merge : walk(masters, Direction::up, false)) {
        keys.insert(merge.winner);
    }
    for (const Merge& merge : walk(masters, Direction::down, false)) {
        keys.insert(merge.loser);
    }
    return {keys.begin(), keys.end()};
}

MergeHistory::Keys MergeHistory::select_losers(const Keys& masters, std::string_view condition) const {
    Keys keys;
    if (!masters.empty()) {
        const std::string sql = concat(R"(
            SELECT DISTINCT loser FROM mdm_events.merge_history WHERE loser = ANY ($2) AND master_id = $1 AND )",
                                       condition);
        for (const pg::ResultRow& row : query_by_index(sql, {master_id_, key_array(masters)}).rows) {
            keys.push_back(row.text(0));
        }
    }
    return keys;
}

MergeHistory::Keys MergeHistory::losers_among(const Keys& masters) const {
    return select_losers(masters, "true");
}

MergeHistory::Keys MergeHistory::removed_among(const Keys& masters) const {
    return history_is_updated() ? select_losers(masters, "unmerged_at IS NULL AND loser_removed") : Keys();
}

bool MergeHistory::was_merged(const std::string& loser, Instant at) const {
    return !query_by_index(R"(
        SELECT FROM mdm_events.merge_history WHERE loser = $2 AND master_id = $1
        AND merged_at <= $3 AND (unmerged_at IS NULL OR unmerged_at > $3))",
                           {master_id_, pg::Bytes{loser}, at})
                .rows.empty();
}

MergeHistory::Keys MergeHistory::losers_after(const std::string& after, int32_t limit) const {
    const pg::Result found = pg::query(R"(
        SELECT DISTINCT loser FROM mdm_events.merge_history WHERE master_id = $1 AND loser > $2
        ORDER BY loser LIMIT $3)",
                                       {master_id_, pg::Bytes{after}, limit}, snapshot_);
    Keys keys;
    for (const pg::ResultRow& row : found.rows) {
        keys.push_back(row.text(0));
    }
    return keys;
}

std::optional<std::string> MergeHistory::oldest_standing_loser() const {
    const pg::Result found = pg::query(R"(
        SELECT loser FROM mdm_events.merge_history WHERE master_id = $1 AND unmerged_at IS NULL
        ORDER BY merged_at LIMIT 1)",
                                       {master_id_}, snapshot_);
    return found.rows.empty() ? std::nullopt : std::optional(found.rows[0].text(0));
}

void MergeHistory::add_called(const Merge& merge) const {
    std::vector<pg::Param> values{master_id_,     pg::Bytes{merge.loser}, pg::Bytes{merge.winner},
                                  merge.type,     merge.match_rules,      merge.merge_rule_uris,
                                  merge.merged_at};
    const bool updated = history_is_updated();
    if (updated) {
        values.insert(values.end(), {merge.merged_by, own_xid()});
    }
    pg::query(concat(R"(
        INSERT INTO mdm_events.merge_history VALUES ($1, $2, $3, $4,
        ARRAY(SELECT json_array_elements_text($5::json)), ARRAY(SELECT json_array_elements_text($6::json)), $7)",
                     updated ? ", NULL, $8, $9)" : ")"),
              values);
}

void MergeHistory::note_removed(const Keys& losers) const {
    if (!losers.empty() && history_is_updated()) {
        query_by_index(R"(
            UPDATE mdm_events.merge_history SET loser_removed = true
            WHERE loser = ANY ($2) AND master_id = $1 AND called_in = $3 AND unmerged_at IS NULL)",
                       {master_id_, key_array(losers), own_xid()});
    }
}

void MergeHistory::end_by_return(const std::string& loser) const {
    query_by_index(R"(
        UPDATE mdm_events.merge_history SET unmerged_at = clock_timestamp(), unmerge_inferred = true
        WHERE loser = $2 AND master_id = $1 AND unmerged_at IS NULL AND loser_removed)",
                   {master_id_, pg::Bytes{loser}});
}

bool MergeHistory::unmerge(const std::string& loser) const {
    return query_by_index(R"(
        UPDATE mdm_events.merge_history SET unmerged_at = clock_timestamp()
        WHERE loser = $2 AND master_id = $1 AND unmerged_at IS NULL)",
                          {master_id_, pg::Bytes{loser}})
               .processed > 0;
}

bool MergeHistory::confirm_return(const std::string& loser) const {
    return history_is_updated() && query_by_index(R"(
        UPDATE mdm_events.merge_history SET unmerge_inferred = false
        WHERE loser = $2 AND master_id = $1 AND unmerge_inferred)",
                                                  {master_id_, pg::Bytes{loser}})
                                           .processed > 0;
}

// Both masters were there until this merge, so an earlier one that contradicts it has ended unseen. A later
// call that names the loser shows that this one has ended by now, and it is stored as such. A later call
// elsewhere in a cycle shows only that some loser on it is back, and capture will come to that return.
void MergeHistory::add_inferred(const Merge& merge, Instant local_time) const {
    const Transaction merging{.commit_time = merge.merged_at, .origin_lag = local_time - merge.merged_at};
    const auto is_later = [&](const Merge* other) { return other->merged_at > local_time; };
    const Merges above = upward({merge.loser, merge.winner});
    std::optional<Instant> ended_at;
    if (const auto own = above.find(merge.loser); own != above.end()) {
        if (own->second.winner == merge.winner && !is_later(&own->second) && complete_call(merge.loser)) {
            return;
        }
        infer_return(merge.loser, merging);
        if (is_later(&own->second) && upward({merge.loser}).contains(merge.loser)) {
            ended_at = own->second.merged_at;
        }
    }
    if (const std::vector<const Merge*> cycle = chain_between(above, merge.winner, merge.loser);
        !cycle.empty()) {
        if (is_later(cycle.back())) {
            ended_at = cycle.back()->merged_at;
        } else if (std::ranges::none_of(cycle, is_later)) {
            infer_return(merge.winner, merging);
        }
    }
    pg::query(R"(
        INSERT INTO mdm_events.merge_history
        VALUES ($1, $2, $3, $4, '{}', '{}', $5, $6, nullif($7, ''), 0, true, $6 IS NOT NULL))",
              {master_id_, pg::Bytes{merge.loser}, pg::Bytes{merge.winner}, merge.type, merge.merged_at,
               ended_at, pg::Lossy{merge.merged_by}});
}

bool MergeHistory::complete_call(const std::string& loser) const {
    return query_by_index(R"(
        UPDATE mdm_events.merge_history SET loser_removed = true
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM mdm_events.merge_history
            WHERE loser = $2 AND master_id = $1 AND unmerged_at IS NULL AND called_in <> 0 AND NOT loser_removed
            FOR UPDATE SKIP LOCKED)))",
                          {master_id_, pg::Bytes{loser}})
               .processed > 0;
}

// A row that is locked is being ended by a session. For a row of release 1.0, xmin stands in for called_in.
void MergeHistory::infer_return(const std::string& loser, const Transaction& transaction) const {
    query_by_index(R"(
        UPDATE mdm_events.merge_history SET unmerged_at = greatest($3, merged_at), unmerge_inferred = true
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM mdm_events.merge_history
            WHERE loser = $2 AND master_id = $1 AND unmerged_at IS NULL
              AND (called_in = 0 OR merged_at <= $4 AND coalesce(called_in, xmin::text::bigint) <> $5)
            FOR UPDATE SKIP LOCKED)))",
                   {master_id_, pg::Bytes{loser}, transaction.commit_time, transaction.local_time(),
                    int64_t{transaction.xid}});
}

}  // namespace mdm::catalog
