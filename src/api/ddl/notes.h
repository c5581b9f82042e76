// What one DDL command did, as the object access hook saw it, and what follows for the configuration.
//
// DDL never takes the configuration lock, or migrations of different tables would wait for each other. Rows
// that describe one table are changed at once, since the command's lock on that table guards them, and
// capture needs them for the transaction's later writes. Rows that a publisher's tables share are changed at
// commit.
#pragma once

#include "api/table_names.h"
#include "catalog/config.h"
#include "pg/fence.h"

namespace mdm::api {

// A column as it was before the command changed it.
struct ColumnBefore {
    Oid relid = InvalidOid;
    int16_t attnum = 0;
    std::string name;  // empty for one that the command added
    Oid type = InvalidOid;
    Oid collation = InvalidOid;
    Oid file = InvalidOid;  // the table's; a rewrite changes it
};

struct DroppedTable {
    Oid relid = InvalidOid;
    std::string name;  // for messages
    TableName full_name;
    std::vector<Oid> lose_rows;  // its ancestors, if it had rows
    bool is_view = false;
};

struct RenamedTable {
    Oid relid = InvalidOid;
    TableName before;
};

// A table that became, or stopped being, a partition or an inheritance child.
struct Link {
    Oid child = InvalidOid;
    Oid parent = InvalidOid;
};

struct Ddl {
    std::vector<ColumnBefore> changed_columns;
    std::vector<ColumnBefore> dropped_columns;
    std::vector<DroppedTable> dropped_tables;
    std::vector<RenamedTable> renamed_tables;  // also moved to another schema, or with theirs
    std::vector<Oid> newly_named;              // tables and views that were made or renamed
    std::vector<Link> links;
    std::vector<Oid> lost_primary_keys;
    // What views are made of: views whose columns changed, and the rules and functions that were replaced.
    std::vector<int64_t> changed_views;
    std::vector<int64_t> replaced_rules;
    std::vector<int64_t> replaced_functions;
    Oid identity_set_on = InvalidOid;
    Oid persistence_set_on = InvalidOid;
    Oid respelled_type = InvalidOid;
    bool renames = false;   // the command gives a table another name or schema
    bool replaces = false;  // it may give a view, a rule or a function another definition
    bool cascade = false;
    bool switches_triggers = false;  // on or off
};

// Each of these runs after the command, in its transaction.
void follow_dropped_tables(const Ddl& ddl);
void follow_table_names(const Ddl& ddl);
void follow_column_changes(const Ddl& ddl);
// Refuses a definition that a publisher could not follow.
void follow_view_changes(const Ddl& ddl);
// Warns of, and records, what changed rows with no events, or stops events from coming.
void report_silent_changes(const Ddl& ddl);

}  // namespace mdm::api
