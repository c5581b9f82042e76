// A publisher's tree: add_child, add_lookup, and their remove_ forms.
#include "api/access.h"
#include "api/capturable.h"
#include "api/column_names.h"
#include "api/entity_rows.h"
#include "api/joins.h"
#include "api/kept_masks.h"
#include "api/reconfiguration.h"
#include "api/row_change.h"
#include "api/staleness.h"
#include "api/table_keys.h"
#include "catalog/load.h"
#include "pg/text.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/array.h>
#include <utils/typcache.h>
}

namespace mdm::api {
namespace {

using catalog::Config;
using catalog::NodeKind;
using catalog::Publisher;

constexpr int max_tree_depth = 32;
constexpr size_t max_tree_nodes = 200;

std::string_view kind_name(NodeKind kind) {
    return kind == NodeKind::child ? "child" : "lookup";
}

// As `under` takes it. With no root, a path starts with a watched entity's name.
std::string path_of(const Publisher& publisher, const catalog::Node& node) {
    if (node.parent < 0) {
        return publisher.root_id != 0 ? "" : node.name;
    }
    const std::string above = path_of(publisher, publisher.nodes[node.parent]);
    return above.empty() ? node.name : concat(above, ".", node.name);
}

// People often start a path with the root's own name, so that will do where it names no other node.
const catalog::Node* find_node(const Publisher& publisher, std::string_view path) {
    const auto path_to = [&](const catalog::Node& node) { return path_of(publisher, node); };
    const auto from_root = [&](const catalog::Node& node) {
        return concat(publisher.nodes[0].name, node.parent < 0 ? "" : ".", path_to(node));
    };
    auto found = std::ranges::find(publisher.nodes, path, path_to);
    if (found == publisher.nodes.end() && publisher.root_id != 0) {
        found = std::ranges::find(publisher.nodes, path, from_root);
    }
    return found == publisher.nodes.end() ? nullptr : &*found;
}

Error no_such_node(const Publisher& publisher, std::string_view path) {
    Names paths;
    for (const catalog::Node& node : publisher.nodes) {
        if (node.parent >= 0) {
            paths.push_back(path_of(publisher, node));
        }
    }
    return {
        sqlstate::undefined_object,
        concat(titled("publisher", publisher.name), " has no ", titled("node", path)),
        paths.empty() ? "Nothing is nested in it yet." : concat("Its nodes are: ", join(paths, ", "), ".")};
}

// Where a new node goes. `node` is null for a watched entity that has nothing under it yet.
struct Parent {
    const catalog::Node* node = nullptr;
    const catalog::Entity* entity = nullptr;
    std::string path;
};

Parent find_parent(const Config& config, const Publisher& publisher, const std::string& under) {
    if (publisher.root_id == 0 && !publisher.publishes_objects()) {
        throw Error(sqlstate::not_in_prerequisite_state,
                    concat(titled("publisher", publisher.name), " has no root"),
                    "Create it with root => the table to nest others under.");
    }
    if (publisher.root_is_view) {
        throw Error(sqlstate::wrong_object_type,
                    concat("the root of ", titled("publisher", publisher.name), " is a view"),
                    "Add the table to the view, with CREATE OR REPLACE VIEW.");
    }
    if (const catalog::Node* node = find_node(publisher, under)) {
        return {node, &config.entity(node->entity_id), path_of(publisher, *node)};
    }
    if (publisher.root_id != 0) {
        throw no_such_node(publisher, under);
    }
    const catalog::Entity* top = nullptr;
    for (const catalog::Watch& watch : config.handler_of(publisher).watches) {
        const catalog::Entity& entity = config.entity(watch.entity_id);
        if (entity.name == under && (top == nullptr || entity.layer == Layer::master)) {
            top = &entity;
        }
    }
    if (top == nullptr) {
        throw Error(sqlstate::undefined_object,
                    concat(titled("publisher", publisher.name), " has no ", titled("node", under)),
                    "With no root, under starts with the name of an entity that the handler watches.");
    }
    return {nullptr, top, under};
}

std::string path_under(const Parent& parent, const std::string& name) {
    return parent.path.empty() ? name : concat(parent.path, ".", name);
}

// An entity's name, or <name>_<layer> where the tree has that already.
std::string default_name(const Publisher& publisher, const Parent& parent, const catalog::Entity& entity) {
    const bool taken = entity.name == parent.entity->name ||
                       std::ranges::any_of(publisher.nodes, [&](const catalog::Node& node) {
                           return node.name == entity.name;
                       });
    return taken ? concat(entity.name, "_", name_of(entity.layer)) : entity.name;
}

// The node under this parent that joins the same table in the same way, if there is one.
const catalog::Node* find_twin(const Publisher& publisher, const Parent& parent, int32_t entity_id,
                               const Names& own, const Names& parents) {
    for (const int index : parent.node != nullptr ? parent.node->children : std::vector<int>{}) {
        const catalog::Node& node = publisher.nodes[index];
        if (node.entity_id == entity_id && names_of(node.own_columns) == own &&
            names_of(node.parent_columns) == parents) {
            return &node;
        }
    }
    return nullptr;
}

void check_room(const Publisher& publisher, const Parent& parent) {
    int depth = 1;
    for (const catalog::Node* node = parent.node; node != nullptr && node->parent >= 0;
         node = &publisher.nodes[node->parent]) {
        ++depth;
    }
    if (depth > max_tree_depth || publisher.nodes.size() >= max_tree_nodes) {
        throw Error(sqlstate::program_limit_exceeded,
                    concat("the tree of ", titled("publisher", publisher.name), " would be too ",
                           depth > max_tree_depth ? "deep" : "large"),
                    concat("A tree has at most ", max_tree_depth, " levels under its root, and ",
                           max_tree_nodes, " nodes."));
    }
}

void check_column_clash(const Parent& parent, const std::string& name, NodeKind kind, const Join& join) {
    const bool replaces = kind == NodeKind::lookup && std::ranges::count(join.referring, name) > 0;
    if (!replaces && catalog::shape_of(*parent.entity)->find(name)) {
        throw Error(sqlstate::duplicate_column,
                    concat(titled(kind_name(kind), name), " clashes with a column of ",
                           pg::relation_name(parent.entity->relid)),
                    "Give it another name. Only a lookup can replace a column: the one that refers to it.");
    }
}

// Each item is a column, with ASC or DESC after it or not.
void set_order(const Call& call, RowChange& row, const catalog::Entity& entity) {
    const ShapePtr shape = catalog::shape_of(entity);
    Names columns = call.optional_texts("order_by").value_or(Names{});
    std::vector<Datum> descending;
    for (std::string& column : columns) {
        const size_t space = column.rfind(' ');
        const std::string word =
            space == std::string::npos || shape->find(column) ? "" : to_lower(column.substr(space + 1));
        if (word == "asc" || word == "desc") {
            column.resize(column.find_last_not_of(' ', space) + 1);
        }
        descending.push_back(BoolGetDatum(word == "desc"));
    }
    check_columns(entity.relid, columns);
    for (const std::string& column : columns) {
        const Oid type = shape->columns[*shape->find(column)].type;
        if (pg::call([&] { return lookup_type_cache(type, TYPECACHE_LT_OPR)->lt_opr; }) == InvalidOid) {
            throw Error(sqlstate::undefined_function,
                        concat("cannot order by ", titled("column", column), ": its type has no order"),
                        "Order by another column.");
        }
    }
    row.set("order_by", columns);
    const ArrayType* flags = pg::call([&] {
        return construct_array(descending.data(), static_cast<int>(descending.size()), BOOLOID, 1, true,
                               TYPALIGN_CHAR);
    });
    row.set("descending", {BOOLARRAYOID, PointerGetDatum(flags)});
}

std::string array_literal(const Names& names) {
    return pg::query("SELECT quote_literal($1)", {names}).rows.at(0).text(0);
}

void add_node(const Call& call, NodeKind kind) {
    const Oid relid = call.table("source");
    lock_tables_ahead({}, call.text("publisher"));
    Reconfiguration change;
    const Config& config = change.before();
    const Publisher& publisher = publisher_named(config, call.text("publisher"));
    const Parent parent = find_parent(config, publisher, call.optional_text("under").value_or(""));
    check_readable(config.handler_of(publisher), relid);
    const int32_t entity_id = ensure_entity(relid);
    const catalog::Entity entity = catalog::current_config()->entity(entity_id);

    const JoinRequest request{call.optional_texts("via"), call.optional_texts("referenced"),
                              call.optional_text("constraint_name")};
    const bool child = kind == NodeKind::child;
    const Join join = child ? find_join(config, relid, parent.entity->relid, request)
                            : find_join(config, parent.entity->relid, relid, request);
    const Names& own = child ? join.referring : join.referenced;
    const Names& parents = child ? join.referenced : join.referring;

    // The same call again is a duplicate, not a second node with a longer name.
    const catalog::Node* twin = find_twin(publisher, parent, entity_id, own, parents);
    const std::string name = call.optional_text("name").value_or(
        twin != nullptr ? twin->name : default_name(publisher, parent, entity));
    check_name(kind_name(kind), name, max_entity_name + 20);
    const std::string path = path_under(parent, name);
    if (skip_existing(find_node(publisher, path) != nullptr, call.flag("if_not_exists"),
                      concat(titled("node", path), " of ", titled("publisher", publisher.name)))) {
        change.finish();
        return;
    }
    check_room(publisher, parent);
    check_columns(relid, own);
    check_columns(parent.entity->relid, parents);
    confirm_columns(entity, own);
    confirm_columns(*parent.entity, parents);
    check_column_clash(parent, name, kind, join);
    if (!child && request.referenced && !is_unique(relid, own, false)) {
        pg::report(WARNING, concat(titled("lookup", name), " can match several rows, and shows only one"),
                   "Give the referenced columns a unique index, or use add_child.");
    }

    if (child && is_unique(relid, own, false)) {
        pg::report(
            NOTICE, concat(titled("child", name), " has at most one row, and is published as an array"),
            concat("For an object or null, use mdm_events.add_lookup with via => ", array_literal(parents),
                   " and referenced => ", array_literal(own), ", or publish a view."));
    }

    RowChange row(call, "node");
    row.set("publisher_id", publisher.id);
    if (parent.node != nullptr && parent.node->parent >= 0) {
        row.set("parent_id", parent.node->id);
    } else if (publisher.root_id == 0) {
        row.set("top_entity_id", parent.entity->id);
    }
    row.set("kind", kind_name(kind));
    row.set("name", name);
    row.set("entity_id", entity_id);
    row.set("own_columns", own);
    row.set("parent_columns", parents);
    for (const char* list : {"columns", "old_columns"}) {
        check_columns(relid, call.optional_texts(list).value_or(Names{}));
        row.copy_list(list);
    }
    set_order(call, row, entity);
    row.insert();
    change.touch_publisher(publisher.id);
    change.finish();
    mark_reshaped(publisher, "its tree changed");
}

void remove_node(const Call& call, NodeKind kind) {
    Reconfiguration change;
    const Publisher* publisher = publisher_to_change(call, change.before(), "publisher");
    if (publisher == nullptr) {
        return;
    }
    const std::string under = call.optional_text("under").value_or("");
    const std::string path = concat(under, under.empty() ? "" : ".", call.text("name"));
    const catalog::Node* node = find_node(*publisher, path);
    const bool exists = node != nullptr && node->parent >= 0;
    const std::string what = concat(titled("node", path), " of ", titled("publisher", publisher->name));
    if (skip_missing(exists, call.flag("if_exists"), what)) {
        return;
    }
    if (!exists) {
        throw no_such_node(*publisher, path);
    }
    if (node->kind != kind) {
        throw Error(sqlstate::wrong_object_type, concat(what, " is not a ", kind_name(kind)),
                    concat("Use mdm_events.remove_", kind_name(node->kind), "."));
    }
    pg::query("DELETE FROM mdm_events.node WHERE id = $1", {node->id});
    remove_orphan_nodes();
    keep_masks(change.before());
    change.touch_publisher(publisher->id);
    change.finish();
    mark_reshaped(*publisher, "its tree changed");
}

void add_child(const Call& call) {
    add_node(call, NodeKind::child);
}

void add_lookup(const Call& call) {
    add_node(call, NodeKind::lookup);
}

void remove_child(const Call& call) {
    remove_node(call, NodeKind::child);
}

void remove_lookup(const Call& call) {
    remove_node(call, NodeKind::lookup);
}

}  // namespace

MDM_SQL_COMMAND(add_child)
MDM_SQL_COMMAND(add_lookup)
MDM_SQL_COMMAND(remove_child)
MDM_SQL_COMMAND(remove_lookup)

}  // namespace mdm::api
