// The names of tables and functions that database sinks write to.
#pragma once

#include <string>
#include <vector>

#include "pg/fence.h"
#include "sink/sink.h"

namespace mdm::sink::database {

// Reads the publisher's `target` as SQL reads a name: `name` or `schema.name`, folded to lower case outside
// double quotes. The schema is empty if none is given. Once it has been resolved, returns it as stored.
ResolvedTarget parse_target(const catalog::Publisher& publisher);

// Where the caller's CREATE TABLE would put a table.
std::string creation_schema();

// The names that a target can give for the publisher's present entities.
std::vector<std::string> possible_routes(const Spec& spec, const std::string& target);
// The same, but none where they depend on the event as well, since most of those are never used.
std::vector<std::string> known_routes(const Spec& spec, const std::string& target);

// For SQL and for messages.
std::string quoted(const ResolvedTarget& target);
// Throws for a name that PostgreSQL would cut short.
void check_name_length(std::string_view kind, const std::string& name, std::string hint);

// Calls `write` with each target's messages, in order, and in parts of bounded size.
void for_each_target(const Messages& messages, size_t max_bytes,
                     const std::function<void(const std::string&, std::span<const Message* const>)>& write);

}  // namespace mdm::sink::database
