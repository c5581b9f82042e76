// The utility hook brackets the few commands that can matter. While one runs, the object access hook notes
// what it touches, cascades and partitions included; afterwards the notes are applied to the configuration.
// Where the extension is absent, a command costs one or two cache lookups.
#include "api/ddl/hooks.h"

#include "api/ddl/databases.h"
#include "api/ddl/grants.h"
#include "api/ddl/notes.h"
#include "api/ddl/replication.h"
#include "api/ddl/table_facts.h"
#include "api/publications.h"
#include "api/roles.h"
#include "api/subscribed_tables.h"
#include "core/text.h"
#include "pg/catalog_rows.h"
#include "pg/extension.h"
#include "pg/inheritance.h"
#include "pg/list.h"
#include "pg/text.h"
#include "worker/control/server_settings.h"
#include "worker/control/stream.h"

extern "C" {
#include <access/htup_details.h>
#include <access/xact.h>
#include <catalog/dependency.h>
#include <catalog/namespace.h>
#include <catalog/objectaccess.h>
#include <catalog/pg_class.h>
#include <catalog/pg_constraint.h>
#include <catalog/pg_database.h>
#include <catalog/pg_extension.h>
#include <catalog/pg_inherits.h>
#include <catalog/pg_proc.h>
#include <catalog/pg_rewrite.h>
#include <commands/extension.h>
#include <nodes/makefuncs.h>
#include <parser/parse_type.h>
#include <tcop/utility.h>
#include <utils/acl.h>
#include <utils/lsyscache.h>
#include <utils/syscache.h>
}

namespace mdm::api {
namespace {

ProcessUtility_hook_type next_utility_hook = nullptr;
object_access_hook_type next_access_hook = nullptr;

// The notes of the innermost bracketed command.
Ddl* running = nullptr;

class Bracket {
  public:
    explicit Bracket(Ddl& ddl) : outer_(std::exchange(running, &ddl)) {}
    Bracket(const Bracket&) = delete;
    Bracket& operator=(const Bracket&) = delete;
    ~Bracket() { running = outer_; }

  private:
    Ddl* outer_;
};

// A table of that name in a schema of that name is not enough: anyone could make those.
bool installed() {
    if (pg::own_relation("entity") == InvalidOid) {
        return false;
    }
    const Oid extension = pg::extension_oid();
    return extension != InvalidOid && !(creating_extension && CurrentExtensionObject == extension);
}

// A view counts, since one can be a publisher's root. Until the command counter advances, the caches still
// show a row as it was before the hook's event.
std::optional<FormData_pg_class> lasting_table(Oid relid) {
    const FormData_pg_class row = pg::class_row(relid);
    const bool table = row.relkind == RELKIND_RELATION || row.relkind == RELKIND_PARTITIONED_TABLE ||
                       row.relkind == RELKIND_FOREIGN_TABLE || row.relkind == RELKIND_VIEW;
    return table && row.relpersistence != RELPERSISTENCE_TEMP ? std::optional(row) : std::nullopt;
}

TableName full_name(const FormData_pg_class& table) {
    return {pg::schema_name(table.relnamespace), pg::to_utf8(NameStr(table.relname))};
}

void note_relation(Ddl& ddl, ObjectAccessType access, Oid relid, int16_t attnum) {
    if (attnum == 0 && (access == OAT_POST_CREATE || (access == OAT_POST_ALTER && ddl.renames))) {
        ddl.newly_named.push_back(relid);
    }
    const auto table = attnum > 0 || access == OAT_DROP ? lasting_table(relid) : std::nullopt;
    if (!table) {
        return;
    }
    if (attnum == 0) {
        std::vector<Oid> ancestors = pg::table_and_ancestors(relid);
        ancestors.erase(ancestors.begin());
        if (!ancestors.empty() && !has_rows(relid)) {
            ancestors.clear();
        }
        ddl.dropped_tables.push_back({relid, pg::relation_name(relid), full_name(*table),
                                      std::move(ancestors), table->relkind == RELKIND_VIEW});
        return;
    }
    if (table->relkind == RELKIND_VIEW && access == OAT_POST_ALTER) {
        ddl.changed_views.push_back(relid);
    }
    ColumnBefore column{.relid = relid, .attnum = attnum, .file = table->relfilenode};
    if (access != OAT_POST_CREATE) {
        const char* name = pg::call([&] { return get_attname(relid, attnum, true); });
        if (name == nullptr) {
            return;
        }
        column.name = pg::to_utf8(name);
        int32 typmod = 0;
        pg::call([&] { get_atttypetypmodcoll(relid, attnum, &column.type, &typmod, &column.collation); });
    }
    (access == OAT_DROP ? ddl.dropped_columns : ddl.changed_columns).push_back(std::move(column));
}

// ALTER TYPE drops and remakes a column's constraints by itself, which is no loss.
void note_dropped_constraint(Ddl& ddl, Oid constraint, const ObjectAccessDrop& drop) {
    const Oid relid = pg::call([&] {
        Oid keyed = InvalidOid;
        if (HeapTuple tuple = SearchSysCache1(CONSTROID, ObjectIdGetDatum(constraint))) {
            const auto* row = reinterpret_cast<Form_pg_constraint>(GETSTRUCT(tuple));
            keyed = row->contype == CONSTRAINT_PRIMARY ? row->conrelid : InvalidOid;
            ReleaseSysCache(tuple);
        }
        return keyed;
    });
    if (lasting_table(relid) && (drop.dropflags & PERFORM_DELETION_INTERNAL) == 0) {
        ddl.lost_primary_keys.push_back(relid);
    }
}

void note(Ddl& ddl, ObjectAccessType access, Oid catalog, Oid object, int part, void* argument) {
    if (catalog == RelationRelationId) {
        note_relation(ddl, access, object, static_cast<int16_t>(part));
        if (const auto table =
                ddl.renames && access == OAT_POST_ALTER ? lasting_table(object) : std::nullopt) {
            ddl.renamed_tables.push_back({object, full_name(*table)});
        }
    } else if (catalog == InheritsRelationId && access == OAT_POST_ALTER) {
        ddl.links.push_back({object, static_cast<ObjectAccessPostAlter*>(argument)->auxiliary_id});
    } else if (ddl.replaces && access != OAT_DROP &&
               (catalog == RewriteRelationId || catalog == ProcedureRelationId)) {
        (catalog == RewriteRelationId ? ddl.replaced_rules : ddl.replaced_functions).push_back(object);
    } else if (catalog == ConstraintRelationId && access == OAT_DROP) {
        note_dropped_constraint(ddl, object, *static_cast<ObjectAccessDrop*>(argument));
    }
}

void on_object_access(ObjectAccessType access, Oid catalog, Oid object, int part, void* argument) {
    if (next_access_hook != nullptr) {
        next_access_hook(access, catalog, object, part, argument);
    }
    if (access == OAT_DROP && (catalog == DatabaseRelationId || catalog == ExtensionRelationId)) {
        pg::guard([&] { release_for_drop(catalog, object); });
    } else if (running != nullptr &&
               (access == OAT_POST_CREATE || access == OAT_POST_ALTER || access == OAT_DROP)) {
        pg::guard([&] { note(*running, access, catalog, object, part, argument); });
    }
}

Oid table_named(const RangeVar* name) {
    return pg::call([&] { return RangeVarGetRelid(name, NoLock, true); });
}

// Notes what the object access hook is not told. Call it first: running a statement may scribble on it.
void note_alter_table(Ddl& ddl, const AlterTableStmt& statement) {
    for (const AlterTableCmd* command : pg::elements_of<AlterTableCmd>(statement.cmds)) {
        if (command->subtype == AT_DropColumn) {
            ddl.cascade = ddl.cascade || command->behavior == DROP_CASCADE;
        } else if (command->subtype == AT_ReplicaIdentity) {
            ddl.identity_set_on = table_named(statement.relation);
        } else if (command->subtype >= AT_EnableTrig && command->subtype <= AT_DisableTrigUser) {
            ddl.switches_triggers = lasting_table(table_named(statement.relation)).has_value();
        } else if (command->subtype == AT_SetUnLogged || command->subtype == AT_SetLogged) {
            const Oid relid = table_named(statement.relation);
            const auto table = lasting_table(relid);
            if (table && table->relkind == RELKIND_RELATION &&
                (table->relpersistence == RELPERSISTENCE_PERMANENT) == (command->subtype == AT_SetUnLogged)) {
                ddl.persistence_set_on = relid;
            }
        }
    }
}

// The tables of a schema are renamed with it, and the object access hook is not told of them.
void note_schema_rename(Ddl& ddl, const char* schema) {
    const pg::Result tables = pg::query(R"(
        SELECT c.oid, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = $1::name AND relkind IN ('r', 'p', 'v'))",
                                        {pg::to_utf8(schema)});
    for (const pg::ResultRow& table : tables.rows) {
        ddl.renamed_tables.push_back({table.oid(0), {pg::to_utf8(schema), table.text(1)}});
    }
}

bool may_replace_a_definition(const Node* statement) {
    switch (nodeTag(statement)) {
        case T_AlterFunctionStmt:
            return true;
        case T_CreateFunctionStmt:
            return reinterpret_cast<const CreateFunctionStmt*>(statement)->replace;
        case T_DefineStmt:
            return reinterpret_cast<const DefineStmt*>(statement)->replace;
        case T_RuleStmt:
            return reinterpret_cast<const RuleStmt*>(statement)->replace;
        case T_ViewStmt:
            return reinterpret_cast<const ViewStmt*>(statement)->replace;
        default:
            return false;
    }
}

void note_statement(Ddl& ddl, const Node* statement) {
    ddl.replaces = may_replace_a_definition(statement);
    ddl.cascade = !IsA(statement, AlterTableStmt);
    ddl.renames = IsA(statement, AlterObjectSchemaStmt);
    if (IsA(statement, AlterTableStmt)) {
        note_alter_table(ddl, *reinterpret_cast<const AlterTableStmt*>(statement));
    } else if (IsA(statement, RenameStmt)) {
        const auto* rename = reinterpret_cast<const RenameStmt*>(statement);
        // ALTER INDEX can rename a table too.
        ddl.renames = rename->renameType == OBJECT_TABLE || rename->renameType == OBJECT_VIEW ||
                      rename->renameType == OBJECT_INDEX;
        if (rename->renameType == OBJECT_SCHEMA) {
            note_schema_rename(ddl, rename->subname);
        }
    }
}

void follow_roles(const List* specs, const RoleSpec* heir) {
    std::vector<Oid> roles(list_length(specs));
    pg::call([&] {
        for (int i = 0; i < list_length(specs); ++i) {
            roles[i] = get_rolespec_oid(static_cast<const RoleSpec*>(list_nth(specs, i)), false);
        }
    });
    follow_owned(roles,
                 heir == nullptr ? InvalidOid : pg::call([&] { return get_rolespec_oid(heir, false); }));
}

// An enum or a composite, which may be a table's row type, whose stored values read differently after the
// statement.
Oid respelled_type(const Node* statement) {
    const RangeVar* composite = nullptr;
    if (IsA(statement, AlterEnumStmt)) {
        const auto* change = reinterpret_cast<const AlterEnumStmt*>(statement);
        if (change->oldVal != nullptr) {
            return pg::call(
                [&] { return typenameTypeId(nullptr, makeTypeNameFromNameList(change->typeName)); });
        }
    } else if (IsA(statement, AlterTableStmt)) {
        const auto* change = reinterpret_cast<const AlterTableStmt*>(statement);
        for (const AlterTableCmd* command : pg::elements_of<AlterTableCmd>(change->cmds)) {
            if (command->subtype == AT_AddColumn || command->subtype == AT_DropColumn) {
                composite = change->relation;
            }
        }
    } else if (IsA(statement, RenameStmt)) {
        const auto* change = reinterpret_cast<const RenameStmt*>(statement);
        const bool column = change->renameType == OBJECT_ATTRIBUTE || change->renameType == OBJECT_COLUMN;
        composite = column ? change->relation : nullptr;
    }
    const Oid relid = composite != nullptr ? table_named(composite) : InvalidOid;
    return OidIsValid(relid) ? pg::call([&] { return get_rel_type_id(relid); }) : InvalidOid;
}

void run_and_follow(const Node* statement, const std::function<void()>& run) {
    Ddl ddl;
    note_statement(ddl, statement);
    {
        const Bracket bracket(ddl);
        pg::call(run);
    }
    pg::call([] { CommandCounterIncrement(); });
    if (!installed()) {
        return;
    }
    ddl.respelled_type = respelled_type(statement);
    follow_dropped_tables(ddl);
    std::erase_if(ddl.newly_named, [](Oid relid) { return !lasting_table(relid); });
    follow_table_names(ddl);
    follow_column_changes(ddl);
    follow_view_changes(ddl);
    if (IsA(statement, DropOwnedStmt)) {
        follow_roles(reinterpret_cast<const DropOwnedStmt*>(statement)->roles, nullptr);
    } else if (IsA(statement, ReassignOwnedStmt)) {
        const auto* reassign = reinterpret_cast<const ReassignOwnedStmt*>(statement);
        follow_roles(reassign->roles, reassign->newrole);
    }
    report_silent_changes(ddl);
    report_identity_conflicts(ddl);
    if (ddl.switches_triggers ||
        std::ranges::any_of(ddl.links, [](const Link& link) { return !is_temporary(link.child); })) {
        place_truncate_triggers();
    }
}

bool may_change_tables(const Node* statement) {
    switch (nodeTag(statement)) {
        case T_AlterEnumStmt:
        case T_AlterObjectSchemaStmt:
        case T_AlterTableStmt:
        case T_CreateForeignTableStmt:
        case T_CreateSchemaStmt:
        case T_CreateStmt:
        case T_CreateTableAsStmt:
        case T_DropOwnedStmt:
        case T_DropStmt:
        case T_ReassignOwnedStmt:
        case T_RenameStmt:
        case T_ViewStmt:
            return true;
        default:
            return may_replace_a_definition(statement);
    }
}

void on_utility(PlannedStmt* plan, const char* text, bool read_only_tree, ProcessUtilityContext context,
                ParamListInfo params, QueryEnvironment* environment, DestReceiver* receiver,
                QueryCompletion* completion) {
    plan = without_former_signatures(plan);
    const auto run = [&] {
        (next_utility_hook != nullptr ? next_utility_hook : standard_ProcessUtility)(
            plan, text, read_only_tree, context, params, environment, receiver, completion);
    };
    const Node* statement = plan->utilityStmt;
    if (may_need_release(statement)) {
        pg::guard([&] { release_for(statement, context == PROCESS_UTILITY_TOPLEVEL); });
    }
    // A subcommand's doings are noted for the command that it is part of.
    if (context != PROCESS_UTILITY_SUBCOMMAND && may_change_tables(statement) && pg::guard(installed)) {
        pg::guard([&] { run_and_follow(statement, run); });
    } else if (is_replication_command(statement) && pg::guard(installed)) {
        pg::guard([&] { run_replication_command(statement, run); });
    } else {
        run();
    }
}

}  // namespace

void install_hooks() {
    if (!IsBinaryUpgrade) {
        next_utility_hook = std::exchange(ProcessUtility_hook, on_utility);
        next_access_hook = std::exchange(object_access_hook, on_object_access);
    }
}

// Called by the install script, since no hook sees CREATE EXTENSION where the library is not preloaded.
MDM_SQL_FUNCTION(warn_of_server_problems) {
    for (const worker::SettingProblem& setting : worker::server_problems()) {
        pg::report(WARNING, concat("mdm_events cannot capture yet: ", setting.problem), setting.fix);
    }
    warn_of_exposures();
    PG_RETURN_VOID();
}

}  // namespace mdm::api
