// The options `key` and `encoding`, which turn any format's JSON into what a Kafka topic's consumers expect.
#pragma once

#include "format/format.h"

namespace mdm::format {

// Returns `format` itself where the publisher wants neither.
std::unique_ptr<Format> with_encoding(const Spec& spec, std::unique_ptr<Format> format);

}  // namespace mdm::format
