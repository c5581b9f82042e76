// Writing and reading single JSON values.
#pragma once

#include <string>
#include <string_view>

#include "core/buffer.h"
#include "core/clock.h"

namespace mdm {

// Quotes and escapes exactly as PostgreSQL's to_json does.
void append_json_string(Buffer& out, std::string_view text);
std::string json_string(std::string_view text);
// As to_json writes a timestamptz in UTC, with its quotes.
void append_json_time(Buffer& out, Instant time);
// The text of a JSON string; any other JSON value is returned as it is.
std::string json_text(std::string_view json);

}  // namespace mdm
