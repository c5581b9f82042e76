// Which of a table's columns a publisher shows, and which it needs.
#pragma once

#include "core/event_json.h"
#include "format/format.h"

namespace mdm::format {

// Appends those that are not there yet.
void add_columns(ColumnIndexes& to, const ColumnIndexes& more);
// Those that `shape` lacks are left out.
ColumnIndexes find_columns(const Shape& shape, const catalog::ColumnList& columns);
// The publisher's tree; with no root, a lone node for each of its entities.
std::vector<catalog::Node> published_nodes(const Spec& spec);
ColumnChoice node_columns(const catalog::Node& node, const Shape& shape);
// The publisher's meta columns, and for each entity the columns that any of its nodes publishes.
EventStyle event_style(const Spec& spec);

// Works out Format::column_uses. Whatever a format shows, a publisher needs the key, the mapped meta columns
// and the columns that join its tree.
class ColumnUser {
  public:
    explicit ColumnUser(const Spec& spec);

    ColumnUses of(const Shape& shape, const ColumnIndexes& shown, ColumnUse use = ColumnUse::needed) const;
    // Where it shows the columns that the publisher chooses.
    ColumnUses of_chosen(const Shape& shape, ColumnUse use = ColumnUse::needed) const;

  private:
    const catalog::Publisher& publisher_;
    EventStyle style_;
    bool sink_reads_rows_;
};

}  // namespace mdm::format
