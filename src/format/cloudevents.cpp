#include "format/cloudevents.h"

#include "catalog/message_options.h"
#include "core/json.h"
#include "format/common.h"
#include "format/encoding.h"

namespace mdm::format {

namespace {

struct AttributeName {
    std::string_view json;
    std::string_view kafka;
    std::string_view http;
};

constexpr std::array attribute_names{
    AttributeName{"specversion", "ce_specversion", "ce-specversion"},
    AttributeName{"id", "ce_id", "ce-id"},
    AttributeName{"source", "ce_source", "ce-source"},
    AttributeName{"type", "ce_type", "ce-type"},
    AttributeName{"subject", "ce_subject", "ce-subject"},
    AttributeName{"time", "ce_time", "ce-time"},
};
using Attributes = std::array<std::string, attribute_names.size()>;  // empty where absent

bool is_plain_in_http(char c) {
    return c > ' ' && c < 0x7F && c != '"' && c != '%';
}

std::string escaped_for_http(std::string_view text) {
    std::string out;
    for (const char c : text) {
        if (is_plain_in_http(c)) {
            out += c;
        } else {
            out += percent_encoded(c);
        }
    }
    return out;
}

std::string time_text(Instant time) {
    Buffer json;
    append_json_time(json, time);
    return json_text(json.view());
}

typed::Type envelope_type(typed::Type data) {
    std::vector<typed::Type> members;
    members.reserve(attribute_names.size() + 2);
    for (const AttributeName& name : attribute_names) {
        members.push_back(
            {std::string(name.json), name.json == "time" ? typed::Kind::timestamptz : typed::Kind::text});
    }
    members.push_back({"datacontenttype"});
    data.name = "data";
    members.push_back(std::move(data));
    return typed::record_of("", std::move(members), typed::Presence::required);
}

class CloudEvents final : public Wrapper {
  public:
    CloudEvents(const Spec& spec, std::unique_ptr<Format> format, bool structured)
        : Wrapper(std::move(format)),
          structured_(structured),
          http_(spec.carrier.binding == Carrier::Binding::http),
          source_(concat("/mdm_events/", url_encoded(spec.publisher.name))) {
        own_payload().unbatchable = true;
        if (structured) {
            own_payload().content_type = "application/cloudevents+json";
        } else if (catalog::wants_avro(spec.options)) {
            own_payload().content_type = "application/avro";
        }
    }

    std::vector<Described> describe(const ShapeOf& shape_of) override {
        std::vector<Described> all = inner().describe(shape_of);
        for (Described& described : structured_ ? std::span(all) : std::span<Described>()) {
            described.type.value.type = envelope_type(std::move(described.type.value.type));
        }
        return all;
    }

    void write(const Input& input, Messages& out) override {
        Messages plain;
        inner().write(input, plain);
        const bool documents = inner().needs().trees;
        size_t in_unit = 0;
        for (size_t i = 0; i < plain.list.size(); ++i) {
            const Message& message = plain.list[i];
            const std::vector<const Event*>& events = input.units[message.unit].events;
            in_unit = i > 0 && plain.list[i - 1].unit == message.unit ? in_unit + 1 : 0;
            const Event* cause = documents ? (events.empty() ? nullptr : events.back()) : events.at(in_unit);
            const std::string type = documents
                                         ? concat(input.forest->nodes[0].shape->entity, ".document")
                                         : concat(cause->shape->entity, '.', to_lower(name_of(cause->type)));
            wrap(plain, message,
                 {"1.0", std::string(plain.text(message.id)), source_, "mdm_events." + type,
                  std::string(message.key ? plain.text(*message.key) : ""),
                  cause != nullptr ? time_text(cause->transaction->commit_time) : ""},
                 out);
        }
    }

  private:
    void wrap(const Messages& plain, const Message& message, const Attributes& attributes,
              Messages& out) const {
        Message& wrapped = out.list.emplace_back();
        wrapped.unit = message.unit;
        wrapped.kind = message.kind;
        wrapped.target = target_index(out, plain.targets[message.target]);
        wrapped.id = out.store(plain.text(message.id));
        if (message.key) {
            wrapped.key = out.store(plain.text(*message.key));
        }
        if (message.value) {
            const std::string_view data = plain.text(*message.value);
            wrapped.value = structured_ ? envelope(attributes, data, out) : out.store(data);
        }
        for (const Header& header : plain.headers_of(message)) {
            out.add_header(header.name, out.store(plain.text(header.value)));
        }
        if (message.value && !http_) {
            out.add_header("content-type", out.store(payload().content_type));
        }
        // A tombstone has no value to hold an envelope, so it is always in binary mode.
        if (!structured_ || !message.value) {
            add_attribute_headers(attributes, out);
        }
    }

    void add_attribute_headers(const Attributes& attributes, Messages& out) const {
        for (size_t i = 0; i < attributes.size(); ++i) {
            const std::string& value = attributes.at(i);
            if (!value.empty()) {
                out.add_header(http_ ? attribute_names.at(i).http : attribute_names.at(i).kafka,
                               out.store(http_ ? escaped_for_http(value) : value));
            }
        }
    }

    static Slice envelope(const Attributes& attributes, std::string_view data, Messages& out) {
        const size_t start = out.store("{").offset;
        for (size_t i = 0; i < attributes.size(); ++i) {
            if (!attributes.at(i).empty()) {
                out.bytes.append(json_label(attribute_names.at(i).json));
                append_json_string(out.bytes, attributes.at(i));
                out.bytes.append(',');
            }
        }
        out.bytes.append(R"("datacontenttype":"application/json","data":)");
        out.bytes.append(data);
        out.bytes.append('}');
        return out.since(start);
    }

    bool structured_;
    bool http_;
    std::string source_;
};

}  // namespace

size_t cloudevents_overhead(const Spec& spec) {
    constexpr size_t names_id_and_time = 384;
    return spec.options.has("cloudevents") ? names_id_and_time + 3 * spec.publisher.name.size() : 0;
}

std::unique_ptr<Format> with_cloudevents(const Spec& spec, std::unique_ptr<Format> format) {
    const std::optional<std::string> mode = catalog::cloudevents_mode(spec.options);
    if (!mode) {
        return format;
    }
    if (*mode == "binary" && spec.carrier.binding == Carrier::Binding::none) {
        spec.options.refuse(
            "cloudevents",
            concat("cannot be \"binary\" for a sink of type ", in_quotes(spec.publisher.sink_type)),
            "Binary mode is for kafka and http. Use \"structured\".");
    }
    if (*mode == "structured" && catalog::wants_avro(spec.options)) {
        spec.options.refuse("cloudevents", R"(cannot be "structured" with Avro)", R"(Use "binary".)");
    }
    if (*mode == "binary" && spec.carrier.drops_headers) {
        spec.options.refuse("cloudevents", R"(cannot be "binary" while "headers" is false)",
                            R"(Binary mode puts the attributes into headers. Use "structured".)");
    }
    return std::make_unique<CloudEvents>(spec, std::move(format), *mode == "structured");
}

}  // namespace mdm::format
