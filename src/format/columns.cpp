#include "format/columns.h"

#include <set>

namespace mdm::format {

void add_columns(ColumnIndexes& to, const ColumnIndexes& more) {
    for (const uint16_t column : more) {
        if (std::ranges::find(to, column) == to.end()) {
            to.push_back(column);
        }
    }
}

ColumnIndexes find_columns(const Shape& shape, const catalog::ColumnList& columns) {
    ColumnIndexes found;
    for (const ColumnRef& column : columns) {
        if (const std::optional<uint16_t> index = shape.find(column)) {
            add_columns(found, {*index});
        }
    }
    return found;
}

ColumnChoice node_columns(const catalog::Node& node, const Shape& shape) {
    ColumnChoice choice;
    choice.current = node.columns ? find_columns(shape, *node.columns) : all_columns(shape);
    choice.old = node.old_columns ? find_columns(shape, *node.old_columns) : choice.current;
    return choice;
}

namespace {

// Bound to the present table, so that events from before a rename still show the column.
std::optional<catalog::ColumnList> bind(const std::optional<std::vector<std::string>>& names,
                                        const Shape* shape) {
    if (!names) {
        return std::nullopt;
    }
    catalog::ColumnList columns;
    for (const std::string& name : *names) {
        const std::optional<uint16_t> index = shape != nullptr ? shape->find(name) : std::nullopt;
        columns.push_back(index ? ColumnRef{name, shape->relid, shape->columns[*index].attnum}
                                : ColumnRef{name, 0, 0});
    }
    return columns;
}

catalog::Node flat_node(const catalog::Publisher& publisher, const Shape* shape) {
    catalog::Node node;
    node.entity_id = shape != nullptr ? shape->entity_id : 0;
    node.columns = bind(publisher.columns, shape);
    node.old_columns = bind(publisher.old_columns, shape);
    return node;
}

}  // namespace

std::vector<catalog::Node> published_nodes(const Spec& spec) {
    if (spec.publisher.root_id != 0) {
        return spec.publisher.nodes;
    }
    std::vector<catalog::Node> nodes;
    for (const int32_t entity_id : spec.config.entities_of(spec.publisher)) {
        nodes.push_back(flat_node(spec.publisher, spec.shape_of(entity_id).get()));
    }
    return nodes;
}

EventStyle event_style(const Spec& spec) {
    EventStyle style;
    style.meta = spec.publisher.meta_columns;
    style.columns = [&publisher = spec.publisher, nodes = published_nodes(spec)](const Shape& shape) {
        std::optional<ColumnChoice> all;
        for (const catalog::Node& node : nodes) {
            if (node.entity_id == shape.entity_id) {
                const ColumnChoice choice = node_columns(node, shape);
                all = all.value_or(ColumnChoice());
                add_columns(all->current, choice.current);
                add_columns(all->old, choice.old);
            }
        }
        if (all) {
            return *all;
        }
        // The event was stored before its table left the publisher. A removed node's selection is not known.
        return publisher.root_id == 0 ? node_columns(flat_node(publisher, nullptr), shape)
                                      : ColumnChoice{shape.key, shape.key};
    };
    return style;
}

ColumnUser::ColumnUser(const Spec& spec)
    : publisher_(spec.publisher), style_(event_style(spec)), sink_reads_rows_(spec.carrier.reads_rows) {}

ColumnUses ColumnUser::of(const Shape& shape, const ColumnIndexes& shown, ColumnUse use) const {
    ColumnUses uses(shape.columns.size(), sink_reads_rows_ ? ColumnUse::needed : ColumnUse::none);
    const auto raise = [&](const ColumnIndexes& columns, ColumnUse to) {
        for (const uint16_t column : columns) {
            uses[column] = std::max(uses[column], to);
        }
    };
    raise(shown, use);
    raise(shape.key, ColumnUse::needed);
    for (const auto& [meta, column] : shape.mapped_meta) {
        uses[column] = ColumnUse::needed;
    }
    for (const catalog::Node& node : publisher_.nodes) {
        if (node.entity_id == shape.entity_id) {
            raise(find_columns(shape, node.own_columns), ColumnUse::needed);
        }
        if (node.parent >= 0 && publisher_.nodes[node.parent].entity_id == shape.entity_id) {
            raise(find_columns(shape, node.parent_columns), ColumnUse::needed);
        }
    }
    return uses;
}

ColumnUses ColumnUser::of_chosen(const Shape& shape, ColumnUse use) const {
    ColumnChoice chosen = style_.columns(shape);
    add_columns(chosen.current, chosen.old);
    return of(shape, chosen.current, use);
}

}  // namespace mdm::format
