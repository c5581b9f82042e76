// A publisher's `target`, in which ${meta.entity} and the like route each message.
// Only meta columns with a fixed set of values can route, so no writer's text ever names a table or a topic.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/meta.h"

namespace mdm {

struct RouteFacts {
    std::string_view entity;
    Layer layer = Layer::instance;
    std::string_view master_view;
    EventType event_type = EventType::insert;
    Scope scope = Scope::service;
};

class TargetPattern {
  public:
    // Throws for a ${ that is not closed, or that holds anything but a meta column that can route.
    explicit TargetPattern(std::string_view target);

    bool routed() const { return parts_.size() > 1; }
    // Whether the entity alone does not decide the target.
    bool per_event() const;
    std::string fill(const RouteFacts& facts) const;
    // What it gives for these facts, with any event type and scope.
    std::set<std::string> fill_for_any_event(RouteFacts facts) const;

  private:
    struct Part {
        std::string text;
        std::optional<Meta> then;
    };
    std::vector<Part> parts_;
};

}  // namespace mdm
