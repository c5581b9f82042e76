#include "format/master_data_checks.h"

#include "catalog/master_data.h"
#include "format/common.h"

namespace mdm::format {

namespace {

void check_columns(const Spec& spec, int32_t holder_id, const catalog::ColumnList& columns,
                   int32_t target_id) {
    const ShapePtr target = spec.shape_of(target_id);
    if (target->key.size() != columns.size()) {
        catalog::refuse(spec.publisher,
                        concat("cannot follow entity ", in_quotes(spec.config.entity(holder_id).name), " to ",
                               in_quotes(target->entity), ", whose key has changed"),
                        "Define the membership, relation, interaction or proposals again.");
    }
    for (size_t part = 0; part < columns.size(); ++part) {
        refuse_mask(spec, holder_id, columns[part].name);
        refuse_mask(spec, target_id, target->columns[target->key[part]].name);
    }
}

}  // namespace

void refuse_mask(const Spec& spec, int32_t entity_id, const std::string& column) {
    for (const catalog::Mask& mask : spec.publisher.masks) {
        if (mask.entity_id == entity_id && mask.column.name == column) {
            catalog::refuse(spec.publisher,
                            concat("cannot mask column ", in_quotes(column), " of entity ",
                                   in_quotes(spec.config.entity(entity_id).name)),
                            concat("Format ", in_quotes(spec.publisher.format), " identifies rows by it."));
        }
    }
}

void check_master_data(const Spec& spec) {
    const std::vector<int32_t> covered = spec.config.entities_of(spec.publisher);
    const auto covers = [&](int32_t id) { return std::ranges::binary_search(covered, id); };
    for (const int32_t id : covered) {
        const ShapePtr shape = spec.shape_of(id);
        if (spec.config.entity(id).purge_table_on_truncate) {
            catalog::refuse(
                spec.publisher,
                concat("needs an event for each truncated row of entity ", in_quotes(shape->entity)),
                R"(Leave out its option "on_truncate": "table".)");
        }
        for (const uint16_t column : shape->key) {
            refuse_mask(spec, id, shape->columns[column].name);
        }
    }
    for (const catalog::Reference& reference : catalog::master_data_of(spec.config).references) {
        const bool unused = reference.kind == catalog::ReferenceKind::master && !covers(reference.target_id);
        if (unused || !covers(reference.source_id)) {
            continue;
        }
        check_columns(spec, reference.holder_id(), reference.via, reference.target_id);
        if (reference.through_id != 0) {
            check_columns(spec, reference.through_id, reference.back_via, reference.source_id);
        } else if (spec.shape_of(reference.source_id)->key.empty()) {
            catalog::refuse(
                spec.publisher,
                concat("needs a key for entity ", in_quotes(spec.config.entity(reference.source_id).name)),
                "Add a primary key, or name a key with mdm_events.define_entity.");
        }
    }
}

}  // namespace mdm::format
