#include "assemble/tree_tables.h"

#include <numeric>

#include "catalog/load.h"
#include "core/text.h"

namespace mdm::assemble {

namespace {

// Puts the pairs in the order of the parent's own link, so that where the two are the same columns, a link of
// this node is also one of its parent.
void pair_columns(NodeTable& table, const NodeTable& parent) {
    const catalog::Node& node = *table.node;
    std::vector<size_t> order(node.own_columns.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t pair) {
        return std::ranges::find(parent.link, node.parent_columns[pair].name, &ColumnRef::name);
    });
    for (const size_t pair : order) {
        table.link.push_back(node.own_columns[pair]);
        table.parent_link.push_back(node.parent_columns[pair]);
    }
}

void append(catalog::ColumnList& list, const catalog::ColumnList& more) {
    list.insert(list.end(), more.begin(), more.end());
}

}  // namespace

TableColumn NodeTable::column(const ColumnRef& column) const {
    const auto index = shape->find(column);
    if (!index) {
        throw Error(sqlstate::undefined_column,
                    concat("joining column ", in_quotes(column.name), " of entity ", in_quotes(shape->entity),
                           " does not exist"),
                    "Remove the child or lookup that uses it, and add it again with other columns.");
    }
    return {shape->relid, &shape->columns[*index]};
}

std::vector<NodeTable> bind_tree(const catalog::Config& config, const catalog::Publisher& publisher) {
    std::vector<NodeTable> tree;
    for (const catalog::Node& node : publisher.nodes) {
        NodeTable table;
        table.node = &node;
        table.shape = catalog::shape_of(config.entity(node.entity_id));
        if (!table.is_root()) {
            pair_columns(table, tree.at(node.parent));
        } else if (table.shape->key.empty()) {
            throw Error(sqlstate::not_in_prerequisite_state,
                        concat("root ", in_quotes(table.shape->entity), " of publisher ",
                               in_quotes(publisher.name), " has no key"),
                        "Add a primary key, or name a key with mdm_events.define_entity.");
        } else {
            table.link = references_to(*table.shape, table.shape->key);
        }
        tree.push_back(std::move(table));
    }
    return tree;
}

std::vector<Comparison> compare_downward(std::span<const NodeTable> tree, const NodeTable& table) {
    const bool child = table.node->kind == catalog::NodeKind::child;
    std::vector<Comparison> comparisons;
    for (size_t i = 0; i < table.link.size(); ++i) {
        const TableColumn own = table.column(table.link[i]);
        const TableColumn source =
            table.is_root() ? own : tree[table.node->parent].column(table.parent_link[i]);
        comparisons.push_back(equality(own, source, child ? Referenced::values : Referenced::column));
    }
    return comparisons;
}

std::vector<Comparison> compare_upward(std::span<const NodeTable> tree, const NodeTable& table) {
    const bool child = table.node->kind == catalog::NodeKind::child;
    std::vector<Comparison> comparisons;
    for (size_t i = 0; i < table.link.size(); ++i) {
        comparisons.push_back(equality(tree[table.node->parent].column(table.parent_link[i]),
                                       table.column(table.link[i]),
                                       child ? Referenced::column : Referenced::values));
    }
    return comparisons;
}

catalog::ColumnList shown_columns(std::span<const NodeTable> tree, const NodeTable& table) {
    const catalog::Node& node = *table.node;
    catalog::ColumnList columns =
        node.columns ? *node.columns : references_to(*table.shape, all_columns(*table.shape));
    append(columns, references_to(*table.shape, table.shape->key));
    append(columns, table.link);
    append(columns, node.order_by);
    for (const int child : node.children) {
        append(columns, tree[child].parent_link);
    }
    return columns;
}

std::vector<int16_t> attnums_of(const Shape& shape) {
    std::vector<int16_t> attnums;
    for (const Column& column : shape.columns) {
        attnums.push_back(column.attnum);
    }
    return attnums;
}

}  // namespace mdm::assemble
