// Maintenance is often run on every table of a database, and ours bear nearly all of it. What they cannot
// bear is refused here. As for PostgreSQL's own catalogs, allow_system_table_mods lifts the refusals.
#include "api/ddl/own_tables.h"

#include "core/text.h"
#include "pg/backend.h"
#include "pg/compat.h"
#include "pg/extension.h"
#include "pg/list.h"
#include "pg/sql.h"
#include "pg/text.h"
#include "pg/transaction.h"

extern "C" {
#include <catalog/namespace.h>
#include <catalog/pg_class.h>
#include <commands/extension.h>
#include <commands/tablespace.h>
#include <tcop/utility.h>
#include <utils/lsyscache.h>
}

namespace mdm::api {
namespace {

ProcessUtility_hook_type hook_after_protection = nullptr;

// InvalidOid unless it is a table of ours. Whoever does not own it is left to PostgreSQL's own refusal.
Oid own_table(const RangeVar* name) {
    const Oid ours = name == nullptr ? InvalidOid : pg::own_relation(name->relname);
    const bool named = OidIsValid(ours) && pg::call([&] {
                           return RangeVarGetRelid(name, NoLock, true) == ours &&
                                  get_rel_relkind(ours) == RELKIND_RELATION &&
                                  pg::compat::owns_table(ours, GetUserId());
                       });
    return named ? ours : InvalidOid;
}

// The tables that tell the workers when they change.
constexpr std::string_view configuration_tables = R"(
    SELECT c.oid FROM pg_class c JOIN pg_trigger ON tgrelid = c.oid
    WHERE tgfoid = 'mdm_events.configuration_changed'::regproc)";

bool is_configuration(Oid relid) {
    return OidIsValid(relid) &&
           !pg::query(concat(configuration_tables, " AND c.oid = $1"), {relid}).rows.empty();
}

[[noreturn]] void refuse_to(std::string_view action, Oid relid, std::string_view hint) {
    throw Error(
        sqlstate::feature_not_supported,
        concat("cannot ", action, " table ", pg::qualified_name(relid), ", which belongs to mdm_events"),
        std::string(hint));
}

constexpr std::string_view leave_out = "Leave the schema mdm_events out of this change.";

// Decoding looks for a table of configuration in the tablespace that it had at the time of each change. After
// a move, one transaction that began before it would stop capture for good.
constexpr std::string_view keep_in_place =
    "Leave the small tables of configuration where they are: move the others one by one, or with OWNED BY.";

// What the command would do that the workers cannot follow; empty if nothing.
std::string_view harm_of(const AlterTableCmd& command) {
    const auto is_catalog_option = [](const DefElem* option) {
        return strcmp(option->defname, "user_catalog_table") == 0;
    };
    switch (command.subtype) {
        case AT_SetUnLogged:
            return "stop logging";
        case AT_SetAccessMethod:
            return "change the access method of";
        case AT_ChangeOwner:
            return "change the owner of";
        case AT_AddColumn:
        case AT_AlterColumnType:
        case AT_DropColumn:
        case AT_SetStorage:
            return "change the columns of";
        case AT_AddInherit:
        case AT_DropInherit:
            return "change the parents of";
        case AT_ResetRelOptions:
        case AT_SetRelOptions:
            return std::ranges::any_of(pg::elements_of<DefElem>(reinterpret_cast<const List*>(command.def)),
                                       is_catalog_option)
                       ? "change user_catalog_table for"
                       : "";
        default:
            return {};
    }
}

void check_command(const AlterTableStmt& statement) {
    const Oid relid = own_table(statement.relation);
    for (const auto* command : pg::elements_of<AlterTableCmd>(OidIsValid(relid) ? statement.cmds : NIL)) {
        if (const std::string_view harm = harm_of(*command); !harm.empty()) {
            refuse_to(harm, relid, leave_out);
        }
        if (command->subtype == AT_SetTableSpace && is_configuration(relid)) {
            refuse_to("move", relid, keep_in_place);
        }
    }
}

void check_command(const AlterTableMoveAllStmt& statement) {
    if (statement.objtype != OBJECT_TABLE || !OidIsValid(pg::extension_oid())) {
        return;
    }
    const Oid owner = pg::extension_owner();
    const auto is_owner = [&](const RoleSpec* role) {
        return pg::call([&] { return get_rolespec_oid(role, false); }) == owner;
    };
    if (statement.roles != NIL &&
        std::ranges::none_of(pg::elements_of<RoleSpec>(statement.roles), is_owner)) {
        return;
    }
    const Oid from = pg::call([&] { return get_tablespace_oid(statement.orig_tablespacename, false); });
    const pg::Result there =
        pg::query(concat(configuration_tables, " AND reltablespace = $1 ORDER BY relname"),
                  {from == MyDatabaseTableSpace ? InvalidOid : from});
    if (!there.rows.empty()) {
        refuse_to("move", there.rows.front().oid(0), keep_in_place);
    }
}

void check_command(const RenameStmt& statement) {
    if (statement.renameType == OBJECT_SCHEMA && strcmp(statement.subname, pg::extension_name) == 0 &&
        OidIsValid(pg::extension_oid())) {
        throw Error(sqlstate::feature_not_supported, "cannot rename the schema of mdm_events",
                    std::string(leave_out));
    }
    const bool column = statement.renameType == OBJECT_COLUMN;
    // ALTER INDEX renames a table too.
    const bool table = statement.renameType == OBJECT_TABLE || statement.renameType == OBJECT_INDEX;
    if (const Oid relid = own_table(statement.relation); OidIsValid(relid) && (column || table)) {
        refuse_to(column ? "change the columns of" : "rename", relid, leave_out);
    }
}

void check_command(const AlterObjectSchemaStmt& statement) {
    if (const Oid relid = own_table(statement.relation); OidIsValid(relid)) {
        refuse_to("change the schema of", relid, leave_out);
    }
}

// The workers free the store's space in this way, and the configuration has a trigger that refuses it.
void check_command(const TruncateStmt& statement) {
    for (const auto* name : pg::elements_of<RangeVar>(pg::in_worker() ? NIL : statement.relations)) {
        if (const Oid relid = own_table(name); OidIsValid(relid) && !is_configuration(relid)) {
            refuse_to(
                "truncate", relid,
                "Leave the schema mdm_events out. To free space, shorten a handler's retention, or call "
                "mdm_events.discard or mdm_events.drop_handler.");
        }
    }
}

// pg_repack copies a table's rows in a transaction of its own. Capture reads the configuration as of earlier
// changes too, and would find it empty. The install script makes pg_repack pass over these tables, by taking
// the name of its trigger. This is for when that trigger has been dropped, as pg_repack's warning suggests.
void check_command(const CreateTrigStmt& statement) {
    if (const Oid relid = own_table(statement.relation);
        strcmp(statement.trigname, "repack_trigger") == 0 && is_configuration(relid)) {
        refuse_to("repack", relid,
                  "Use VACUUM FULL on it. pg_repack --exclude-extension=mdm_events leaves it out.");
    }
}

template <typename Statement>
void check_as(const Node* statement) {
    pg::guard([&] { check_command(*reinterpret_cast<const Statement*>(statement)); });
}

void check_statement(const Node* statement) {
    switch (nodeTag(statement)) {
        case T_AlterObjectSchemaStmt:
            return check_as<AlterObjectSchemaStmt>(statement);
        case T_AlterTableMoveAllStmt:
            return check_as<AlterTableMoveAllStmt>(statement);
        case T_AlterTableStmt:
            return check_as<AlterTableStmt>(statement);
        case T_CreateTrigStmt:
            return check_as<CreateTrigStmt>(statement);
        case T_RenameStmt:
            return check_as<RenameStmt>(statement);
        case T_TruncateStmt:
            return check_as<TruncateStmt>(statement);
        default:
            return;
    }
}

bool installs_us(const Node* statement) {
    return IsA(statement, CreateExtensionStmt) &&
           strcmp(reinterpret_cast<const CreateExtensionStmt*>(statement)->extname, pg::extension_name) == 0;
}

void protect_own_tables(PlannedStmt* plan, const char* text, bool read_only_tree,
                        ProcessUtilityContext context, ParamListInfo params, QueryEnvironment* environment,
                        DestReceiver* receiver, QueryCompletion* completion) {
    const auto run = [&] {
        (hook_after_protection != nullptr ? hook_after_protection : standard_ProcessUtility)(
            plan, text, read_only_tree, context, params, environment, receiver, completion);
    };
    // Our own scripts make and change these tables.
    if (!allowSystemTableMods && !creating_extension) {
        check_statement(plan->utilityStmt);
    }
    if (!installs_us(plan->utilityStmt)) {
        run();
        return;
    }
    // The library reads and writes its tables as heaps, whatever this database prefers for others.
    pg::guard([&] {
        const pg::LocalSettings settings;
        settings.set("default_table_access_method", "heap");
        pg::call(run);
    });
}

}  // namespace

void install_own_tables_hook() {
    hook_after_protection = std::exchange(ProcessUtility_hook, protect_own_tables);
}

}  // namespace mdm::api
