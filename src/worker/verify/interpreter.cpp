#include "worker/verify/interpreter.h"

#include "catalog/message_options.h"
#include "core/event_json.h"
#include "core/json.h"
#include "core/json_parts.h"
#include "core/membership/key_text.h"
#include "core/text.h"
#include "format/typed/avro_schema.h"
#include "pg/row.h"
#include "pg/transaction.h"

namespace mdm::worker::verify {

namespace {

constexpr size_t frame_size = 5;

// An identity starts with one of these. An Avro key's goes on with its schema's number, since one that has
// only been rendered has no id yet.
constexpr char bare_key = 'b';
constexpr char avro_key = 'a';

// "5f0c2a9e41d7b683-v1935817689123456", perhaps with a suffix.
bool read_id(std::string_view id, Meaning& meaning) {
    constexpr size_t hex_digits = 16;
    constexpr std::string_view infix = "-v";
    const char* const end = id.data() + id.size();
    return id.size() > hex_digits && id.substr(hex_digits).starts_with(infix) &&
           std::from_chars(id.data(), end, meaning.stream_id, 16).ptr == id.data() + hex_digits &&
           std::from_chars(id.data() + hex_digits + infix.size(), end, meaning.version).ec == std::errc();
}

// Each of the key's values, as JSON that its type's input function takes.
std::vector<std::string> values_in_object(std::string_view json, const Shape& shape) {
    const std::vector<std::string_view> members = json_parts(json);
    std::vector<std::string> values;
    for (const uint16_t column : members.size() == 2 * shape.key.size() ? shape.key : ColumnIndexes()) {
        values.emplace_back(json_member(members, json_string(shape.columns[column].name)).value_or("null"));
    }
    return values;
}

std::vector<std::string> values_in_plain(std::string_view text, const Shape& shape) {
    std::vector<std::string> values =
        shape.key.size() == 1 ? std::vector{std::string(text)} : split_key_text(text);
    std::ranges::transform(values, values.begin(), json_string);
    return values;
}

}  // namespace

Interpreter::Interpreter(const Options& options, std::string_view entity, sink::Readback& target)
    : target_(target),
      entity_(entity),
      entity_json_(json_string(entity)),
      avro_namespace_(format::typed::avro_namespace(entity) + '.'),
      envelope_(catalog::wants_envelope(options)),
      wrapped_(catalog::cloudevents_mode(options) == "structured"),
      has_ids_(envelope_ || wrapped_ || catalog::wants_own_headers(options)),
      plain_keys_(catalog::wants_plain_keys(options)) {}

Interpreter::Schema* Interpreter::schema_of_text(const std::string& text) {
    if (const auto known = by_text_.find(text); known != by_text_.end()) {
        return known->second;
    }
    format::typed::AvroDecoder decoder(text);
    const auto same = std::ranges::find(schemas_, decoder.signature(),
                                        [](const Schema& each) { return each.decoder.signature(); });
    return by_text_[text] = same != schemas_.end()
                                ? &*same
                                : &schemas_.emplace_back(Schema{std::move(decoder), schemas_.size()});
}

// Null, taking nothing, unless the bytes are Avro in a schema that we could have written.
Interpreter::Schema* Interpreter::take_frame(std::string_view& bytes) {
    constexpr size_t most_schemas = 10'000;
    if (bytes.size() < frame_size || bytes.front() != '\0') {
        return nullptr;
    }
    const std::string_view frame = bytes.substr(0, frame_size);
    auto known = by_frame_.find(frame);
    if (known == by_frame_.end()) {
        if (by_frame_.size() == most_schemas) {
            throw Error(sqlstate::program_limit_exceeded,
                        concat(target_.title(), " has messages in more than ", most_schemas, " schemas"));
        }
        known = by_frame_.emplace(frame, nullptr).first;
        uint32_t id = 0;
        for (const char byte : frame) {
            id = id << 8 | static_cast<uint8_t>(byte);
        }
        if (const std::optional<std::string> text =
                id <= INT32_MAX ? target_.schema(static_cast<int32_t>(id)) : std::nullopt) {
            try {
                known->second = schema_of_text(*text);
                known->second->frame = frame;
            } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the message then counts as a stranger's
            }
        }
    }
    bytes.remove_prefix(known->second != nullptr ? frame_size : 0);
    return known->second;
}

Meaning Interpreter::of_stored(const sink::StoredMessage& message, std::string& identity) {
    sink::StoredMessage bodies = message;
    const Schema* key = bodies.key ? take_frame(*bodies.key) : nullptr;
    const Schema* value = bodies.value ? take_frame(*bodies.value) : nullptr;
    return interpret(bodies, key, value, identity);
}

Meaning Interpreter::of_rendered(const Messages& messages, const Message& message, std::string& identity) {
    sink::StoredMessage bodies{messages.text(message.key.value()), messages.value_of(message)};
    target_.respell(bodies, respelled_);
    const AvroSchemas* avro = message.schemas;
    return interpret(bodies, avro != nullptr && avro->key ? schema_of_text(avro->key->text) : nullptr,
                     avro != nullptr ? schema_of_text(avro->value.text) : nullptr, identity);
}

Meaning Interpreter::interpret(const sink::StoredMessage& message, const Schema* key, const Schema* value,
                               std::string& identity) {
    identity.assign(1, key != nullptr ? avro_key : bare_key);
    if (key != nullptr) {
        std::array<char, 10> number{};
        identity.append(number.data(), write_varint(number.data(), key->number));
    }
    identity.append(message.key.value_or(""));

    Meaning meaning{.gone = !message.value};
    std::string id(message.id);
    bool of_entity = message.entity.empty() || message.entity == entity_;
    if (message.value && value == nullptr) {
        of_entity = of_entity && (!id.empty() || message.value->starts_with('{'));
        read_value(*message.value, id, of_entity, meaning);
    } else if (message.value) {
        decoded_.clear();
        of_entity = of_entity && value->decoder.name().starts_with(avro_namespace_);
        if (value->decoder.decode(*message.value, decoded_)) {
            read_value(decoded_.view(), id, of_entity, meaning);
            meaning.digest = ~meaning.digest;  // it is not the same to a consumer as that JSON
        }
    }
    if (of_entity && read_id(id, meaning)) {
        meaning.author = Meaning::Author::stream;
    } else if (!message.value || (of_entity && id.empty() && !has_ids_)) {
        meaning.author = Meaning::Author::unnamed;
    }
    return meaning;
}

// A value in an earlier shape is taken whole, and so differs from any document.
void Interpreter::read_value(std::string_view json, std::string& id, bool& of_entity,
                             Meaning& meaning) const {
    const auto open = [&](std::string_view member) {
        const std::vector<std::string_view> members = json_parts(json);
        if (const std::optional<std::string_view> inner = json_member(members, member)) {
            json = *inner;
            id = id.empty() ? json_text(json_member(members, R"("id")").value_or("")) : id;
            of_entity =
                of_entity && json_member(members, R"("entity")").value_or(entity_json_) == entity_json_;
            meaning.gone = json == "null";
        }
    };
    if (wrapped_) {
        open(R"("data")");
    }
    if (envelope_) {
        open(R"("document")");
    }
    meaning.digest = std::hash<std::string_view>()(json);
}

std::string Interpreter::stored_key(std::string_view identity) const {
    ByteReader in(identity.substr(1));
    const std::string frame = identity.front() == avro_key ? schemas_.at(in.varint()).frame : "";
    return concat(frame, in.rest());
}

// JSON, for an Avro key.
std::string Interpreter::key_text_of(std::string_view identity) const {
    ByteReader in(identity.substr(1));
    if (identity.front() == bare_key) {
        return std::string(in.rest());
    }
    const Schema& schema = schemas_.at(in.varint());
    Buffer json;
    return schema.decoder.decode(in.rest(), json) ? std::string(json.view()) : stored_key(identity);
}

std::optional<std::string> Interpreter::packed_key(std::string_view identity, const Shape& shape) const {
    const std::string text = key_text_of(identity);
    if (!is_sql_text(text)) {
        return std::nullopt;
    }
    const std::vector<std::string> values = plain_keys_ && identity.front() == bare_key
                                                ? values_in_plain(text, shape)
                                                : values_in_object(text, shape);
    if (values.size() != shape.key.size() || std::ranges::count(values, "null") > 0) {
        return std::nullopt;
    }
    std::string packed;
    const auto error = pg::permanent_error_of([&] {
        Buffer json;
        for (size_t i = 0; i < values.size(); ++i, json.clear()) {
            const Column& column = shape.columns[shape.key[i]];
            pg::append_json(json, column.type,
                            pg::ValueDecoder(column.type, column.typmod).decode(values[i]));
            append_packed(packed, Value::of(json.view()));
        }
    });
    return error ? std::nullopt : std::optional(packed);
}

std::string Interpreter::key_json(std::string_view identity, const Shape& shape) const {
    const bool spelled_otherwise = plain_keys_ || identity.front() == avro_key;
    if (const std::optional<std::string> packed =
            spelled_otherwise ? packed_key(identity, shape) : std::nullopt) {
        Buffer json;
        append_key_object(json, shape, *packed);
        return std::string(json.view());
    }
    const std::string text = key_text_of(identity);
    if (!is_sql_text(text)) {
        return json_string("\\x" + to_hex(text));
    }
    return text.starts_with('{') ? text : json_string(text);
}

}  // namespace mdm::worker::verify
