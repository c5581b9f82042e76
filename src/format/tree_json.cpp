#include "format/tree_json.h"

#include "format/columns.h"
#include "format/common.h"
#include "format/typed/column_types.h"

namespace mdm::format {

NodeShapes shapes_of(const Forest& forest) {
    NodeShapes shapes(forest.nodes.size());
    std::ranges::transform(forest.nodes, shapes.begin(), &NodeRows::shape);
    return shapes;
}

NodeShapes shapes_of(const std::vector<catalog::Node>& nodes, const ShapeOf& shape_of) {
    NodeShapes shapes(nodes.size());
    std::ranges::transform(nodes, shapes.begin(), shape_of, &catalog::Node::entity_id);
    return shapes;
}

TreeWriter::TreeWriter(const std::vector<catalog::Node>& nodes) : nodes_(nodes), writers_(nodes.size()) {
    for (const catalog::Node& node : nodes) {
        labels_.push_back(json_label(node.name));
    }
}

// A nested node takes the place of a column with its name.
ColumnIndexes TreeWriter::own_columns(size_t node, const Shape& shape) const {
    ColumnIndexes columns = node_columns(nodes_[node], shape).current;
    for (const int child : nodes_[node].children) {
        std::erase_if(columns,
                      [&](uint16_t column) { return shape.columns[column].name == nodes_[child].name; });
    }
    return columns;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the tree, which is limited at set-up
void TreeWriter::write(const Forest& forest, size_t node, uint32_t row, Buffer& out) {
    const NodeRows& own = forest.nodes[node];
    out.append('{');
    writers_[node]
        .get(*own.shape, [&] { return ObjectWriter(*own.shape, own_columns(node, *own.shape)); })
        .write_members(own.rows[row], out);
    for (const int child : nodes_[node].children) {
        const uint32_t first = forest.nodes[child].first[row];
        const uint32_t end = forest.nodes[child].first[row + 1];
        out.append(labels_[child]);
        if (nodes_[child].kind != catalog::NodeKind::lookup) {
            out.append('[');
            for (uint32_t nested = first; nested < end; ++nested) {
                write(forest, child, nested, out);
                out.append(',');
            }
            close_json(out, ']');
        } else if (first < end) {
            write(forest, child, first, out);
        } else {
            out.append("null");
        }
        out.append(',');
    }
    close_json(out, '}');
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the tree
typed::Type TreeWriter::type_of(const NodeShapes& shapes, size_t node, std::string name) const {
    std::vector<typed::Type> members = typed::column_types(*shapes[node], own_columns(node, *shapes[node]));
    for (const int child : nodes_[node].children) {
        typed::Type& member = members.emplace_back(type_of(shapes, child, nodes_[child].name));
        if (nodes_[child].kind != catalog::NodeKind::lookup) {
            member.presence = typed::Presence::required;
            member = typed::array_of(member, typed::Presence::always);
        }
    }
    return typed::record_of(std::move(name), std::move(members));
}

}  // namespace mdm::format
