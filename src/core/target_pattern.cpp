#include "core/target_pattern.h"

#include <algorithm>

#include "core/error.h"

namespace mdm {

namespace {

constexpr std::array routing_meta{Meta::entity, Meta::layer, Meta::master_view, Meta::event_type,
                                  Meta::operation_type};

Meta parse_placeholder(std::string_view target, std::string_view inside) {
    std::string name = to_lower(inside);
    std::erase(name, ' ');
    std::vector<std::string> choices;
    for (const Meta meta : routing_meta) {
        if (name == concat("meta.", name_of(meta))) {
            return meta;
        }
        choices.push_back(concat("${meta.", name_of(meta), '}'));
    }
    throw Error(
        sqlstate::invalid_parameter_value,
        concat("target ", in_quotes(target), " cannot route by ", in_quotes(inside)),
        concat("Use ", join(choices, ", "), ". For anything else, use several publishers with filters."));
}

std::string_view value_of(Meta meta, const RouteFacts& facts) {
    switch (meta) {
        case Meta::entity:
            return facts.entity;
        case Meta::layer:
            return name_of(facts.layer);
        case Meta::master_view:
            return facts.master_view;
        case Meta::event_type:
            return name_of(facts.event_type);
        default:
            return name_of(facts.scope);
    }
}

}  // namespace

TargetPattern::TargetPattern(std::string_view target) {
    size_t from = 0;
    for (size_t open = target.find("${"); open != std::string_view::npos; open = target.find("${", from)) {
        const size_t close = target.find('}', open);
        if (close == std::string_view::npos) {
            throw Error(sqlstate::syntax_error, concat("target ", in_quotes(target), " has a ${ with no }"),
                        "Write it as in 'crm_${meta.entity}'.");
        }
        parts_.push_back({std::string(target.substr(from, open - from)),
                          parse_placeholder(target, target.substr(open + 2, close - open - 2))});
        from = close + 1;
    }
    parts_.push_back({std::string(target.substr(from)), std::nullopt});
}

bool TargetPattern::per_event() const {
    return std::ranges::any_of(parts_, [](const Part& part) {
        return part.then == Meta::event_type || part.then == Meta::operation_type;
    });
}

std::string TargetPattern::fill(const RouteFacts& facts) const {
    std::string target;
    for (const Part& part : parts_) {
        target += part.text;
        target += part.then ? value_of(*part.then, facts) : "";
    }
    return target;
}

std::set<std::string> TargetPattern::fill_for_any_event(RouteFacts facts) const {
    std::set<std::string> names;
    for (size_t type = 0; type < event_type_names.size(); ++type) {
        for (size_t scope = 0; scope < scope_names.size(); ++scope) {
            facts.event_type = static_cast<EventType>(type);
            facts.scope = static_cast<Scope>(scope);
            names.insert(fill(facts));
        }
    }
    return names;
}

}  // namespace mdm
