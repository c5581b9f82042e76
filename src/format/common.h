// What several formats share: targets, headers and refusals.
#pragma once

#include <string>

#include "core/event_json.h"
#include "core/per_shape.h"
#include "core/target_pattern.h"
#include "format/format.h"

namespace mdm::format {

// The index of `name` in out.targets, where it is added if it is new.
uint32_t target_index(Messages& out, std::string_view name);

// Applies the publisher's `target`.
class Targets {
  public:
    explicit Targets(const catalog::Publisher& publisher) : pattern_(publisher.target) {}

    uint32_t of(const Event& event, Messages& out);
    // Unless the pattern is per_event().
    uint32_t of(const Shape& shape, Messages& out) { return find(shape, {}, {}, out); }
    // Wherever an event of this shape could go.
    std::vector<std::string> all_of(const Shape& shape) const;

  private:
    using Names = std::array<std::optional<std::string>, event_type_names.size() * scope_names.size()>;

    uint32_t find(const Shape& shape, EventType type, Scope scope, Messages& out);

    TargetPattern pattern_;
    PerShape<Names> names_;
};

template <typename Visit>
void for_each_event(const Input& input, const Visit& visit) {
    for (uint32_t unit = 0; unit < input.units.size(); ++unit) {
        for (const Event* event : input.units[unit].events) {
            visit(*event, unit);
        }
    }
}

// For a format whose messages have their event's shape's serial as their kind.
const Shape& shape_of_message(const Input& input, const Message& message);

// Gives the last message, whose id is set, the headers of an event.
void add_event_headers(const Event& event, Messages& out);
// Adds a message with the event's id, key and headers, and a value that is in out.bytes already.
void add_event_message(const Event& event, uint32_t unit, uint32_t target, Slice value, Messages& out);

// What precedes the version in the id of a message that holds current state.
std::string version_id_prefix(const Input& input);

// For a format that has a message per event. Reads the option `traverse`, and refuses it.
Needs needs_of_events(const Spec& spec);

// At set-up, tells the caller that a setting changes nothing.
void notice_redundant(const Spec& spec, std::string_view setting, std::string_view reason);

}  // namespace mdm::format
