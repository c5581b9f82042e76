// record_merge and record_unmerge.
#include "api/access.h"
#include "api/master_data/master_rows.h"
#include "api/table_keys.h"
#include "capture/merge_signal.h"
#include "catalog/master_data.h"
#include "core/json.h"
#include "pg/at_commit.h"
#include "pg/extension.h"
#include "pg/settings.h"
#include "pg/text.h"
#include "pg/transaction.h"
#include "worker/control/flush.h"

extern "C" {
#include <storage/lmgr.h>
#include <utils/acl.h>
}

namespace mdm::api {
namespace {

using When = MasterRows::When;

constexpr auto merge_types = std::to_array<std::string_view>({"MANUAL", "AUTO", "ON_THE_FLY", "GROUP_MERGE"});
constexpr size_t max_rules_size = 64 * 1024;

// The master that a call names, which the caller may write. Transactions take turns at it, because two merges
// that are each right could make a cycle together.
Oid master_to_change(const Call& call) {
    const Oid relid = call.table("master");
    const auto holds_any = [&](AclMode privileges) {
        return pg::call([&] { return pg_class_aclcheck(relid, GetUserId(), privileges); }) == ACLCHECK_OK;
    };
    if (!holds_any(ACL_SELECT) || !holds_any(ACL_UPDATE | ACL_DELETE)) {
        throw Error(sqlstate::insufficient_privilege,
                    concat("permission denied to record merges of ", pg::relation_name(relid)),
                    "It takes SELECT, and UPDATE or DELETE, on the table.");
    }
    const Oid history = pg::own_relation("merge_history");
    pg::call([&] { LockDatabaseObject(history, relid, 0, ExclusiveLock); });
    return relid;
}

// As the row spells it. The transaction may have deleted the row already.
std::string existing_key(MasterRows& master, std::string_view argument, const std::string& given) {
    for (const When when : {When::now, When::before_own_changes}) {
        if (auto found = master.spelling(given, when)) {
            return *found;
        }
    }
    throw Error(sqlstate::foreign_key_violation,
                concat(argument, ' ', master.title(given), " does not exist"),
                "Call record_merge in the transaction that merges, with the keys of the two masters.");
}

// Capture would end the merge of a loser that has come back, but it may be behind, or not follow the table.
void end_merges_of_returned(MasterRows& master, const MasterRows::Keys& keys) {
    const MasterRows::Keys removed = master.history().removed_among(keys);
    for (const When when : {When::now, When::before_own_changes}) {
        for (const std::string& loser : master.live_among(removed, when)) {
            master.history().end_by_return(loser);
        }
    }
}

void note_removed_losers(Oid relid, Oid caller, const MasterRows::Keys& losers) {
    if (catalog::current_config()->find_entity(relid) == nullptr) {
        return;
    }
    // The note only saves waiting for capture, so it is no reason to fail the application's commit.
    const std::optional<Error> error = pg::attempt([&] {
        const pg::AsRole as_caller(caller);
        MasterRows master(relid);
        MasterRows::Keys removed = losers;
        const std::set<std::string> kept = master.live_among(losers);
        std::erase_if(removed, [&](const std::string& loser) { return kept.contains(loser); });
        master.history().note_removed(removed);
    });
    if (error) {
        pg::report(WARNING, "could not tell whether the losers of this transaction's merges were removed: " +
                                error->message());
    }
}

// The call may come before the loser is removed, or the application may keep the loser's row for good. Only
// at the commit is it known which, and so whether a row with that key is later one that has come back.
void note_removal_at_commit(const catalog::Entity& master, const std::string& loser) {
    // A list lives for as long as its work is waiting, which a rollback ends too.
    static auto* const waiting = new std::map<std::pair<Oid, Oid>, std::weak_ptr<MasterRows::Keys>>();
    const std::pair<Oid, Oid> place(master.relid, GetUserId());
    std::shared_ptr<MasterRows::Keys> losers = (*waiting)[place].lock();
    if (!losers) {
        (*waiting)[place] = losers = std::make_shared<MasterRows::Keys>();
        pg::at_commit(master.id, [place, losers] {
            waiting->erase(place);
            note_removed_losers(place.first, place.second, *losers);
        });
    }
    losers->push_back(loser);
}

std::string json_list(const Call& call, std::string_view argument) {
    Names items;
    for (const std::string& item : call.optional_texts(argument).value_or(Names{})) {
        items.push_back(json_string(item));
    }
    std::string list = concat('[', join(items, ","), ']');
    if (list.size() > max_rules_size) {
        throw Error(sqlstate::program_limit_exceeded,
                    concat(argument, " is too long: ", list.size(), " bytes"),
                    concat("It can have at most ", max_rules_size, "."));
    }
    return list;
}

// The standing merge that rules this one out: the loser's own, or the winner's if that leads to the loser.
std::optional<Merge> find_conflict(MasterRows& master, const Merge& merge) {
    end_merges_of_returned(master, {merge.loser, merge.winner});
    const catalog::MergeHistory::Merges above = master.history().upward({merge.loser, merge.winner});
    auto found = above.find(merge.loser);
    if (found == above.end()) {
        found = above.find(merge.winner);
    }
    const bool conflicts =
        found != above.end() && (found->first == merge.loser || found->second.final_winner == merge.loser);
    return conflicts ? std::optional(found->second) : std::nullopt;
}

void check_history(MasterRows& master, const Merge& merge) {
    // Capture can store an old merge at any moment, so a conflict counts only once it has been seen twice.
    std::optional<Merge> conflict = find_conflict(master, merge);
    for (Instant seen{}; conflict && conflict->merged_at != seen;) {
        seen = conflict->merged_at;
        conflict = find_conflict(master, merge);
    }
    if (!conflict) {
        return;
    }
    if (conflict->loser == merge.loser) {
        throw Error(
            sqlstate::duplicate_object,
            concat(master.title(merge.loser), " is merged into ", master.title(conflict->winner), " already"),
            "Call mdm_events.record_unmerge first.");
    }
    throw Error(sqlstate::invalid_parameter_value,
                concat("merging ", master.title(merge.loser), " into ", master.title(merge.winner),
                       " would make a cycle"),
                "Call mdm_events.record_unmerge for the winner first.",
                "The winner has been merged into the loser.");
}

void record_merge(const Call& call) {
    MasterRows master(master_to_change(call));
    master.require_master();
    Merge merge{.loser = packed_key_of(master.entity(), call.datum("loser")),
                .winner = packed_key_of(master.entity(), call.datum("winner")),
                .type = keyword("merge type", call.text("type"), merge_types),
                .match_rules = json_list(call, "match_rules"),
                .merge_rule_uris = json_list(call, "merge_rule_uris")};
    // First by the keys as given, since a master that was merged earlier is usually gone. A role that sees
    // only some rows is told nothing of the others.
    const bool sees_all = may_read_all(master.entity().relid);
    if (sees_all) {
        check_history(master, merge);
    }
    const std::pair given(merge.winner, merge.loser);
    merge.winner = existing_key(master, "winner", merge.winner);
    merge.loser = existing_key(master, "loser", merge.loser);
    if (merge.loser == merge.winner) {
        throw Error(sqlstate::invalid_parameter_value,
                    concat("cannot merge ", master.title(merge.loser), " into itself"),
                    "Give two different keys.");
    }
    if (!sees_all || given != std::pair(merge.winner, merge.loser)) {
        check_history(master, merge);
    }
    merge.merged_at = now();
    merge.merged_by = pg::current_context().modified_by;
    if (merge.merged_by.empty()) {
        merge.merged_by = pg::role_name(GetOuterUserId());
    }
    master.history().add_called(merge);
    note_removal_at_commit(master.entity(), merge.loser);
    capture::send_merge_signal(master.entity().relid, merge.loser,
                               merge.type == "MANUAL" ? MergeCall::manual_merge : MergeCall::automatic_merge);
}

// Under row-level security, the caller has to see the loser or its winner.
bool may_unmerge(MasterRows& master, const std::string& loser) {
    if (may_read_all(master.entity().relid)) {
        return true;
    }
    const auto sees = [&](const std::string& key) {
        return master.spelling(key, When::now) || master.spelling(key, When::before_own_changes);
    };
    const catalog::MergeHistory::Merges above = master.history().upward({loser});
    return sees(loser) || (above.contains(loser) && sees(above.at(loser).final_winner));
}

void record_unmerge(const Call& call) {
    MasterRows master(master_to_change(call));
    master.require_master();
    const catalog::MergeHistory history = master.history();
    const std::string loser = packed_key_of(master.entity(), call.datum("loser"));
    if (!may_unmerge(master, loser) || !history.unmerge(loser)) {
        // Capture may have yet to infer the merge. Or the loser came back earlier, and that has ended it.
        const bool current =
            !catalog::master_data_of(*master.config()).tracked.contains(master.entity().id) ||
            worker::wait_for_capture();
        if (!may_unmerge(master, loser) || (!history.unmerge(loser) && !history.confirm_return(loser))) {
            throw Error(sqlstate::undefined_object, concat(master.title(loser), " is not merged"),
                        current ? "Give the key of the master that lost the merge."
                                : "Capture is behind, and may not have inferred the merge yet. Try again.");
        }
    }
    capture::send_merge_signal(master.entity().relid, loser, MergeCall::unmerge);
}

}  // namespace

MDM_SQL_COMMAND(record_merge)
MDM_SQL_COMMAND(record_unmerge)

}  // namespace mdm::api
