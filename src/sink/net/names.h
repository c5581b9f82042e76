// Names that a peer or a file system will take.
#pragma once

#include <string>
#include <string_view>

#include "sink/sink.h"

namespace mdm::sink {

// `name` itself if it is at most `longest` letters, digits, dots, hyphens and underscores, and starts with
// neither a dot nor two underscores. Otherwise the nearest such name, with a hash that keeps it distinct.
std::string portable_name(std::string_view name, size_t longest);
// Refuses a target that is written out in full, yet that portable_name would change. `kind` is "topic name".
void require_portable_target(const catalog::Publisher& publisher, size_t longest, std::string_view kind);

}  // namespace mdm::sink
