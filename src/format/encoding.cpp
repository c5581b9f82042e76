#include "format/encoding.h"

#include <map>
#include <unordered_map>

#include "catalog/message_options.h"
#include "core/json.h"
#include "core/json_parts.h"
#include "core/membership/key_text.h"
#include "format/common.h"
#include "format/typed/avro_encoder.h"
#include "pg/backend.h"

namespace mdm::format {

namespace {

// Takes a key's JSON object.
std::string plain_key(std::string_view json) {
    const std::vector<std::string_view> names_and_values = json_parts(json);
    if (names_and_values.size() == 2) {
        return json_text(names_and_values[1]);
    }
    std::string packed;
    for (size_t i = 1; i < names_and_values.size(); i += 2) {
        append_packed(packed, Value::of(names_and_values[i]));
    }
    return key_text(packed);
}

class PlainKeys final : public Wrapper {
  public:
    using Wrapper::Wrapper;

    void write(const Input& input, Messages& out) override {
        inner().write(input, out);
        for (Message& message : out.list) {
            if (message.key) {
                message.key = out.store(plain_key(out.text(*message.key)));
            }
        }
    }

    typed::MessageType type_of(const Input& input, const Message& message) override {
        return {.value = inner().type_of(input, message).value};
    }

    std::vector<Described> describe(const ShapeOf& shape_of) override {
        std::vector<Described> all = inner().describe(shape_of);
        for (Described& described : all) {
            described.type.key.reset();
        }
        return all;
    }
};

// For one kind of message.
struct AvroCodec {
    explicit AvroCodec(const typed::MessageType& type) : value(type.value.type) {
        AvroSchemas both{.value = type.value.avro()};
        if (type.key) {
            key.emplace(type.key->type);
            both.key = type.key->avro();
        }
        schemas = std::make_shared<const AvroSchemas>(std::move(both));
    }

    bool depends_on_catalog() const {
        return value.depends_on_catalog() || (key && key->depends_on_catalog());
    }

    std::optional<typed::AvroEncoder> key;
    typed::AvroEncoder value;
    std::shared_ptr<const AvroSchemas> schemas;
    bool in_delivery = false;  // whose Messages then keep the schemas
};

class Avro final : public Wrapper {
  public:
    Avro(const Spec& spec, std::unique_ptr<Format> format)
        : Wrapper(std::move(format)), preview_(spec.preview) {
        using Subject = Payload::Subject;
        const auto subject =
            spec.options.keyword("subject", {"topic", "record", "topic_record"}).value_or("topic");
        own_payload().syntax = Payload::Syntax::avro;
        own_payload().subject = subject == "topic"
                                    ? Subject::topic
                                    : (subject == "record" ? Subject::record : Subject::topic_record);
        own_payload().registers = spec.options.boolean("register", true);
        if (!pg::in_worker() && !preview_) {
            check_subjects(spec);
        }
    }

    // Every slice moves to a new buffer, so that the JSON does not stay in memory while the sink sends.
    void write(const Input& input, Messages& out) override {
        inner().write(input, out);
        forget_outdated_codecs(input);
        Buffer encoded;
        encoded.room(out.bytes.size() / 2);
        const auto move = [&](Slice slice, const typed::AvroEncoder* encoder) {
            const size_t start = encoded.size();
            encoder != nullptr ? encoder->encode(out.text(slice), encoded) : encoded.append(out.text(slice));
            return preview_ ? slice : Slice{start, encoded.size() - start};
        };
        for (Message& message : out.list) {
            const AvroCodec& codec = codec_for(input, message, out);
            message.schemas = codec.schemas.get();
            message.id = move(message.id, nullptr);
            if (message.key) {
                message.key = move(*message.key, codec.key ? &*codec.key : nullptr);
            }
            if (message.value) {
                message.value = move(*message.value, &codec.value);
            }
        }
        for (Header& header : out.headers) {
            header.value = move(header.value, nullptr);
        }
        if (!preview_) {
            out.bytes = std::move(encoded);
        }
    }

  private:
    // A registry would take two entities' schemas under one subject for versions of each other.
    void check_subjects(const Spec& spec) {
        std::map<std::string, std::string> records;
        for (const Described& described : describe(spec.shape_of)) {
            const std::string record = described.type.value.avro().name;
            for (const std::string& target : described.targets) {
                const auto [first, added] = records.emplace(target, record);
                if (!added && payload().subject == Payload::Subject::topic) {
                    catalog::refuse(
                        spec.publisher,
                        concat("would send two Avro schemas, ", first->second, " and ", record, ", to topic ",
                               in_quotes(target), " under one subject"),
                        R"(Put ${meta.entity} into its target, or set its option "subject" to "record" or "topic_record".)");
                }
            }
        }
    }

    void forget_outdated_codecs(const Input& input) {
        constexpr size_t most_codecs = 1024;
        std::vector<uint64_t> shapes;
        for (const NodeRows& node :
             input.forest != nullptr ? input.forest->nodes : std::span<const NodeRows>()) {
            shapes.push_back(node.shape->serial);
        }
        if (shapes != forest_shapes_ || codecs_.size() > most_codecs) {
            codecs_.clear();
            forest_shapes_ = std::move(shapes);
        }
        std::erase_if(codecs_, [](const auto& entry) { return entry.second.depends_on_catalog(); });
        for (auto& [kind, codec] : codecs_) {
            codec.in_delivery = false;
        }
    }

    const AvroCodec& codec_for(const Input& input, const Message& message, Messages& out) {
        auto found = codecs_.find(message.kind);
        if (found == codecs_.end()) [[unlikely]] {
            found = codecs_.emplace(message.kind, inner().type_of(input, message)).first;
        }
        if (!std::exchange(found->second.in_delivery, true)) {
            out.schemas.push_back(found->second.schemas);
        }
        return found->second;
    }

    bool preview_;                                    // which fails where delivery would, and shows the JSON
    std::unordered_map<uint64_t, AvroCodec> codecs_;  // by Message::kind
    std::vector<uint64_t> forest_shapes_;
};

void require_kafka(const Spec& spec, std::string_view option, std::string_view value) {
    if (spec.carrier.binding != Carrier::Binding::kafka) {
        spec.options.refuse(option,
                            concat("cannot be ", in_quotes(value), " for a sink of type ",
                                   in_quotes(spec.publisher.sink_type)),
                            "Only a kafka sink takes that.");
    }
}

}  // namespace

std::unique_ptr<Format> with_encoding(const Spec& spec, std::unique_ptr<Format> format) {
    const catalog::FormatTraits traits = spec.publisher.traits();
    const std::string for_format = concat(" for format ", in_quotes(spec.publisher.format));
    if (catalog::wants_plain_keys(spec.options)) {
        require_kafka(spec, "key", "plain");
        if (traits.subject == catalog::FormatTraits::Subject::membership) {
            spec.options.refuse("key", R"(cannot be "plain")" + for_format,
                                "Its key is a part of the notification.");
        }
        format = std::make_unique<PlainKeys>(std::move(format));
    }
    if (catalog::wants_avro(spec.options)) {
        require_kafka(spec, "encoding", "avro");
        if (!traits.typed) {
            spec.options.refuse("encoding", R"(cannot be "avro")" + for_format,
                                std::string(typed_formats_hint));
        }
        format = std::make_unique<Avro>(spec, std::move(format));
    }
    for (const char* option : {"subject", "register"}) {
        if (spec.options.has(option) && !catalog::wants_avro(spec.options)) {
            spec.options.refuse(option, "has no effect without Avro", R"(Set "encoding" to "avro".)");
        }
    }
    return format;
}

}  // namespace mdm::format
