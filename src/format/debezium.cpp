// Format `debezium`: what Debezium's PostgreSQL connector sends through Kafka Connect's JSON converter.
#include "catalog/mask_reach.h"
#include "catalog/message_options.h"
#include "format/columns.h"
#include "format/common.h"
#include "format/debezium/connect_schema.h"
#include "format/debezium/constraints.h"
#include "format/debezium/java_text.h"
#include "format/encoding.h"
#include "pg/backend.h"
#include "pg/sql.h"
#include "pg/text.h"

namespace mdm::format {

namespace {

using debezium::DecimalMode;
using debezium::java_string;

// The envelope's fields after `before` and `after`.
constexpr std::string_view envelope_fields =
    R"({"type":"struct","fields":[{"type":"string","optional":false,"field":"version"},)"
    R"({"type":"string","optional":false,"field":"connector"},)"
    R"({"type":"string","optional":false,"field":"name"},{"type":"int64","optional":false,"field":"ts_ms"},)"
    R"({"type":"string","optional":true,"name":"io.debezium.data.Enum","version":1,"parameters":{"allowed":)"
    R"("true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"},)"
    R"("default":"false","field":"snapshot"},{"type":"string","optional":false,"field":"db"},)"
    R"({"type":"string","optional":true,"field":"sequence"},{"type":"int64","optional":true,"field":"ts_us"},)"
    R"({"type":"int64","optional":true,"field":"ts_ns"},{"type":"string","optional":false,"field":"schema"},)"
    R"({"type":"string","optional":false,"field":"table"},{"type":"int64","optional":true,"field":"txId"},)"
    R"({"type":"int64","optional":true,"field":"lsn"},{"type":"int64","optional":true,"field":"xmin"}],)"
    R"("optional":false,"name":"io.debezium.connector.postgresql.Source","version":1,"field":"source"},)"
    R"({"type":"struct","fields":[{"type":"string","optional":false,"field":"id"},)"
    R"({"type":"int64","optional":false,"field":"total_order"},)"
    R"({"type":"int64","optional":false,"field":"data_collection_order"}],)"
    R"("optional":true,"name":"event.block","version":1,"field":"transaction"},)"
    R"({"type":"string","optional":false,"field":"op"},{"type":"int64","optional":true,"field":"ts_ms"},)"
    R"({"type":"int64","optional":true,"field":"ts_us"},{"type":"int64","optional":true,"field":"ts_ns"})";

std::string topic_name(const std::string& prefix, const Shape& shape) {
    std::string topic;
    for (const char c : concat(prefix, '.', shape.schema, '.', shape.table)) {
        const bool legal = is_alphanumeric(c) || c == '.' || c == '-';
        if (!is_utf8_continuation(c)) {
            topic += legal ? c : '_';
        }
    }
    return topic;
}

DecimalMode read_decimal_mode(const Options& options) {
    const std::string mode = catalog::decimal_mode(options);
    return mode == "precise" ? DecimalMode::precise
                             : (mode == "string" ? DecimalMode::string : DecimalMode::floating);
}

// A key or a row.
class Struct {
  public:
    Struct(const Shape& shape, const ColumnIndexes& columns, const ColumnIndexes& key, DecimalMode decimals) {
        for (const uint16_t index : columns) {
            const Column& column = shape.columns[index];
            std::optional<debezium::FieldType> type = debezium::field_type(column, decimals);
            if (type || std::ranges::count(key, index) > 0) {
                fields_.push_back(
                    {index, java_string(column.name) + ':', type.value_or(debezium::fallback_type())});
            }
        }
    }

    // The schema, less its closing brace.
    std::string open_schema(const Shape& shape, bool optional, std::span<const catalog::Mask> masks,
                            const std::string& name) const {
        std::vector<std::string> fields;
        fields.reserve(fields_.size());
        for (const Field& field : fields_) {
            fields.push_back(debezium::field_schema(shape, shape.columns[field.column], field.type, masks));
        }
        return concat(R"({"type":"struct","fields":[)", join(fields, ","), R"(],"optional":)",
                      optional ? "true" : "false", R"(,"name":)", java_string(name));
    }

    void write(Row row, Buffer& out) const {
        if (row.empty()) {
            out.append("null");
            return;
        }
        out.append('{');
        for (const Field& field : fields_) {
            out.append(field.label);
            debezium::append_value(out, field.type, row[field.column]);
            out.append(',');
        }
        close_json(out, '}');
    }

  private:
    struct Field {
        uint16_t column;
        std::string label;
        debezium::FieldType type;
    };
    std::vector<Field> fields_;
};

struct SourceTable {
    ColumnIndexes key_columns;
    Struct key;
    Struct row;
    std::string target;
    // Each is {"schema":...,"payload": or, without schemas, empty.
    std::string key_start;
    std::string value_start;
    std::string source_names;

    bool key_changed(Row before, Row after) const {
        return std::ranges::any_of(key_columns, [&](uint16_t column) {
            return before[column].state != Value::State::unavailable && before[column] != after[column];
        });
    }
};

// One message, of the up to three that an event gives.
struct Change {
    std::string_view op;  // empty for a tombstone
    Row before;
    Row after;
    Row key;
    std::string_view id_suffix;
    std::string_view other_key_header;  // on a change of key
    Row other_key;
};

class DebeziumFormat final : public Format {
  public:
    explicit DebeziumFormat(const Spec& spec)
        : entity_ids_(spec.config.entities_of(spec.publisher)),
          user_(spec),
          needs_(needs_of_events(spec)),
          avro_(catalog::wants_avro(spec.options)),
          schemas_(catalog::wants_connect_schemas(spec.options)),
          key_schemas_(schemas_ && !catalog::wants_plain_keys(spec.options)),
          decimals_(read_decimal_mode(spec.options)),
          topics_(spec.carrier.topics),
          masks_(catalog::masks_in_force(spec.config, spec.publisher)),
          prefix_(spec.publisher.target),
          style_(event_style(spec)),
          source_start_(concat(R"(,"source":{"version":"mdm_events )", MDM_VERSION,
                               R"(","connector":"postgresql","name":)", java_string(prefix_),
                               R"(,"ts_ms":)")),
          database_(java_string(pg::database_name())) {
        payload_.tombstones = spec.options.boolean("tombstones", topics_);
        if (TargetPattern(prefix_).routed()) {
            catalog::refuse(spec.publisher, "cannot route format \"debezium\"",
                            "Its target is the prefix of <target>.<schema>.<table>.");
        }
        if (spec.publisher.old_columns || spec.publisher.meta_columns) {
            catalog::refuse(
                spec.publisher, "cannot choose old or meta columns for format \"debezium\"",
                "Its before and after have one schema, which columns chooses, and its source is fixed.");
        }
        if (schemas_ && avro_) {
            spec.options.refuse("schemas", "cannot be true with Avro",
                                "The registry holds the schemas. Leave it out.");
        }
        if (!pg::in_worker() && !spec.preview) {
            for (const int32_t entity : entity_ids_) {
                warn_of_unknown_types(*spec.shape_of(entity));
            }
        }
    }

    Needs needs() const override { return {.roots = needs_.roots, .casts = false}; }
    const Payload& payload() const override { return payload_; }
    ColumnUses column_uses(const Shape& shape) override {
        ColumnIndexes sent = style_.columns(shape).current;
        std::erase_if(sent,
                      [&](uint16_t index) { return !debezium::field_type(shape.columns[index], decimals_); });
        return user_.of(shape, sent);
    }

    void write(const Input& input, Messages& out) override {
        now_ = now();
        for_each_event(input, [&](const Event& event, uint32_t unit) { write_event(event, unit, out); });
    }

    typed::MessageType type_of(const Input& input, const Message& message) override {
        const Shape& shape = shape_of_message(input, message);
        return message_type(shape, source_table(shape));
    }

    std::vector<Described> describe(const ShapeOf& shape_of) override {
        std::vector<Described> all;
        for (const int32_t entity : entity_ids_) {
            const ShapePtr shape = shape_of(entity);
            const SourceTable table = source_table(*shape);
            all.push_back({{table.target}, message_type(*shape, table)});
        }
        return all;
    }

  private:
    void warn_of_unknown_types(const Shape& shape) const {
        for (const uint16_t index : style_.columns(shape).current) {
            if (!debezium::field_type(shape.columns[index], decimals_) &&
                std::ranges::count(shape.key, index) == 0) {
                pg::report(WARNING,
                           concat("format \"debezium\" leaves out column ",
                                  in_quotes(shape.columns[index].name), " of ", in_quotes(shape.entity)),
                           "Format 'event' publishes every type.",
                           "It has no encoding for the column's type.");
            }
        }
    }

    SourceTable source_table(const Shape& shape) const {
        const ColumnIndexes published = style_.columns(shape).current;
        const ColumnIndexes key = debezium::key_columns(shape, published);
        SourceTable table{
            key,
            Struct(shape, key, key, decimals_),
            Struct(shape, published, key, decimals_),
            topics_ ? topic_name(prefix_, shape) : prefix_,
            "",
            "",
            concat(R"(,"schema":)", java_string(shape.schema), R"(,"table":)", java_string(shape.table))};
        table.key_start =
            key_schemas_ ? concat(R"({"schema":)", key_schema(shape, table), R"(,"payload":)") : "";
        table.value_start =
            schemas_ ? concat(R"({"schema":)", value_schema(shape, table), R"(,"payload":)") : "";
        return table;
    }

    std::string key_schema(const Shape& shape, const SourceTable& table) const {
        return table.key.open_schema(shape, false, masks_, topic_name(prefix_, shape) + ".Key") + '}';
    }

    std::string value_schema(const Shape& shape, const SourceTable& table) const {
        const std::string topic = topic_name(prefix_, shape);
        const std::string row = table.row.open_schema(shape, true, masks_, topic + ".Value");
        return concat(R"({"type":"struct","fields":[)", row, R"(,"field":"before"},)", row,
                      R"(,"field":"after"},)", envelope_fields, R"(],"optional":false,"name":)",
                      java_string(topic + ".Envelope"), R"(,"version":2})");
    }

    typed::MessageType message_type(const Shape& shape, const SourceTable& table) const {
        const auto part_of = [&](const std::string& schema) {
            typed::Part part = debezium::part_of_schema(schema);
            if (schemas_) {
                part.type.name = "payload";
                part.type = typed::record_of("", {{"schema", typed::Kind::json}, part.type},
                                             typed::Presence::required);
            }
            return part;
        };
        return {table.key_columns.empty() ? std::nullopt : std::optional(part_of(key_schema(shape, table))),
                part_of(value_schema(shape, table))};
    }

    void write_event(const Event& event, uint32_t unit, Messages& out) {
        const SourceTable& table = tables_.get(*event.shape, [&] { return source_table(*event.shape); });
        const Row before = event.has(event_flag::has_old) ? event.old_row : Row();
        const Row after = event.has(event_flag::has_new) ? event.new_row : Row();
        const bool whole = std::ranges::count(before, Value::State::unavailable, &Value::state) == 0;
        // Avro cannot hold a null for a NOT NULL column, and Debezium's zero would be a value made up.
        const Row deleted = whole || !avro_ ? before : Row();
        const auto add = [&](const Change& change) {
            if (!change.op.empty() || payload_.tombstones) {
                write_change(table, event, change, out).unit = unit;
            }
        };
        if (event.type == EventType::insert) {
            add({event.has(event_flag::preexisting) ? "r" : "c", {}, after, after, "", "", {}});
        } else if (before.empty() && after.empty()) {
            add({"t", {}, {}, {}, "", "", {}});
        } else if (event.type != EventType::update) {
            add({"d", deleted, {}, before, "", "", {}});
            add({"", {}, {}, before, "-tombstone", "", {}});
        } else if (table.key_changed(before, after)) {
            add({"d", deleted, {}, before, "-delete", "__debezium.newkey", after});
            add({"", {}, {}, before, "-tombstone", "__debezium.newkey", after});
            add({"c", {}, after, after, "", "__debezium.oldkey", before});
        } else {
            add({"u", whole ? before : Row(), after, after, "", "", {}});
        }
    }

    Message& write_change(const SourceTable& table, const Event& event, const Change& change,
                          Messages& out) const {
        Message& message = out.list.emplace_back();
        message.target = target_index(out, table.target);
        message.kind = event.shape->serial;
        const size_t id = out.bytes.size();
        append_event_id(out.bytes, event);
        out.bytes.append(change.id_suffix);
        message.id = out.since(id);
        out.add_header("id", message.id);
        if (!change.key.empty() && !table.key_columns.empty()) {
            const size_t start = out.store(table.key_start).offset;
            table.key.write(change.key, out.bytes);
            out.bytes.append(key_schemas_ ? "}" : "");
            message.key = out.since(start);
        }
        if (!change.op.empty()) {
            const size_t start = out.store(table.value_start).offset;
            write_envelope(table, event, change, out.bytes);
            out.bytes.append(schemas_ ? "}" : "");
            message.value = out.since(start);
        }
        if (!change.other_key.empty()) {
            const size_t start = out.bytes.size();
            table.key.write(change.other_key, out.bytes);
            out.add_header(change.other_key_header, out.since(start));
        }
        return message;
    }

    void write_envelope(const SourceTable& table, const Event& event, const Change& change,
                        Buffer& out) const {
        const auto number = [&](std::string_view before, int64_t value) {
            out.append(before);
            out.append_integer(value);
        };
        const int64_t committed = event.transaction->commit_time.time_since_epoch().count();
        const auto lsn = static_cast<int64_t>(event.transaction->lsn);
        const bool snapshot = event.has(event_flag::preexisting);
        out.append(R"({"before":)");
        table.row.write(change.before, out);
        out.append(R"(,"after":)");
        table.row.write(change.after, out);
        number(source_start_, committed / 1000);
        out.append(snapshot ? R"(,"snapshot":"true","db":)" : R"(,"snapshot":"false","db":)");
        out.append(database_);
        number(R"(,"sequence":"[null,\")", lsn);
        number(R"(\"]","ts_us":)", committed);
        number(R"(,"ts_ns":)", committed * 1000);
        out.append(table.source_names);
        if (snapshot) {
            out.append(R"(,"txId":null)");
        } else {
            number(R"(,"txId":)", event.transaction->xid);
        }
        number(R"(,"lsn":)", lsn);
        out.append(R"(,"xmin":null},"transaction":null,"op":")");
        out.append(change.op);
        const int64_t made = now_.time_since_epoch().count();
        number(R"(","ts_ms":)", made / 1000);
        number(R"(,"ts_us":)", made);
        number(R"(,"ts_ns":)", made * 1000);
        out.append('}');
    }

    std::vector<int32_t> entity_ids_;
    ColumnUser user_;
    Needs needs_;
    bool avro_;
    bool schemas_;
    bool key_schemas_;
    DecimalMode decimals_;
    bool topics_;
    std::vector<catalog::Mask> masks_;
    std::string prefix_;
    EventStyle style_;
    std::string source_start_;
    std::string database_;
    Payload payload_;
    PerShape<SourceTable> tables_;
    Instant now_;
};

}  // namespace

std::unique_ptr<Format> make_debezium(const Spec& spec) {
    return std::make_unique<DebeziumFormat>(spec);
}

}  // namespace mdm::format
