// The members of a JSON object that a peer has sent, and that may hold secrets. Nothing here throws an error
// that could quote one.
#pragma once

#include "core/options.h"

namespace mdm::sink::http {

class Fields {
  public:
    // What is not a JSON object has no members.
    explicit Fields(std::string_view json);

    bool is_object() const { return members_.has_value(); }
    // Empty unless the member is a string, a number or a boolean.
    std::string text(std::string_view name) const;
    // A number of seconds, quoted or not.
    std::optional<Duration> seconds(std::string_view name) const;

  private:
    std::optional<Options> members_;
};

}  // namespace mdm::sink::http
