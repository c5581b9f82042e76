#include "format/change_list.h"

#include "core/json.h"
#include "format/columns.h"
#include "format/common.h"

namespace mdm::format {

namespace {

constexpr std::string_view list_start = R"(,"changes":[)";
constexpr std::string_view omitted_label = R"(,"changes_omitted":)";

std::optional<size_t> read_most_changes(const Options& options, bool by_default) {
    const std::string written = options.json("changes").value_or("");
    if (std::ranges::any_of(written, [](char c) { return c >= '0' && c <= '9'; })) {
        return options.integer("changes", 0, 0, INT32_MAX);
    }
    try {
        return options.boolean("changes", by_default) ? std::optional(SIZE_MAX) : std::nullopt;
    } catch (const Error&) {
        // Its message would leave out that a number will do.
        options.refuse("changes", "must be true, false or the most events to list");
    }
}

}  // namespace

ChangeList::ChangeList(const Spec& spec, bool has_envelope)
    : names_only_(spec.publisher.root_is_view),
      most_(read_most_changes(spec.options, has_envelope && !names_only_)),
      writer_(event_style(spec)) {
    if (most_ && !has_envelope) {
        spec.options.refuse("changes", R"(has no place while "envelope" is false)",
                            "Leave it out. Publish format 'event' beside the documents for their changes.");
    }
}

// The events are of several tables, each as it was then, so their rows have no one type.
std::vector<typed::Type> ChangeList::types() const {
    using typed::Kind, typed::Presence;
    if (!most_) {
        return {};
    }
    std::vector<typed::Type> members{{"id", Kind::text, Presence::always},
                                     {"event_type", Kind::text, Presence::always},
                                     {"entity", Kind::text, Presence::always}};
    if (!names_only_) {
        members.insert(members.end(), {{"key", Kind::json},
                                       {"old_key", Kind::json},
                                       {"old", Kind::json},
                                       {"new", Kind::json},
                                       typed::array_of({"unavailable", Kind::text, Presence::required}),
                                       {"meta", Kind::json}});
    }
    return {typed::array_of(typed::record_of("changes", std::move(members), Presence::required),
                            Presence::always),
            {"changes_omitted", Kind::int64}};
}

size_t ChangeList::write(std::span<const Event* const> events, size_t room, Buffer& out) {
    if (!most_) {
        return 0;
    }
    size_t count = std::min(events.size(), *most_);
    if (count == events.size() && write_within(events, room, out)) [[likely]] {
        return count;
    }
    const size_t fixed = list_start.size() + 1 + omitted_label.size() + std::to_string(events.size()).size();
    count = newest_that_fit(events.last(count), room - std::min(room, fixed));
    write_within(events.last(count), SIZE_MAX, out);
    if (count < events.size()) {
        out.append(omitted_label);
        out.append_integer(static_cast<int64_t>(events.size() - count));
    }
    return count;
}

void ChangeList::write_change(const Event& event, Buffer& out) {
    if (names_only_) {
        append_event_name(out, event);
    } else {
        writer_.write(event, out);
    }
}

// Appends nothing unless they all fit.
bool ChangeList::write_within(std::span<const Event* const> events, size_t room, Buffer& out) {
    const size_t start = out.size();
    out.append(list_start);
    for (const Event* event : events) {
        write_change(*event, out);
        out.append(',');
        if (out.size() - start > room) {
            out.truncate(start);
            return false;
        }
    }
    close_json(out, ']');
    return true;
}

size_t ChangeList::newest_that_fit(std::span<const Event* const> events, size_t room) {
    Buffer json;
    size_t count = 0;
    for (; count < events.size(); ++count) {
        json.clear();
        write_change(*events[events.size() - 1 - count], json);
        if (json.size() + 1 > room) {
            break;
        }
        room -= json.size() + 1;
    }
    return count;
}

}  // namespace mdm::format
