// Checks a change by comparing the configuration before and after it. Only what changed is checked, so that a
// fault elsewhere, such as a filter whose column was dropped, never stands in the way of a repair.
#include "api/reconfiguration.h"

#include "api/access.h"
#include "api/capturable.h"
#include "api/entity_rows.h"
#include "api/roles.h"
#include "api/subscribed_tables.h"
#include "catalog/load.h"
#include "expr/filter.h"
#include "pg/extension.h"
#include "pg/inheritance.h"
#include "pg/text.h"
#include "pg/transaction.h"
#include "sink/sink.h"
#include "store/chunk_reader.h"
#include "store/cursor.h"
#include "store/jobs.h"
#include "store/repairs.h"
#include "worker/control/membership_seed.h"
#include "worker/control/publisher.h"

extern "C" {
#include <storage/lmgr.h>
}

namespace mdm::api {
namespace {

using catalog::Config;
using catalog::Entity;
using catalog::Filter;
using catalog::Handler;
using catalog::Publisher;
using EntityIds = std::vector<int32_t>;
using Tables = std::map<int32_t, Oid>;  // by entity

template <typename Object>
const Object* earlier(const std::map<int32_t, Object>& objects, int32_t id) {
    const auto found = objects.find(id);
    return found == objects.end() ? nullptr : &found->second;
}

// Storing a filter again forgets its renames, so the same text can come to mean something else.
template <typename Object>
bool is_new(const Object& now, const Object* before, Filter Object::*member) {
    const Filter& filter = now.*member;
    return !filter.text.empty() && (before == nullptr || (before->*member).text != filter.text ||
                                    (before->*member).renames.size() != filter.renames.size());
}

// The entities that are new, or have another table than they had.
EntityIds added(const Config& config, const EntityIds& now, const Config& old_config,
                const EntityIds& before) {
    EntityIds ids;
    std::ranges::copy_if(now, std::back_inserter(ids), [&](int32_t id) {
        return !std::ranges::binary_search(before, id) ||
               old_config.entity(id).relid != config.entity(id).relid;
    });
    return ids;
}

void warn_if_no_delete(const Config& config, const Handler& handler, const Filter& filter,
                       const std::string& subject, const EntityIds& entities) {
    const auto soft_deletes = [&](int32_t id) { return !config.entity(id).deleted_when.text.empty(); };
    if (!entities.empty() && handler.hard_delete == EventType::purge &&
        std::ranges::none_of(entities, soft_deletes)) {
        expr::warn_of_impossible_delete(filter, subject);
    }
}

// Binds a handler's or a publisher's filter to the entities that it has not met yet.
template <typename Object>
void bind_filter(const Config& config, const Handler& handler, std::string_view kind, const Object& now,
                 const Object* before, const EntityIds& entities, const EntityIds& fresh) {
    const bool rewritten = is_new(now, before, &Object::filter);
    if (now.filter.text.empty() || (!rewritten && fresh.empty())) {
        return;
    }
    std::vector<ShapePtr> shapes;
    for (const int32_t id : rewritten ? entities : fresh) {
        lock_table(config.entity(id).relid);
        shapes.push_back(catalog::shape_of(config.entity(id)));
    }
    const std::string subject = concat("filter of ", titled(kind, now.name));
    expr::check_general_filter(now.filter, subject, shapes);
    warn_if_no_delete(config, handler, now.filter, subject, entities);
}

void admit(const Config& config, const Handler& handler, const EntityIds& entities, Tables& admitted) {
    for (const int32_t id : entities) {
        const Oid relid = config.entity(id).relid;
        check_capturable(relid);
        check_readable(handler, relid);
        admitted.emplace(id, relid);
    }
}

void check_entity(const Entity& entity, const Entity* before) {
    const std::string of_entity = concat(" of ", titled("entity", entity.name));
    if (before != nullptr && before->relid != entity.relid) {
        before = nullptr;
    }
    if (is_new(entity, before, &Entity::deleted_when)) {
        expr::check_row_filter(entity.deleted_when, "deleted_when" + of_entity, *catalog::shape_of(entity));
    }
    if (is_new(entity, before, &Entity::active_when)) {
        expr::check_row_filter(entity.active_when, "active_when" + of_entity, *catalog::shape_of(entity));
    }
}

void check_handler(const Config& config, const Handler& handler, const Config& old_config, Tables& admitted) {
    const Handler* before = earlier(old_config.handlers, handler.id);
    const EntityIds entities = config.entities_of(handler);
    const EntityIds fresh = added(config, entities, old_config,
                                  before != nullptr ? old_config.entities_of(*before) : EntityIds{});
    const bool anew =
        before != nullptr && (before->owner != handler.owner || (handler.enabled && !before->enabled));
    admit(config, handler, anew ? entities : fresh, admitted);
    bind_filter(config, handler, "handler", handler, before, entities, fresh);

    for (const catalog::Watch& watch : handler.watches) {
        const bool met = before != nullptr && !std::ranges::binary_search(fresh, watch.entity_id);
        if (is_new(watch, met ? before->watch(watch.entity_id) : nullptr, &catalog::Watch::filter)) {
            const Entity& entity = config.entity(watch.entity_id);
            const std::string subject =
                concat("filter on ", titled("entity", entity.name), " of ", titled("handler", handler.name));
            expr::check_entity_filter(watch.filter, subject, *catalog::shape_of(entity));
            warn_if_no_delete(config, handler, watch.filter, subject, {entity.id});
        }
    }
}

// One that reads the old row, or only meta columns, is plainly about events.
bool looks_like_row_filter(const Filter& filter) {
    return !expr::column_names(filter.text).empty() &&
           to_lower(filter.text).find("old.") == std::string::npos;
}

// A watch's filter chooses events. A document is read from the tables, and shows rows whatever that filter
// says.
void warn_of_filters_in_tree(const Config& config, const Publisher& publisher, const Config& old_config) {
    const Handler& handler = config.handler_of(publisher);
    const Handler* old_handler = earlier(old_config.handlers, handler.id);
    const Publisher* old = earlier(old_config.publishers, publisher.id);
    for (const catalog::Watch& watch : handler.watches) {
        const auto in_tree = [&](const Publisher& one) {
            return std::ranges::count(one.nodes, watch.entity_id, &catalog::Node::entity_id) > 0 ||
                   (one.root_is_view && std::ranges::count(one.implied_entities, watch.entity_id) > 0);
        };
        const catalog::Watch* old_watch =
            old_handler != nullptr ? old_handler->watch(watch.entity_id) : nullptr;
        const bool known =
            old != nullptr && in_tree(*old) && !is_new(watch, old_watch, &catalog::Watch::filter);
        if (known || !in_tree(publisher) || !looks_like_row_filter(watch.filter)) {
            continue;
        }
        pg::report(
            WARNING,
            concat("the filter on ", titled("entity", config.entity(watch.entity_id).name),
                   " chooses events, not the rows in the tree of ", titled("publisher", publisher.name)),
            publisher.root_is_view
                ? "To leave rows out, put the condition into the view in place of the filter."
            : watch.entity_id == publisher.root_id
                ? "To leave roots out, use the publisher's include_when in place of the filter."
                : "To leave rows out, publish a view that has the condition, or use deleted_when of "
                  "mdm_events.define_entity.",
            "A row that stops matching gives no event, so consumers keep it as it was.");
    }
}

void check_tree(const Config& config, const Publisher& publisher) {
    if (publisher.root_id == 0 && !publisher.nodes.empty() && !publisher.publishes_objects()) {
        throw Error(sqlstate::invalid_parameter_value,
                    concat(titled("publisher", publisher.name),
                           " nests tables with no root, which only format reltio can"),
                    "Remove its children and lookups first.");
    }
    for (const int32_t id : publisher.root_is_view ? publisher.implied_entities : EntityIds()) {
        if (config.entity(id).purge_table_on_truncate) {
            throw Error(sqlstate::invalid_parameter_value,
                        concat(titled("entity", config.entity(id).name), " cannot be in the view of ",
                               titled("publisher", publisher.name)),
                        R"(A view needs an event for each truncated row: leave out "on_truncate": "table".)");
        }
    }
    for (const catalog::Node& node : publisher.nodes) {
        const Entity& entity = config.entity(node.entity_id);
        const std::string place =
            concat(titled("entity", entity.name), " cannot be ", node.parent < 0 ? "the root" : "in the tree",
                   " of ", titled("publisher", publisher.name));
        if (entity.purge_table_on_truncate) {
            throw Error(sqlstate::invalid_parameter_value, place,
                        R"(A tree needs an event for each truncated row: leave out "on_truncate": "table".)");
        }
        if (entity.layer == Layer::match_proposal && publisher.nodes.size() > 1 &&
            (node.parent >= 0 || !node.children.empty())) {
            throw Error(
                sqlstate::wrong_object_type,
                concat(titled("entity", entity.name), " holds match proposals, which are never nested"),
                "Publish proposals with a publisher of their own, and join on record_id.");
        }
        if (node.parent < 0 && catalog::shape_of(entity)->key.empty()) {
            throw Error(sqlstate::not_in_prerequisite_state, place + ": it has no key",
                        "Add a primary key, or name a key with mdm_events.define_entity.");
        }
    }
}

void check_sink_grant(const Config& config, const Publisher& publisher) {
    const Handler& handler = config.handler_of(publisher);
    const catalog::Sink* sink = config.find_sink(publisher.sink);
    if (sink != nullptr && !catalog::may_use(*sink, handler.owner)) {
        throw Error(sqlstate::insufficient_privilege,
                    concat("permission denied for ", titled("sink", sink->name)),
                    concat("An administrator grants it to the handler's owner, ",
                           in_quotes(pg::role_name(handler.owner)), ", with mdm_events.grant_sink."));
    }
}

void set_up(const Config& config, const Publisher& publisher) {
    check_tree(config, publisher);
    check_sink_grant(config, publisher);
    if (publisher.root_is_view) {
        check_readable(config.handler_of(publisher), config.entity(publisher.root_id).relid);
    }
    // A table's owner changes other roles' publishers by defining it, and has no rights on their targets.
    std::optional<pg::AsRole> as_owner;
    if (const Handler& handler = config.handler_of(publisher); !may_manage(handler)) {
        as_owner.emplace(handler.owner, true);
    }
    worker::set_up_publisher(publisher.id);
}

// Returns whether the publisher covers other entities than before.
bool check_publisher(const Config& config, const Publisher& publisher, const Config& old_config,
                     Tables& admitted) {
    const Publisher* before = earlier(old_config.publishers, publisher.id);
    const Handler& handler = config.handler_of(publisher);
    const EntityIds entities = config.entities_of(publisher);
    const EntityIds old_entities = before != nullptr ? old_config.entities_of(*before) : EntityIds{};
    const EntityIds fresh = added(config, entities, old_config, old_entities);
    const bool woken = before != nullptr && publisher.enabled && handler.enabled &&
                       !(before->enabled && old_config.handler_of(*before).enabled);
    admit(config, handler, woken ? entities : fresh, admitted);
    bind_filter(config, handler, "publisher", publisher, before, entities, fresh);
    warn_of_filters_in_tree(config, publisher, old_config);
    const bool new_root = std::ranges::binary_search(fresh, publisher.root_id);
    if (publisher.root_id != 0 && is_new(publisher, new_root ? nullptr : before, &Publisher::include_when)) {
        lock_table(config.entity(publisher.root_id).relid);
        expr::check_row_filter(publisher.include_when,
                               concat("include_when of ", titled("publisher", publisher.name)),
                               *catalog::shape_of(config.entity(publisher.root_id)));
    }
    if (woken) {
        const std::string_view reason = before->enabled ? "its handler was disabled" : "it was disabled";
        store::mark_stale(publisher.id, reason);
        store::ask_for_repair(publisher.id, reason);
        pg::report(NOTICE,
                   concat(titled("publisher", publisher.name), " has missed the changes made while disabled"),
                   "Publish the present rows with mdm_events.backfill.");
    }
    return before == nullptr || entities != old_entities;
}

// Its messages would be changes to publish, for ever.
void refuse_own_target(const Config& config, const Handler& handler) {
    for (const auto& [id, publisher] : config.publishers) {
        const sink::SinkType* type = sink::known_type(publisher.sink_type);
        if (publisher.handler_id != handler.id || type == nullptr || !type->carrier.tables) {
            continue;
        }
        Names targets{publisher.target};
        for (const catalog::Node& node : publisher.nodes) {
            if (publisher.traits().table_per_node) {
                targets.push_back(concat(publisher.target, "_", node.name));
            }
        }
        std::vector<int64_t> captured;
        for (const int32_t entity_id : config.entities_of(handler)) {
            captured.push_back(config.entity(entity_id).relid);
            if (publisher.traits().table_per_node && publisher.root_id == 0) {
                targets.push_back(concat(publisher.target, "_", config.entity(entity_id).name));
            }
        }
        const pg::Result loops = pg::query(pg::with_tables_below("unnest($1)::oid") + R"(
            SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE nspname = $2 AND relname = ANY ($3)
              AND EXISTS (SELECT FROM below
                          WHERE relid = c.oid OR relid IN (SELECT relid FROM pg_partition_tree(c.oid))))",
                                           {captured, publisher.target_schema, targets});
        if (!loops.rows.empty()) {
            throw Error(sqlstate::invalid_parameter_value,
                        concat(titled("handler", handler.name), " cannot capture ",
                               pg::relation_name(loops.rows[0].oid(0)), ", the target of its ",
                               titled("publisher", publisher.name)),
                        "Choose another target, or capture this one with another handler.");
        }
    }
}

}  // namespace

Reconfiguration::Reconfiguration() {
    pg::lock_configuration();
    before_ = catalog::current_config();
}

void Reconfiguration::touch_handler(int32_t handler_id) {
    for (const auto& [id, publisher] : before_->publishers) {
        if (publisher.handler_id == handler_id) {
            touched_.insert(id);
        }
    }
}

void Reconfiguration::touch_entity(int32_t entity_id) {
    for (const auto& [id, publisher] : before_->publishers) {
        if (before_->covers(publisher, entity_id)) {
            touched_.insert(id);
        }
    }
}

void Reconfiguration::finish() {
    remove_debris();
    remove_orphan_nodes();
    remove_unused_entities();
    record_role_dependencies();
    const catalog::ConfigPtr config = catalog::current_config();
    for (const auto& [id, entity] : config->entities) {
        check_entity(entity, earlier(before_->entities, id));
    }
    Tables admitted;
    std::set<int32_t> changed_handlers;
    for (const auto& [id, handler] : config->handlers) {
        check_handler(*config, handler, *before_, admitted);
        const Handler* old = earlier(before_->handlers, id);
        if (old != nullptr && old->watches.size() != handler.watches.size()) {
            changed_handlers.insert(id);
        }
    }
    for (const auto& [id, publisher] : config->publishers) {
        const bool changed = check_publisher(*config, publisher, *before_, admitted) || touched_.contains(id);
        if (changed && publisher.damage == catalog::Damage::none) {
            set_up(*config, publisher);
            changed_handlers.insert(publisher.handler_id);
        }
    }
    const catalog::ConfigPtr resolved = catalog::current_config();
    for (const int32_t id : changed_handlers) {
        refuse_own_target(*resolved, resolved->handlers.at(id));
    }
    // After the checks, so that a call that is refused has not locked a table against its users.
    for (const auto& [id, relid] : admitted) {
        ensure_replica_identity(relid);
    }
    place_truncate_triggers();
    worker::follow_master_data(*before_, *resolved);
}

void lock_tables_ahead(std::string_view handler_name, std::string_view publisher_name) {
    const catalog::ConfigPtr config = catalog::current_config();
    const Publisher* publisher = config->find_publisher(publisher_name);
    const Handler* handler =
        publisher != nullptr ? &config->handler_of(*publisher) : config->find_handler(handler_name);
    if (handler == nullptr || !may_manage(*handler)) {
        return;
    }
    for (const int32_t id :
         publisher != nullptr ? config->entities_of(*publisher) : config->entities_of(*handler)) {
        const Oid relid = config->entity(id).relid;
        pg::call([&] { LockRelationOid(relid, AccessShareLock); });
    }
}

}  // namespace mdm::api
