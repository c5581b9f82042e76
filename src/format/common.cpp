#include "format/common.h"

#include <set>

#include "core/json.h"
#include "pg/backend.h"
#include "pg/fence.h"

namespace mdm::format {

uint32_t target_index(Messages& out, std::string_view name) {
    const auto index = static_cast<uint32_t>(std::ranges::find(out.targets, name) - out.targets.begin());
    if (index == out.targets.size()) {
        out.targets.emplace_back(name);
    }
    return index;
}

uint32_t Targets::of(const Event& event, Messages& out) {
    return find(*event.shape, event.type, event.context->scope, out);
}

uint32_t Targets::find(const Shape& shape, EventType type, Scope scope, Messages& out) {
    Names& names = names_.get(shape, [] { return Names(); });
    auto& name = names.at(static_cast<size_t>(type) * scope_names.size() + static_cast<size_t>(scope));
    if (!name) {
        name = pattern_.fill({shape.entity, shape.layer, shape.master_view, type, scope});
    }
    return target_index(out, *name);
}

std::vector<std::string> Targets::all_of(const Shape& shape) const {
    const std::set<std::string> names =
        pattern_.fill_for_any_event({shape.entity, shape.layer, shape.master_view});
    return {names.begin(), names.end()};
}

const Shape& shape_of_message(const Input& input, const Message& message) {
    const std::vector<const Event*>& events = input.units[message.unit].events;
    return *(*std::ranges::find(events, message.kind, [](const Event* event) {
                return event->shape->serial;
            }))->shape;
}

void add_event_headers(const Event& event, Messages& out) {
    out.add_header("id", out.list.back().id);
    out.add_header("event_type", out.store(name_of(event.type)));
    out.add_header("entity", out.store(event.shape->entity));
    const std::optional<uint16_t> mapped = event.shape->find(Meta::correlation_id);
    if (!mapped && !event.context->correlation_id.empty()) {
        out.add_header("correlation_id", out.store(event.context->correlation_id));
    } else if (mapped && !event.current_row().empty() && event.current_row()[*mapped].present()) {
        out.add_header("correlation_id", out.store(json_text(event.current_row()[*mapped].json())));
    }
}

void add_event_message(const Event& event, uint32_t unit, uint32_t target, Slice value, Messages& out) {
    Message message;
    message.unit = unit;
    message.target = target;
    message.value = value;
    const size_t id = out.bytes.size();
    append_event_id(out.bytes, event);
    message.id = out.since(id);
    if (const Shape& shape = *event.shape; !shape.key.empty() && !event.current_row().empty()) {
        const size_t key = out.bytes.size();
        append_key_object(out.bytes, shape, packed_key(shape, event.current_row()));
        message.key = out.since(key);
    }
    out.list.push_back(message);
    add_event_headers(event, out);
}

std::string version_id_prefix(const Input& input) {
    std::string bytes;
    for (int shift = 56; shift >= 0; shift -= 8) {
        bytes.push_back(static_cast<char>(input.stream_id >> shift));
    }
    return to_hex(bytes) + "-v";
}

Needs needs_of_events(const Spec& spec) {
    if (spec.options.boolean("traverse", false)) {
        spec.options.refuse("traverse", concat("does not apply to format ", in_quotes(spec.publisher.format)),
                            "Rows that did not change are no events. Use format 'records' or 'document'.");
    }
    return {.roots = spec.publisher.processor == catalog::Processor::grouping, .trees = false};
}

void notice_redundant(const Spec& spec, std::string_view setting, std::string_view reason) {
    if (!pg::in_worker()) {
        pg::report(NOTICE, concat(setting, " of publisher ", in_quotes(spec.publisher.name), " is redundant"),
                   {}, reason);
    }
}

}  // namespace mdm::format
