// Format `event`: one message per change.
#include "core/meta_value.h"
#include "format/cloudevents.h"
#include "format/columns.h"
#include "format/common.h"
#include "format/typed/avro_schema.h"
#include "format/typed/column_types.h"

namespace mdm::format {

namespace {

typed::Type meta_type_of(const EventStyle& style, const Shape& shape) {
    std::vector<typed::Type> members;
    for (const Meta meta : shown_meta(style, shape)) {
        const std::optional<uint16_t> column = meta_column(shape, meta);
        typed::Type& member = members.emplace_back(column ? typed::column_type(shape, *column)
                                                          : typed::type_of_oid("", derived_meta_type(meta)));
        member.name = name_of(meta);
    }
    members.push_back({"backfill", typed::Kind::boolean});
    members.push_back({"redelivered", typed::Kind::boolean});
    return typed::record_of("meta", std::move(members), typed::Presence::always);
}

// What EventWriter writes.
typed::MessageType event_type_of(const EventStyle& style, const Shape& shape) {
    using typed::Kind, typed::Presence, typed::record_of;
    const ColumnChoice columns = style.columns(shape);
    const typed::Type event = record_of("", {{"id", Kind::text, Presence::always},
                                             {"event_type", Kind::text, Presence::always},
                                             {"entity", Kind::text, Presence::always},
                                             typed::key_type("key", shape),
                                             typed::key_type("old_key", shape),
                                             record_of("old", typed::column_types(shape, columns.old)),
                                             record_of("new", typed::column_types(shape, columns.current)),
                                             typed::array_of({"unavailable", Kind::text, Presence::required}),
                                             meta_type_of(style, shape)});
    typed::MessageType type{.value = typed::named_part(event, shape.entity, "Event")};
    if (!shape.key.empty()) {
        type.key = typed::named_part(typed::key_type("", shape), shape.entity, "Key");
    }
    return type;
}

class EventFormat final : public Format {
  public:
    explicit EventFormat(const Spec& spec)
        : entity_ids_(spec.config.entities_of(spec.publisher)),
          user_(spec),
          needs_(needs_of_events(spec)),
          targets_(spec.publisher),
          style_(event_style(spec)),
          writer_(style_),
          drops_headers_(spec.carrier.drops_headers) {}

    Needs needs() const override { return needs_; }
    const Payload& payload() const override { return payload_; }
    ColumnUses column_uses(const Shape& shape) override { return user_.of_chosen(shape); }

    void write(const Input& input, Messages& out) override {
        for_each_event(input, [&](const Event& event, uint32_t unit) { write_event(event, unit, out); });
    }

    typed::MessageType type_of(const Input& input, const Message& message) override {
        return event_type_of(style_, shape_of_message(input, message));
    }

    std::vector<Described> describe(const ShapeOf& shape_of) override {
        std::vector<Described> all;
        for (const int32_t entity_id : entity_ids_) {
            const ShapePtr shape = shape_of(entity_id);
            all.push_back({targets_.all_of(*shape), event_type_of(style_, *shape)});
        }
        return all;
    }

  private:
    void write_event(const Event& event, uint32_t unit, Messages& out) {
        const size_t start = out.bytes.size();
        const EventWriter::Parts parts = writer_.write_parts(event, out.bytes);
        Message& message = out.list.emplace_back();
        message.unit = unit;
        message.kind = event.shape->serial;
        message.target = targets_.of(event, out);
        message.value = out.since(start);
        message.id = {parts.id, parts.id_size};
        if (parts.key_size != 0) {
            message.key = Slice{parts.key, parts.key_size};
        }
        if (!drops_headers_) {
            add_event_headers(event, out);
        }
    }

    std::vector<int32_t> entity_ids_;
    ColumnUser user_;
    Needs needs_;
    Payload payload_;
    Targets targets_;
    EventStyle style_;
    EventWriter writer_;
    bool drops_headers_;
};

}  // namespace

std::unique_ptr<Format> make_event(const Spec& spec) {
    return with_cloudevents(spec, std::make_unique<EventFormat>(spec));
}

}  // namespace mdm::format
