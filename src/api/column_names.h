// The configuration follows a renamed column. But a migration that adds a new column and swaps the two means
// the name. So the names that a column has had are kept, to notice when another column takes one.
#pragma once

#include "api/call.h"
#include "catalog/config.h"

namespace mdm::api {

// With no `new_name`, the column was dropped.
void record_column_change(int32_t entity_id, const std::string& name,
                          const std::optional<std::string>& new_name);
// These columns were named on purpose, whichever column has taken a former name of theirs.
void confirm_columns(const catalog::Entity& entity, const Names& columns);

// Whether another of the entity's columns has had this name.
bool was_name_of_another(int32_t entity_id, const std::string& name);
// The column that has a former name of this one, and a type of the same kind.
std::optional<std::string> successor_of(const catalog::Entity& entity, const std::string& name, Oid type);

// A column that a key, a join, an expression or a view still reads, though it has a successor.
struct Superseded {
    std::string successor;
    std::string problem;
    std::string fix;
};
std::vector<Superseded> superseded_columns(const catalog::Config& config, const catalog::Entity& entity);

}  // namespace mdm::api
