// describe(): a publisher's tree or view, as text.

#include "api/access.h"
#include "api/table_keys.h"
#include "assemble/view/plan.h"
#include "catalog/load.h"
#include "pg/text.h"

namespace mdm::api {

namespace {

using catalog::Config;
using catalog::Publisher;

void add_part(std::string& line, std::string_view label, const std::optional<catalog::ColumnList>& columns) {
    if (columns) {
        line += concat(", ", label, " (", join(names_of(*columns), ", "), ")");
    }
}

std::string masks_of(const Publisher& publisher, int32_t entity_id) {
    Names masks;
    for (const catalog::Mask& mask : publisher.masks) {
        if (mask.entity_id == entity_id && !mask.earlier) {
            masks.push_back(concat(mask.column.name, ": ",
                                   catalog::mask_method_names.at(static_cast<size_t>(mask.method))));
        }
    }
    std::ranges::sort(masks);
    return masks.empty() ? "" : concat(", masks (", join(masks, ", "), ")");
}

void describe_node(const Config& config, const Publisher& publisher, const catalog::Node& node, size_t depth,
                   Names& lines) {
    const Oid relid = config.entity(node.entity_id).relid;
    std::string line = concat(std::string(depth * 2, ' '), node.name, ": ");
    if (node.parent < 0) {
        const Names key = key_columns(config, relid);
        line += concat(publisher.root_is_view ? "view " : "table ", pg::relation_name(relid),
                       key.empty() ? ", no key" : concat(", key (", join(key, ", "), ")"));
    } else {
        line +=
            concat(node.kind == catalog::NodeKind::child ? "child " : "lookup ", pg::relation_name(relid),
                   " (", join(names_of(node.own_columns), ", "), ") = ", publisher.nodes[node.parent].name,
                   " (", join(names_of(node.parent_columns), ", "), ")");
    }
    add_part(line, "columns", node.columns);
    add_part(line, "old columns", node.old_columns);
    catalog::ColumnList order = node.order_by;
    for (size_t i = 0; i < order.size(); ++i) {
        order[i].name += node.descending.at(i) ? " desc" : "";
    }
    add_part(line, "order by", order.empty() ? std::nullopt : std::optional(order));
    lines.push_back(line + masks_of(publisher, node.entity_id));
    for (const int child : node.children) {
        describe_node(config, publisher, publisher.nodes[child], depth + 1, lines);
    }
}

std::string link_text(const assemble::view::LinkValue& value, const std::string& alias) {
    const std::string sql = value.sql(pg::to_server(alias));
    return value.elements ? concat("ANY (", sql, ")") : sql;
}

// Each table under the one that it is linked to.
void describe_steps(const assemble::view::Plan& plan, int parent, size_t depth, Names& lines) {
    for (int index = 0; std::cmp_less(index, plan.steps.size()); ++index) {
        const assemble::view::Step& step = plan.steps[index];
        if (step.parent != parent) {
            continue;
        }
        Names links;
        for (const assemble::view::LinkEquality& equality : step.on) {
            const std::string own = link_text(equality.own, step.alias);
            const std::string other = link_text(equality.parent, plan.steps[parent].alias);
            links.push_back(equality.own.elements ? concat(other, " = ", own) : concat(own, " = ", other));
        }
        lines.push_back(concat(std::string(depth * 2, ' '), step.alias, ": table ",
                               pg::relation_name(step.relid), ", ",
                               parent < 0 ? "the root" : join(links, " AND ")));
        describe_steps(plan, index, depth + 1, lines);
    }
}

std::string description(const Config& config, const Publisher& publisher) {
    std::vector<int32_t> tops{publisher.root_id};
    if (publisher.root_id == 0) {
        tops.clear();
        for (const catalog::Watch& watch : config.handler_of(publisher).watches) {
            tops.push_back(watch.entity_id);
        }
    }
    Names lines;
    for (const int32_t entity_id : tops) {
        const auto nested = std::ranges::find_if(publisher.nodes, [&](const catalog::Node& node) {
            return node.parent < 0 && node.entity_id == entity_id;
        });
        catalog::Node alone;
        alone.name = config.entity(entity_id).name;
        alone.entity_id = entity_id;
        describe_node(config, publisher, nested != publisher.nodes.end() ? *nested : alone, 0, lines);
    }
    if (publisher.root_is_view) {
        describe_steps(assemble::view::plan_of(config, config.entity(publisher.root_id)), -1, 1, lines);
    }
    return join(lines, "\n");
}

}  // namespace

MDM_SQL_FUNCTION(describe) {
    const catalog::ConfigPtr config = catalog::current_config();
    return pg::text_datum(description(*config, publisher_named(*config, Call(fcinfo).text("publisher"))));
}

}  // namespace mdm::api
