// Makes the table sink's tables fit a publisher.
#pragma once

#include "sink/database/output_table.h"
#include "sink/sink.h"

namespace mdm::sink::database {

// At set-up, with the caller's rights: finds or makes the tables, and checks them.
std::optional<ResolvedTarget> set_up_tables(const Spec& spec);
// Follows the source tables' columns. It never narrows a column or drops one.
OutputTable widened(OutputTable table, const TableLayout& layout, Oid handler_owner);
// The publisher's option `retention`.
std::optional<Duration> read_retention(const Spec& spec);

}  // namespace mdm::sink::database
