#include "assemble/row_conditions.h"

#include "core/columns.h"
#include "core/text.h"
#include "expr/stored_row.h"
#include "pg/sql.h"
#include "pg/transaction.h"

namespace mdm::assemble {

RowConditions::RowConditions(const catalog::Config& config, const catalog::Publisher& publisher,
                             const NodeTable& table)
    : shape_(table.shape),
      also_below_(std::ranges::count(publisher.nodes, table.node->entity_id, &catalog::Node::entity_id) > 1),
      has_masks_(!publisher.masks.empty()) {
    const catalog::Entity& entity = config.entity(table.node->entity_id);
    if (!entity.deleted_when.text.empty()) {
        deleted_when_.emplace(entity.deleted_when, concat("deleted_when of entity ", in_quotes(entity.name)),
                              *shape_);
    }
    if (table.is_root() && !publisher.include_when.text.empty()) {
        include_when_.emplace(publisher.include_when,
                              concat("include_when of publisher ", in_quotes(publisher.name)), *shape_);
    }
}

std::vector<int16_t> RowConditions::attnums() const {
    std::vector<int16_t> attnums;
    for (const auto* filter : {&deleted_when_, &include_when_}) {
        if (filter->has_value()) {
            std::ranges::copy((*filter)->attnums(), std::back_inserter(attnums));
        }
    }
    return attnums;
}

bool RowConditions::admit(const pg::Datums& row) {
    try {
        return !(deleted_when_ && deleted_when_->test(row)) && (!include_when_ || include_when_->test(row));
    } catch (const Error& error) {
        if (!has_masks_ || !error.permanent()) {
            throw;
        }
        throw Error(error.code(),
                    concat("deleted_when or include_when failed on a row of ", in_quotes(shape_->entity),
                           " with SQLSTATE ", error.code()),
                    "The message is left out because it could quote a masked value. Run the condition on the "
                    "table to see it.");
    }
}

// Capture keeps only the root events that include_when holds for, unless another node needs them all.
bool RowConditions::may_have_been_published(const Event& event, Row row) {
    if (!include_when_ || !also_below_ || event.has(event_flag::backfill)) {
        return true;
    }
    // Where the condition fails on the old row, it is safer to say that the root is gone than to say nothing.
    bool published = true;
    pg::permanent_error_of([&] { published = included(*event.shape, row); });
    return published;
}

// True where the row no longer tells.
bool RowConditions::included(const Shape& shape, Row row) {
    const pg::Memory memory;
    const pg::InMemory in_memory(memory.get());
    ColumnIndexes read;
    for (const uint16_t place : all_columns(*shape_)) {
        const Column& column = shape_->columns[place];
        if (!std::ranges::binary_search(include_when_->attnums(), column.attnum)) {
            continue;
        }
        const auto index = shape.find(ColumnRef{column.name, shape_->relid, column.attnum});
        if (!index || row[*index].state == Value::State::unavailable) {
            return true;
        }
        read.push_back(place);
    }
    expr::StoredRow stored(*shape_);
    stored.load(shape, row, read);
    return include_when_->test(stored.datums());
}

bool is_retracting(int32_t publisher_id) {
    return !pg::query("SELECT FROM mdm_events.stale WHERE publisher_id = $1 AND retract", {publisher_id})
                .rows.empty();
}

}  // namespace mdm::assemble
