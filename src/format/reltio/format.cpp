// Format `reltio`: the current state of masters, relations, interactions, matches and merges, as keyed rows.
#include "catalog/message_options.h"
#include "core/json.h"
#include "format/common.h"
#include "format/master_data_checks.h"
#include "format/reltio/fields.h"
#include "format/reltio/structures.h"
#include "format/tree_json.h"
#include "format/typed/avro_schema.h"
#include "format/typed/column_types.h"

namespace mdm::format {

namespace {

using catalog::ObjectKind;
using catalog::ObjectTree;
using reltio::Field;
using reltio::FieldType;
using reltio::Table;

// One output table.
struct Output {
    Table table = Table::entity;
    std::string name;
    std::map<Field, std::string> mapped;  // to columns
    std::optional<std::string> label;
    std::optional<std::string> secondary_label;
    const ObjectTree::Object* object = nullptr;  // unless it holds matches or merges
    size_t place = 0;                            // among all the outputs
};

void check_reltio(const Spec& spec) {
    const catalog::Publisher& publisher = spec.publisher;
    if (publisher.root_id != 0) {
        catalog::refuse(spec.publisher, "cannot have a root in format \"reltio\"",
                        "Leave out root, and watch the masters, relations, interactions and proposals.");
    }
    if (TargetPattern(publisher.target).routed()) {
        catalog::refuse(spec.publisher, "cannot route in format \"reltio\"",
                        "Its target is a schema, or the start of its topics.");
    }
    if (publisher.old_columns || publisher.meta_columns ||
        publisher.processor == catalog::Processor::batching) {
        catalog::refuse(spec.publisher, "has a setting that format \"reltio\" cannot use",
                        "Leave out old_columns, meta_columns and processor 'batching'.");
    }
    for (const catalog::Node& node : publisher.nodes) {
        const ObjectKind kind = catalog::object_kind(spec.config, node.entity_id);
        if (node.parent < 0 && (kind == ObjectKind::none || kind == ObjectKind::proposal)) {
            catalog::refuse(spec.publisher,
                            concat("cannot nest anything under entity ", in_quotes(node.name)),
                            "Only masters, relations and interactions have attributes.");
        }
    }
    check_master_data(spec);
}

Field mappable_field(const Options& options, Table table, const std::string& name) {
    std::vector<std::string> names;
    for (const Field field : fields_of(table)) {
        if (field != key_of(table)) {
            if (to_lower(name_of(field)) == to_lower(name)) {
                return field;
            }
            names.emplace_back(name_of(field));
        }
    }
    options.refuse("fields", concat("cannot map the field ", in_quotes(name)),
                   concat("These can be mapped: ", join(names, ", "), '.'));
}

Output output_of(const Spec& spec, const ObjectTree::Object& object) {
    const catalog::Entity& entity = spec.config.entity(object.entity_id);
    const Options options(entity.options, concat("entity ", in_quotes(entity.name)));
    const Table table = object.kind == ObjectKind::master     ? Table::entity
                        : object.kind == ObjectKind::relation ? Table::relation
                                                              : Table::interaction;
    Output output{.table = table,
                  .name = concat(object_type_of(table), '_', entity.name),
                  .label = options.text("label"),
                  .secondary_label = options.text("secondary_label"),
                  .object = &object};
    const ShapePtr shape = spec.shape_of(entity.id);
    for (const auto& [name, column] : options.text_map("fields")) {
        const Field field = mappable_field(options, table, name);
        if (const auto index = shape->find(column); !index || !fits(field, shape->columns[*index])) {
            options.refuse(
                "fields",
                concat("cannot fill the field ", in_quotes(name), " from column ", in_quotes(column)),
                "A flag takes a boolean. A time takes a date, a timestamp, or epoch milliseconds.");
        }
        output.mapped[field] = column;
    }
    return output;
}

// "{first_name} {last_name}". A null is empty, and spaces at the ends are dropped.
std::string fill_label(const std::optional<std::string>& pattern, const Shape& shape, Row row) {
    if (!pattern) {
        return "null";
    }
    std::string label;
    for (size_t at = 0; at < pattern->size(); ++at) {
        const size_t close = (*pattern)[at] == '{' ? pattern->find('}', at) : std::string::npos;
        const auto column =
            close == std::string::npos ? std::nullopt : shape.find(pattern->substr(at + 1, close - at - 1));
        if (!column) {
            label += (*pattern)[at];
            continue;
        }
        label += row[*column].present() ? json_text(row[*column].json()) : "";
        at = close;
    }
    label.erase(label.find_last_not_of(' ') + 1);
    return json_string(label.erase(0, label.find_first_not_of(' ')));
}

// One row that is being written.
struct Subject {
    const ObjectTree::Object& object;
    const Unit& unit;
    const ObjectFacts::OfUnit& facts;
    const Provenance& provenance;
    uint32_t index = 0;           // of the unit
    std::optional<uint32_t> row;  // of the object's node; absent where it is gone
    std::string id;               // JSON
    int64_t version = 0;
    Instant commit_time;
    reltio::MatchLists matches;
};

class ReltioFormat final : public Format {
  public:
    explicit ReltioFormat(const Spec& spec)
        : tree_(spec.config, spec.publisher),
          structures_(spec.config, tree_, catalog::wants_typed_ids(spec.options)),
          attributes_(tree_.attributes),
          prefix_(spec.carrier.tables ? "" : spec.publisher.target + ".") {
        payload_.tombstones = true;
        const auto add_table = [&](Output& output) {
            if (std::ranges::count(payload_.tables, output.name, &TableLayout::target) > 0) {
                catalog::refuse(spec.publisher,
                                concat("would write two entities to ", in_quotes(output.name)),
                                "Give one of them another name with mdm_events.define_entity.");
            }
            payload_.tables.push_back(layout_of(output.table, spec.publisher.target, output.name));
            payload_.state_targets.push_back(prefix_ + output.name);
            output.place = all_outputs_.size();
            all_outputs_.push_back(&output);
        };
        for (const ObjectTree::Object& object : tree_.objects) {
            add_table(outputs_[object.entity_id] = output_of(spec, object));
        }
        for (Output* output : {&matches_, &merges_, &links_}) {
            add_table(*output);
        }
    }

    Needs needs() const override { return {.roots = true, .trees = true}; }
    const Payload& payload() const override { return payload_; }

    void write(const Input& input, Messages& out) override {
        input_ = &input;
        written_at_ = now();
        for (uint32_t index = 0; index < input.units.size(); ++index) {
            if (const ObjectTree::Object* object = tree_.find(input.units[index].entity_id)) {
                structures_.use(*input.forest);
                write_unit(*object, index, out);
            }
        }
    }

    typed::MessageType type_of(const Input& input, const Message& message) override {
        return row_type(*all_outputs_.at(message.kind), shapes_of(*input.forest));
    }

    std::vector<Described> describe(const ShapeOf& shape_of) override {
        const NodeShapes shapes = shapes_of(tree_.publisher.nodes, shape_of);
        std::vector<Described> all;
        for (const Output* output : all_outputs_) {
            all.push_back({{prefix_ + output->name}, row_type(*output, shapes)});
        }
        return all;
    }

  private:
    typed::Type field_type(const Output& output, Field field, const NodeShapes& shapes) const {
        const std::string name(name_of(field));
        const auto mapped = output.mapped.find(field);
        if (mapped != output.mapped.end()) {
            const Shape& shape = *shapes[output.object->node];
            const std::optional<uint16_t> column = shape.find(mapped->second);
            return converted_type(field, column ? typed::column_type(shape, *column) : typed::Type());
        }
        if (field == Field::potential_matches) {
            typed::Type list = value_type(field);
            list.parts.at(0).parts.back().kind = structures_.score_kind(shapes);
            return list;
        }
        if (field == Field::attributes) {
            return attributes_.type_of(shapes, output.object->node, name);
        }
        return field == Field::members ? reltio::Structures::members_type(*output.object) : value_type(field);
    }

    typed::MessageType row_type(const Output& output, const NodeShapes& shapes) const {
        const typed::Type key{std::string(name_of(key_of(output.table))), typed::Kind::text,
                              typed::Presence::required};
        typed::Type row = typed::record_of("", {});
        for (const Field field : fields_of(output.table)) {
            row.parts.push_back(field_type(output, field, shapes));
        }
        return {typed::named_part(typed::record_of("", {key}), output.name, "Key"),
                typed::named_part(std::move(row), output.name, "Row")};
    }

    void write_unit(const ObjectTree::Object& object, uint32_t index, Messages& out) {
        const Forest& forest = *input_->forest;
        const Unit& unit = input_->units[index];
        const std::vector<uint32_t>& first = forest.nodes[object.node].first;
        Subject subject{
            .object = object,
            .unit = unit,
            .facts = forest.facts->units[index],
            .provenance = forest.facts->of(unit.entity_id, unit.key),
            .index = index,
            .row = first[index] < first[index + 1] ? std::optional(first[index]) : std::nullopt,
            .id = json_string(structures_.id(unit.entity_id, unit.key)),
            .version = static_cast<int64_t>(input_->first_version + index),
            .commit_time = unit.events.empty() ? written_at_ : unit.events.back()->transaction->commit_time};
        if (subject.facts.object && !forest.silent[index]) {
            write_message(outputs_.at(object.entity_id), subject, subject.row.has_value(), out);
        }
        if (subject.facts.matches && subject.provenance.had_matches) {
            if (subject.row) {
                subject.matches = structures_.matches(object, *subject.row, subject.facts);
            }
            write_message(matches_, subject, subject.row && !subject.matches.empty(), out);
        }
        if (subject.facts.matches && subject.provenance.had_merge) {
            write_message(merges_, subject, subject.facts.lost.has_value(), out);
            write_message(links_, subject, subject.facts.lost.has_value(), out);
        }
    }

    void write_message(const Output& output, const Subject& subject, bool exists, Messages& out) {
        Message message{
            .unit = subject.index, .target = target_index(out, prefix_ + output.name), .kind = output.place};
        message.key = out.store(concat('{', json_label(name_of(key_of(output.table))), subject.id, '}'));

        message.id =
            out.store(concat(version_id_prefix(*input_), subject.version, '-', object_type_of(output.table)));
        if (exists) {
            const size_t start = out.store("{").offset;
            for (const Field field : fields_of(output.table)) {
                out.bytes.append('"');
                out.bytes.append(name_of(field));
                out.bytes.append("\":");
                write_field(output, field, subject, out.bytes);
                out.bytes.append(',');
            }
            close_json(out.bytes, '}');
            message.value = out.since(start);
        }
        out.list.push_back(message);
        out.add_header("id", message.id);
        out.add_header("version", out.store(concat(subject.version)));
    }

    void write_field(const Output& output, Field field, const Subject& subject, Buffer& out) {
        if (const auto mapped = output.mapped.find(field); mapped != output.mapped.end()) {
            const NodeRows& rows = input_->forest->nodes[subject.object.node];
            const auto column = rows.shape->find(mapped->second);
            append_converted(out, reltio::type_of(field),
                             column ? rows.rows[subject.row.value()][*column].json() : "null");
        } else if (!write_common_field(output, field, subject, out)) {
            if (output.table <= Table::interaction) {
                write_object_field(output, field, subject, out);
            } else {
                out.append(match_or_merge_field(field, subject));
            }
        }
    }

    bool write_common_field(const Output& output, Field field, const Subject& subject, Buffer& out) const {
        const bool of_merge = output.table >= Table::merges;
        if (field == Field::object_type) {
            append_json_string(out, object_type_of(output.table));
        } else if (field == key_of(output.table) || field == Field::loser_id) {
            out.append(subject.id);
        } else if (field == Field::version) {
            out.append_integer(subject.version);
        } else if (field == Field::timestamp || field == Field::commit_time) {
            out.append_integer(
                epoch_milliseconds(of_merge ? subject.facts.lost.value().merged_at : subject.commit_time));
        } else if (field == Field::inserted_time) {
            out.append_integer(epoch_milliseconds(written_at_));
        } else if (field == Field::ingest_time) {
            append_json_time(out, written_at_);
        } else if (field == Field::deleted) {
            out.append("false");
        } else {
            return false;
        }
        return true;
    }

    void write_object_field(const Output& output, Field field, const Subject& subject, Buffer& out) {
        const ObjectTree::Object& object = subject.object;
        const uint32_t index = subject.row.value();
        const Shape& shape = *input_->forest->nodes[object.node].shape;
        const Row row = input_->forest->nodes[object.node].rows[index];
        const auto write_meta = [&](Meta meta) {
            append_converted(out, reltio::type_of(field), structures_.meta(shape, row, meta));
        };
        switch (field) {
            case Field::uri:
                return append_json_string(out, structures_.uri(object.entity_id, subject.unit.key));
            case Field::type:
                return append_json_string(out, shape.entity);
            case Field::attributes:
                return attributes_.write(*input_->forest, object.node, index, out);
            case Field::crosswalks:
                return structures_.write_crosswalks(object, index, out);
            case Field::created_by:
                return write_meta(Meta::created_by);
            case Field::created_time:
                return write_meta(Meta::creation_date);
            case Field::updated_by:
                return write_meta(Meta::modified_by);
            case Field::updated_time:
                return write_meta(Meta::last_update_date);
            case Field::label:
                return out.append(fill_label(output.label, shape, row));
            case Field::secondary_label:
                return out.append(fill_label(output.secondary_label, shape, row));
            case Field::linked:
                return out.append(subject.facts.won || !subject.provenance.moved.empty() ? "true" : "false");
            case Field::start_object:
                return structures_.write_end(object, object.ends.front(), index, out);
            case Field::end_object:
                return structures_.write_end(object, object.ends.back(), index, out);
            case Field::members:
                return structures_.write_members(object, index, out);
            default:
                return append_converted(out, reltio::type_of(field), "null");
        }
    }

    std::string match_or_merge_field(Field field, const Subject& subject) const {
        const std::optional<Merge>& merge = subject.facts.lost;
        switch (field) {
            case Field::manual_matches:
                return subject.matches.manual;
            case Field::not_matches:
                return subject.matches.rejected;
            case Field::potential_matches:
                return subject.matches.potential;
            case Field::direct_winner:
                return json_string(structures_.id(subject.unit.entity_id, merge.value().winner));
            case Field::winner_id:
                return json_string(structures_.id(subject.unit.entity_id, merge.value().final_winner));
            case Field::type:
                return json_string(merge.value().type);
            case Field::merge_rules_uris:
                return merge.value().merge_rule_uris;
            default:
                return merge.value().match_rules;
        }
    }

    ObjectTree tree_;
    reltio::Structures structures_;
    TreeWriter attributes_;
    std::string prefix_;
    std::map<int32_t, Output> outputs_;
    Output matches_{.table = Table::matches, .name = "matches"};
    Output merges_{.table = Table::merges, .name = "merges"};
    Output links_{.table = Table::links, .name = "links"};
    std::vector<const Output*> all_outputs_;
    Payload payload_;
    const Input* input_ = nullptr;
    Instant written_at_;
};

}  // namespace

std::unique_ptr<Format> make_reltio(const Spec& spec) {
    check_reltio(spec);
    return std::make_unique<ReltioFormat>(spec);
}

}  // namespace mdm::format
