// resolve, and the functions behind the view merges.
#include "api/master_data/master_rows.h"
#include "api/table_keys.h"
#include "pg/extension.h"
#include "pg/text.h"
#include "pg/transaction.h"

extern "C" {
#include <access/xact.h>
#include <utils/snapmgr.h>
}

namespace mdm::api {
namespace {

// A query calls these functions for each of its rows, so what they need is kept for the statement.
std::shared_ptr<MasterRows> rows_for_statement(Oid relid) {
    struct Kept {
        TimestampTz statement = 0;
        std::map<Oid, std::shared_ptr<MasterRows>> tables;
    };
    static auto* const kept = new Kept();
    if (const TimestampTz statement = GetCurrentStatementStartTimestamp(); statement != kept->statement) {
        *kept = {.statement = statement};
    }
    std::shared_ptr<MasterRows>& rows = kept->tables[relid];
    if (!rows || rows->config() != catalog::current_config()) {
        rows = std::make_shared<MasterRows>(relid);
    }
    return rows;
}

std::shared_ptr<MasterRows> readable_master(Oid relid) {
    lock_table(relid);
    if (!may_read_all(relid)) {
        throw Error(
            sqlstate::insufficient_privilege,
            concat("permission denied to read the merges of ", pg::relation_name(relid)),
            "It takes SELECT on the table and USAGE on its schema, with no row-level security in force.");
    }
    return rows_for_statement(relid);
}

// The chain stops at a loser that is back, whose merge capture may not have ended yet.
//
// The links and the rows are read in one snapshot, or a commit between two reads could give an answer that
// was never true. The lock comes first, since an older snapshot may miss rows of a table that has been
// repacked.
std::string end_of_chain(MasterRows& rows, std::string key) {
    lock_table(pg::own_relation("merge_history"));
    pg::call([] { CommandCounterIncrement(); });
    const pg::LatestSnapshot latest;
    Snapshot snapshot = GetActiveSnapshot();
    const catalog::MergeHistory history(rows.entity().id, snapshot);
    const catalog::MergeHistory::Merges above = history.upward({key});
    MasterRows::Keys losers;
    for (const auto& [loser, merge] : above) {
        losers.push_back(loser);
    }
    std::set<std::string> stops =
        rows.live_among(history.removed_among(losers), MasterRows::When::now, snapshot);
    for (auto link = above.find(key); link != above.end() && stops.insert(key).second;
         link = above.find(key)) {
        key = link->second.winner;
    }
    return key;
}

}  // namespace

MDM_SQL_FUNCTION(resolve) {
    const std::shared_ptr<MasterRows> rows = readable_master(PG_GETARG_OID(0));
    rows->require_master();
    return jsonb_param(rows->json(end_of_chain(*rows, packed_key_of(rows->entity(), PG_GETARG_DATUM(1)))))
        .value;
}

MDM_SQL_FUNCTION(internal_master_key) {
    return jsonb_param(readable_master(PG_GETARG_OID(0))->json(pg::bytes_of(PG_GETARG_DATUM(1)))).value;
}

MDM_SQL_FUNCTION(internal_final_winner) {
    const std::shared_ptr<MasterRows> rows = readable_master(PG_GETARG_OID(0));
    const std::string loser(pg::bytes_of(PG_GETARG_DATUM(1)));
    const std::string winner = end_of_chain(*rows, loser);
    if (winner == loser) {
        PG_RETURN_NULL();
    }
    return jsonb_param(rows->json(winner)).value;
}

}  // namespace mdm::api
