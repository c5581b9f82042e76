// A peer's words, made fit to show.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace mdm::sink {

// A peer's words as one short line of valid UTF-8.
std::string printable(std::string_view text);
// The same, with `secrets` masked: a peer may echo our credentials.
std::string excerpt(std::string_view answer, const std::vector<std::string>& secrets);

}  // namespace mdm::sink
