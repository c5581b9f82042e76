#include "sink/database/target.h"

#include <set>

#include "core/target_pattern.h"
#include "pg/sql.h"
#include "pg/text.h"

namespace mdm::sink::database {

namespace {

// Empty where the quotes do not match.
std::vector<std::string> split_name(std::string_view text) {
    std::vector<std::string> parts(1);
    bool in_quotes = false;
    bool in_placeholder = false;
    for (size_t i = 0; i < text.size(); ++i) {
        const char c = text[i];
        in_placeholder = text.substr(i).starts_with("${") || (in_placeholder && c != '}');
        if (c == '"' && in_quotes && text.substr(i + 1).starts_with('"')) {
            parts.back() += text[++i];
        } else if (c == '"') {
            in_quotes = !in_quotes;
        } else if (c == '.' && !in_quotes && !in_placeholder) {
            parts.emplace_back();
        } else {
            parts.back() += in_quotes ? std::string(1, c) : to_lower({&c, 1});
        }
    }
    return in_quotes ? std::vector<std::string>() : parts;
}

}  // namespace

ResolvedTarget parse_target(const catalog::Publisher& publisher) {
    if (!publisher.target_schema.empty()) {
        return {publisher.target_schema, publisher.target};
    }
    const std::vector<std::string> parts = split_name(trimmed(publisher.target));
    if (parts.empty() || parts.size() > 2 || parts.front().empty() || parts.back().empty() ||
        (parts.size() == 2 && TargetPattern(parts.front()).routed())) {
        throw mdm::Error(sqlstate::invalid_name,
                         concat("target ", in_quotes(publisher.target), " of publisher ",
                                in_quotes(publisher.name), " is not a valid name"),
                         "Write name or schema.name, with double quotes as in SQL. Only the name can route.");
    }
    return {parts.size() == 2 ? parts.front() : "", parts.back()};
}

std::string creation_schema() {
    const pg::ResultRow row = pg::execute("SELECT pg_catalog.current_schema()").rows.at(0);
    if (row.null(0)) {
        throw mdm::Error(sqlstate::invalid_schema_name, "no schema has been selected for the target",
                         "Write the target as schema.name, or set search_path.");
    }
    return row.text(0);
}

std::vector<std::string> possible_routes(const Spec& spec, const std::string& target) {
    const TargetPattern pattern(target);
    if (!pattern.routed()) {
        return {target};
    }
    std::set<std::string> names;
    for (const int32_t id : spec.publisher.traits().documents ? std::vector{spec.publisher.root_id}
                                                              : spec.config.entities_of(spec.publisher)) {
        const catalog::Entity& entity = spec.config.entity(id);
        names.merge(pattern.fill_for_any_event({entity.name, entity.layer, entity.master_view}));
    }
    return {names.begin(), names.end()};
}

std::vector<std::string> known_routes(const Spec& spec, const std::string& target) {
    return TargetPattern(target).per_event() ? std::vector<std::string>() : possible_routes(spec, target);
}

std::string quoted(const ResolvedTarget& target) {
    return concat(pg::quote_name(target.schema), '.', pg::quote_name(target.name));
}

void check_name_length(std::string_view kind, const std::string& name, std::string hint) {
    if (strlen(pg::to_server(name)) >= NAMEDATALEN) {
        throw mdm::Error(
            sqlstate::name_too_long,
            concat(kind, " name ", in_quotes(name), " is longer than ", NAMEDATALEN - 1, " bytes"),
            std::move(hint));
    }
}

void for_each_target(const Messages& messages, size_t max_bytes,
                     const std::function<void(const std::string&, std::span<const Message* const>)>& write) {
    std::vector<std::vector<const Message*>> by_target(messages.targets.size());
    for (const Message& message : messages.list) {
        by_target.at(message.target).push_back(&message);
    }
    for (size_t target = 0; target < by_target.size(); ++target) {
        for (std::span<const Message* const> rest = by_target[target]; !rest.empty();) {
            size_t count = 0;
            for (size_t bytes = 0; count < rest.size() && bytes < max_bytes; ++count) {
                bytes += rest[count]->value.value_or(Slice()).size;
            }
            write(messages.targets[target], rest.first(count));
            rest = rest.subspan(count);
        }
    }
}

}  // namespace mdm::sink::database
