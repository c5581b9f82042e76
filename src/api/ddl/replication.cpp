// DDL that sets a publication against a captured table, brings our own tables into logical replication, or
// changes what is subscribed.
#include "api/ddl/replication.h"

#include "api/ddl/table_facts.h"
#include "api/publications.h"
#include "api/subscribed_tables.h"
#include "catalog/load.h"
#include "catalog/started.h"
#include "pg/extension.h"
#include "pg/inheritance.h"
#include "pg/text.h"
#include "worker/runtime/subscription_workers.h"

extern "C" {
#include <access/xact.h>
#include <nodes/parsenodes.h>
}

namespace mdm::api {
namespace {

// Empty for a statement of another kind.
std::string publication_named_by(const Node* statement) {
    if (IsA(statement, CreatePublicationStmt)) {
        return pg::to_utf8(reinterpret_cast<const CreatePublicationStmt*>(statement)->pubname);
    }
    if (IsA(statement, AlterPublicationStmt)) {
        return pg::to_utf8(reinterpret_cast<const AlterPublicationStmt*>(statement)->pubname);
    }
    return {};
}

// `caused` chooses the conflicts to warn of.
void warn_of_conflicts(const std::function<bool(const catalog::Entity&)>& concerned,
                       const std::function<bool(const IdentityConflict&)>& caused) {
    const catalog::ConfigPtr config = catalog::current_config();
    for (const int32_t id : config->captured_entities()) {
        if (!concerned(config->entity(id))) {
            continue;
        }
        for (const IdentityConflict& conflict : identity_conflicts(config->entity(id).relid)) {
            if (conflict.failing && caused(conflict)) {
                pg::report(WARNING, conflict.problem(), conflict.fix, "mdm_events needs that identity.");
            }
        }
    }
}

bool may_subscribe_tables(const Node* statement) {
    if (!IsA(statement, AlterSubscriptionStmt)) {
        return IsA(statement, CreateSubscriptionStmt);
    }
    const AlterSubscriptionType kind = reinterpret_cast<const AlterSubscriptionStmt*>(statement)->kind;
    return kind == ALTER_SUBSCRIPTION_REFRESH || kind == ALTER_SUBSCRIPTION_SET_PUBLICATION ||
           kind == ALTER_SUBSCRIPTION_ADD_PUBLICATION || kind == ALTER_SUBSCRIPTION_DROP_PUBLICATION;
}

// With no lock, a table that is watched and subscribed at the same time would get its trigger from neither.
// It comes before the command, which cannot take back the slot that it makes upstream if it is a deadlock's
// victim.
void run_subscription_command(const Node* statement, const std::function<void()>& run) {
    const bool subscribes = may_subscribe_tables(statement);
    if (subscribes) {
        pg::lock_configuration();
    }
    pg::call(run);
    pg::call([] { CommandCounterIncrement(); });
    unsubscribe_own_tables();
    if (subscribes || IsA(statement, DropSubscriptionStmt)) {
        place_truncate_triggers();
    }
    if (subscribes) {
        warn_of_keyless_subscribed_tables();
    }
    worker::expect_subscription_restarts();
}

}  // namespace

bool is_replication_command(const Node* statement) {
    return IsA(statement, CreatePublicationStmt) || IsA(statement, AlterPublicationStmt) ||
           IsA(statement, CreateSubscriptionStmt) || IsA(statement, AlterSubscriptionStmt) ||
           IsA(statement, DropSubscriptionStmt);
}

void run_replication_command(const Node* statement, const std::function<void()>& run) {
    const std::string publication = publication_named_by(statement);
    if (publication.empty()) {
        run_subscription_command(statement, run);
        return;
    }
    pg::call(run);
    pg::call([] { CommandCounterIncrement(); });
    warn_of_exposures(publication);
    warn_of_conflicts([](const catalog::Entity&) { return true; },
                      [&](const IdentityConflict& conflict) { return conflict.publication == publication; });
}

void report_identity_conflicts(const Ddl& ddl) {
    std::vector<Oid> changed{ddl.identity_set_on};
    for (const ColumnBefore& column : ddl.changed_columns) {
        changed.push_back(column.name.empty() ? column.relid : InvalidOid);
    }
    for (const RenamedTable& table : ddl.renamed_tables) {
        changed.push_back(table.relid);
    }
    for (const Link& link : ddl.links) {
        changed.push_back(link.child);
    }
    std::erase_if(changed, [](Oid relid) { return relid == InvalidOid || is_temporary(relid); });
    if (changed.empty() || !catalog::any_handler_started() ||
        pg::query("SELECT FROM pg_publication LIMIT 1").rows.empty()) {
        return;
    }
    std::set<Oid> above;
    for (const Oid relid : changed) {
        std::ranges::copy(pg::table_and_ancestors(relid), std::inserter(above, above.end()));
    }
    warn_of_conflicts([&](const catalog::Entity& entity) { return above.contains(entity.relid); },
                      [&](const IdentityConflict& conflict) {
                          const std::vector<Oid> line = pg::table_and_ancestors(conflict.relid);
                          return std::ranges::find_first_of(line, changed) != line.end();
                      });
}

}  // namespace mdm::api
