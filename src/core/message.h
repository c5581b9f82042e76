// Messages: what a format makes and a sink takes. One delivery's messages share one buffer.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/buffer.h"

namespace mdm {

// A run of bytes in Messages::bytes.
struct Slice {
    size_t offset = 0;
    size_t size = 0;
};

struct Header {
    std::string_view name;  // a literal
    Slice value;            // plain text, not JSON
};

struct AvroSchema {
    std::string name;  // the record's full name
    std::string text;
};

// Of a message in Avro. A format cannot wait for a registry, so the sink puts each schema's id in front.
struct AvroSchemas {
    std::optional<AvroSchema> key;  // absent where the key is not Avro
    AvroSchema value;
};

struct Message {
    static constexpr uint32_t all_units = UINT32_MAX;

    uint32_t unit = 0;                   // index into the delivery's units, or all_units
    uint32_t target = 0;                 // index into Messages::targets
    std::optional<Slice> key;            // JSON, unless the publisher asks Kafka for another kind
    std::optional<Slice> value;          // absent in a tombstone
    std::optional<Slice> partition_key;  // where the partition is not chosen from the key
    Slice id;  // plain text; the same for a repeated event, and new for state that is read anew
    uint32_t first_header = 0;
    uint32_t header_count = 0;
    uint64_t kind = 0;  // the format's own: within a delivery, messages of one kind have the same types
    const AvroSchemas* schemas = nullptr;
};

struct Messages {
    Buffer bytes;
    std::vector<Message> list;
    std::vector<Header> headers;
    std::vector<std::string> targets;  // topics, queues, tables or files, before a sink makes them legal
    std::vector<std::shared_ptr<const AvroSchemas>> schemas;  // what the messages point to

    std::string_view text(Slice slice) const { return {bytes.data() + slice.offset, slice.size}; }
    std::optional<std::string_view> value_of(const Message& message) const {
        return message.value ? std::optional(text(*message.value)) : std::nullopt;
    }
    // What has been appended to `bytes` since it had this size.
    Slice since(size_t offset) const { return {offset, bytes.size() - offset}; }
    Slice store(std::string_view text) {
        bytes.append(text);
        return since(bytes.size() - text.size());
    }
    std::span<const Header> headers_of(const Message& message) const {
        return std::span(headers).subspan(message.first_header, message.header_count);
    }
    // Adds a header to the last message.
    void add_header(std::string_view name, Slice value) {
        Message& message = list.back();
        if (message.header_count++ == 0) {
            message.first_header = static_cast<uint32_t>(headers.size());
        }
        headers.push_back({name, value});
    }
};

// A typed output table that a format asks the table sink for. Messages with this target hold one row as a
// JSON object. With a key, the table holds current state: rows are replaced, and a tombstone, whose message
// key is an object of the key columns, removes one.
struct TableLayout {
    struct Field {
        std::string name;
        uint32_t type = 0;  // type OID
        int32_t typmod = -1;
    };
    std::string schema;  // where it is not the publisher's
    std::string target;
    std::vector<Field> fields;
    std::vector<std::string> key;
};

// What a sink must know of a format's messages.
struct Payload {
    enum class Syntax : uint8_t { json, xml, text, avro };
    // How a registry names the schemas of messages in Avro.
    enum class Subject : uint8_t { topic, record, topic_record };

    Syntax syntax = Syntax::json;
    std::string content_type = "application/json";
    bool one_per_delivery = false;  // a single message stands for all the units
    bool tombstones = false;        // some messages have no value
    bool unbatchable = false;       // headers carry meaning, so each message needs a request of its own
    Subject subject = Subject::topic;
    bool registers = true;            // else schemas are only looked up
    std::vector<TableLayout> tables;  // empty: the table sink's standard columns
    // The targets whose messages are each key's present state, which consumers need for as long as it holds.
    std::vector<std::string> state_targets;
};

}  // namespace mdm
