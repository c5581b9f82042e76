#include "catalog/config.h"

#include <algorithm>

namespace mdm::catalog {

namespace {

template <typename Object>
const Object* find_named(const std::map<int32_t, Object>& objects, std::string_view name) {
    for (const auto& [id, object] : objects) {
        if (object.name == name) {
            return &object;
        }
    }
    return nullptr;
}

}  // namespace

Error damage_error(const Publisher& publisher) {
    const bool root = publisher.damage == Damage::lost_root;
    return {sqlstate::data_corrupted,
            concat("the configuration of publisher ", in_quotes(publisher.name),
                   " is damaged: ", root ? "its root" : "a table of its tree", " no longer exists"),
            root ? "Drop it with mdm_events.drop_publisher."
                 : "Call mdm_events.alter_publisher with only its name, to go on without that table."};
}

const Publisher& undamaged(const Publisher& publisher) {
    if (publisher.damage != Damage::none) {
        throw damage_error(publisher);
    }
    return publisher;
}

const ViewTable* Entity::view_table(int32_t entity_id) const {
    const auto found = std::ranges::find(view_tables, entity_id, &ViewTable::entity_id);
    return found == view_tables.end() ? nullptr : &*found;
}

const Watch* Handler::watch(int32_t entity_id) const {
    const auto found = std::ranges::find(watches, entity_id, &Watch::entity_id);
    return found == watches.end() ? nullptr : &*found;
}

const Entity* Config::find_entity(uint32_t relid) const {
    for (const auto& [id, entity] : entities) {
        if (entity.relid == relid) {
            return &entity;
        }
    }
    return nullptr;
}

const Handler* Config::find_handler(std::string_view name) const {
    return find_named(handlers, name);
}

const Publisher* Config::find_publisher(std::string_view name) const {
    return find_named(publishers, name);
}

const Sink* Config::find_sink(std::string_view name) const {
    return find_named(sinks, name);
}

std::vector<int32_t> Config::entities_of(const Publisher& publisher) const {
    std::set<int32_t> ids(publisher.implied_entities.begin(), publisher.implied_entities.end());
    for (const Node& node : publisher.nodes) {
        ids.insert(node.entity_id);
    }
    if (publisher.root_is_view) {
        ids.erase(publisher.root_id);
    }
    if (publisher.root_id == 0) {
        for (const Watch& watch : handler_of(publisher).watches) {
            ids.insert(watch.entity_id);
        }
    }
    return {ids.begin(), ids.end()};
}

std::vector<int32_t> Config::entities_of(const Handler& handler) const {
    std::set<int32_t> ids;
    for (const Watch& watch : handler.watches) {
        ids.insert(watch.entity_id);
    }
    for (const auto& [id, publisher] : publishers) {
        if (publisher.handler_id == handler.id && publisher.enabled) {
            const std::vector<int32_t> covered = entities_of(publisher);
            ids.insert(covered.begin(), covered.end());
        }
    }
    return {ids.begin(), ids.end()};
}

std::vector<int32_t> Config::key_tables_of(const Publisher& publisher) const {
    if (!publisher.root_is_view) {
        return publisher.root_id != 0 ? std::vector{publisher.root_id} : entities_of(publisher);
    }
    std::vector<int32_t> roots;
    for (const ViewTable& table : entity(publisher.root_id).view_tables) {
        if (table.is_root) {
            roots.push_back(table.entity_id);
        }
    }
    std::ranges::sort(roots);
    return roots;
}

bool Config::covers(const Publisher& publisher, int32_t entity_id) const {
    return entity_id == publisher.root_id || std::ranges::binary_search(entities_of(publisher), entity_id);
}

std::set<int32_t> Config::captured_entities() const {
    std::set<int32_t> ids;
    for (const auto& [id, handler] : handlers) {
        if (handler.enabled && handler.started) {
            const std::vector<int32_t> captured = entities_of(handler);
            ids.insert(captured.begin(), captured.end());
        }
    }
    return ids;
}

void refuse(const Publisher& publisher, std::string_view problem, std::string hint) {
    throw Error(sqlstate::invalid_parameter_value,
                concat("publisher ", in_quotes(publisher.name), ' ', problem), std::move(hint));
}

}  // namespace mdm::catalog
