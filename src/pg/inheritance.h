// Partitioning and inheritance.
#pragma once

#include "pg/fence.h"

namespace mdm::pg {

// The table, then every table whose rows include its own, nearest first. It also works while decoding.
std::vector<Oid> table_and_ancestors(Oid relid);
// The table, then every partition under it, which it locks for reading.
std::vector<Oid> table_and_partitions(Oid relid);

// The start of a query, in which below(relid) is what the SQL `tables` gives and every table under those.
// `class_below` has the same tables with their rows of pg_class.
std::string with_tables_below(std::string_view tables);

}  // namespace mdm::pg
