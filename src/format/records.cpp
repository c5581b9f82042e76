// Format `records`: flat rows for a plan, as one object per delivery or as rows of typed tables.
#include <unordered_set>

#include "core/digest.h"
#include "core/error.h"
#include "format/columns.h"
#include "format/common.h"
#include "format/record_writer.h"

namespace mdm::format {

namespace {

using catalog::Processor;

Needs read_needs(const Spec& spec) {
    const Processor processor = spec.publisher.processor;
    const bool rooted = spec.publisher.root_id != 0;
    const bool by_default = rooted && (processor == Processor::none || processor == Processor::simple);
    const bool traverse = spec.options.boolean("traverse", by_default);
    if (traverse && !rooted) {
        spec.options.refuse("traverse", "needs a root", "Pass root => the table at the top of the tree.");
    }
    if (traverse && processor == Processor::batching) {
        spec.options.refuse("traverse", "does not go with processor \"batching\"",
                            "That delivers one entity at a time. Use 'grouping', or no processor.");
    }
    if (traverse && by_default && spec.options.has("traverse")) {
        notice_redundant(spec, "option \"traverse\"", "Records with a root are traversed already.");
    }
    return {.roots = traverse || processor == Processor::grouping, .trees = traverse};
}

// party.instance, party.master.crm
std::string flat_name(const Shape& shape, char separator) {
    std::string name = concat(shape.entity, separator, name_of(shape.layer));
    return shape.master_view.empty() ? name : concat(name, separator, shape.master_view);
}

std::string node_name(const std::vector<catalog::Node>& nodes, size_t index, const Shape& shape) {
    const catalog::Node& node = nodes[index];
    if (index == 0) {
        return node.name.empty() ? shape.entity : node.name;
    }
    const auto namesakes = std::ranges::count(nodes, node.name, &catalog::Node::name);
    return namesakes > 1 ? concat(nodes[0].name, '.', node.path) : node.name;
}

// An event, or a row that traversal loaded.
struct Record {
    uint32_t unit = 0;
    const Event* event = nullptr;
    Row row;
    // Whether the event's row is the root of one of its units, and whether it is lower down in one.
    bool is_root = false;
    bool is_related = false;
};

struct Group {
    int32_t entity_id;
    std::string label;
    std::string table;
    RecordWriter writer;
};

// What tells a row from its node's others, whichever shape it comes in.
std::string identity(const Shape& shape, Row row, const Shape& loaded) {
    if (row.empty() || !shape.key.empty()) {
        return row.empty() ? "" : packed_key(shape, row);
    }
    std::string packed;
    for (const Column& column : loaded.columns) {
        const std::optional<uint16_t> index = shape.find(ColumnRef{column.name, loaded.relid, column.attnum});
        append_packed(packed, index ? row[*index] : Value());
    }
    return packed;
}

// The unit that each row of each node was loaded for.
std::vector<std::vector<uint32_t>> units_of_rows(const std::vector<catalog::Node>& nodes,
                                                 const Forest& forest) {
    std::vector<std::vector<uint32_t>> units(nodes.size());
    for (size_t node = 0; node < nodes.size(); ++node) {
        const std::vector<uint32_t>& first = forest.nodes[node].first;
        for (uint32_t parent = 0; parent + 1 < first.size(); ++parent) {
            units[node].resize(first[parent + 1], node == 0 ? parent : units[nodes[node].parent][parent]);
        }
    }
    return units;
}

Record record_of(const Event& event, const Unit& unit, uint32_t index) {
    const auto is_root = [&](Row row) { return !row.empty() && packed_key(*event.shape, row) == unit.key; };
    const bool root =
        event.shape->entity_id == unit.entity_id && (is_root(event.old_row) || is_root(event.new_row));
    return {index, &event, {}, root, !root};
}

bool same_event(const Event& a, const Event& b) {
    return a.position() == b.position() && a.shape == b.shape &&
           std::ranges::equal(a.current_row(), b.current_row());
}

// Each once, in commit order: a lookup's event belongs to many units.
std::vector<Record> events_of(const Input& input) {
    std::vector<Record> events;
    for (uint32_t unit = 0; unit < input.units.size(); ++unit) {
        if (input.forest == nullptr || unit >= input.forest->silent.size() || !input.forest->silent[unit]) {
            for (const Event* event : input.units[unit].events) {
                events.push_back(record_of(*event, input.units[unit], unit));
            }
        }
    }
    if (input.units.empty() || input.units.front().entity_id == 0) {
        return events;
    }
    std::ranges::stable_sort(events, {}, [](const Record& record) { return record.event->position(); });
    std::vector<Record> distinct;
    for (const Record& record : events) {
        if (distinct.empty() || !same_event(*distinct.back().event, *record.event)) {
            distinct.push_back(record);
        }
        distinct.back().is_root |= record.is_root;
        distinct.back().is_related |= record.is_related;
    }
    return distinct;
}

class RecordsFormat final : public Format {
  public:
    explicit RecordsFormat(const Spec& spec)
        : user_(spec), publisher_(spec.publisher), needs_(read_needs(spec)), nodes_(published_nodes(spec)) {
        if (TargetPattern(publisher_.target).routed()) {
            catalog::refuse(spec.publisher, "cannot route format \"records\"",
                            "One delivery holds the rows of several entities. Give a target with no ${...}.");
        }
        payload_.one_per_delivery = !spec.carrier.tables;
        for (size_t index = 0; index < nodes_.size(); ++index) {
            add_group(spec, index);
        }
    }

    Needs needs() const override { return needs_; }
    const Payload& payload() const override { return payload_; }
    ColumnUses column_uses(const Shape& shape) override { return user_.of_chosen(shape); }

    void write(const Input& input, Messages& out) override {
        const std::vector<std::vector<Record>> records = gather(input);
        if (!payload_.one_per_delivery) {
            write_rows(input, records, out);
        } else if (!std::ranges::all_of(records, &std::vector<Record>::empty)) {
            write_object(input, records, out);
        }
    }

  private:
    void add_group(const Spec& spec, size_t index) {
        RecordWriter writer(spec, nodes_, index);
        const Shape& shape = writer.present_shape();
        const bool rooted = publisher_.root_id != 0;
        const std::string name = rooted ? node_name(nodes_, index, shape) : flat_name(shape, '.');
        const std::string flat_suffix = shape.layer == Layer::instance ? shape.entity : flat_name(shape, '_');
        std::string suffix = rooted ? name : flat_suffix;
        std::ranges::replace(suffix, '.', '_');
        const std::string table = concat(publisher_.target, '_', suffix);
        if (!payload_.one_per_delivery) {
            if (std::ranges::count(payload_.tables, table, &TableLayout::target) > 0) {
                catalog::refuse(spec.publisher,
                                concat("would write two entities to the table ", in_quotes(table)),
                                "Give one of them another name.");
            }
            payload_.tables.push_back({"", table, writer.fields(), {}});
        }
        groups_.push_back({shape.entity_id, json_label(name), table, std::move(writer)});
    }

    // By group: the events in commit order, then the rows that have none.
    std::vector<std::vector<Record>> gather(const Input& input) const {
        std::vector<std::vector<Record>> records(groups_.size());
        std::vector<std::unordered_set<std::string>> listed(groups_.size());
        const std::vector<std::unordered_set<std::string>> loaded = loaded_where_ambiguous(input);
        for (const Record& record : events_of(input)) {
            for (const size_t group : groups_of(input, record, loaded)) {
                records[group].push_back(record);
                if (needs_.trees) {
                    listed[group].insert(identity_in(input, group, *record.event));
                }
            }
        }
        if (!needs_.trees) {
            return records;
        }
        const std::vector<std::vector<uint32_t>> units = units_of_rows(nodes_, *input.forest);
        for (size_t group = 0; group < groups_.size(); ++group) {
            const NodeRows& node = input.forest->nodes[group];
            for (size_t row = 0; row < node.rows.size(); ++row) {
                std::string id = identity(*node.shape, node.rows[row], *node.shape);
                // Rows with no key may be equal and still be two.
                if (node.shape->key.empty() ? !listed[group].contains(id)
                                            : listed[group].insert(std::move(id)).second) {
                    records[group].push_back({units[group][row], nullptr, node.rows[row]});
                }
            }
        }
        return records;
    }

    static std::string identity_in(const Input& input, size_t group, const Event& event) {
        return identity(*event.shape, event.current_row(), *input.forest->nodes[group].shape);
    }

    // The loaded rows of each node whose entity is in the tree more than once.
    std::vector<std::unordered_set<std::string>> loaded_where_ambiguous(const Input& input) const {
        std::vector<std::unordered_set<std::string>> loaded(groups_.size());
        for (size_t group = 0; needs_.trees && group < groups_.size(); ++group) {
            if (std::ranges::count(groups_, groups_[group].entity_id, &Group::entity_id) > 1) {
                const NodeRows& node = input.forest->nodes[group];
                for (const Row row : node.rows) {
                    loaded[group].insert(identity(*node.shape, row, *node.shape));
                }
            }
        }
        return loaded;
    }

    // The nodes where the event's row was loaded. If there are none, as when it is gone, those of its entity
    // through which it may have reached a root.
    std::vector<size_t> groups_of(const Input& input, const Record& record,
                                  const std::vector<std::unordered_set<std::string>>& loaded) const {
        const Event& event = *record.event;
        std::vector<size_t> candidates;
        std::vector<size_t> holding;
        for (size_t group = 0; group < groups_.size(); ++group) {
            if (groups_[group].entity_id == event.shape->entity_id) {
                candidates.push_back(group);
                if (!loaded[group].empty() && loaded[group].contains(identity_in(input, group, event))) {
                    holding.push_back(group);
                }
            }
        }
        if (candidates.empty()) {
            throw Error(sqlstate::data_exception,
                        concat("entity ", in_quotes(event.shape->entity), " is no longer part of publisher ",
                               in_quotes(publisher_.name)),
                        "Add the table again and redrive the event, or discard it.");
        }
        if (!holding.empty()) {
            return holding;
        }
        if (!needs_.roots) {
            return {candidates.front()};
        }
        if (candidates.size() > 1) {
            std::erase_if(candidates,
                          [&](size_t group) { return group == 0 ? !record.is_root : !record.is_related; });
        }
        return candidates;
    }

    void write_record(const Input& input, size_t group, const Record& record, Buffer& out) {
        if (record.event != nullptr) {
            groups_[group].writer.write(*record.event, out);
        } else {
            groups_[group].writer.write(*input.forest->nodes[group].shape, record.row, out);
        }
    }

    void write_rows(const Input& input, const std::vector<std::vector<Record>>& records, Messages& out) {
        for (size_t group = 0; group < groups_.size(); ++group) {
            const uint32_t target = target_index(out, groups_[group].table);
            for (const Record& record : records[group]) {
                const size_t start = out.bytes.size();
                write_record(input, group, record, out.bytes);
                Message& message = out.list.emplace_back();
                message.unit = record.unit;
                message.target = target;
                message.value = out.since(start);
            }
        }
    }

    void write_object(const Input& input, const std::vector<std::vector<Record>>& records, Messages& out) {
        Buffer ids;
        const size_t start = out.store("{").offset;
        for (size_t group = 0; group < groups_.size(); ++group) {
            out.bytes.append(groups_[group].label);
            out.bytes.append('[');
            for (const Record& record : records[group]) {
                write_record(input, group, record, out.bytes);
                out.bytes.append(',');
                if (record.event != nullptr) {
                    append_event_id(ids, *record.event);
                }
            }
            close_json(out.bytes, ']');
            out.bytes.append(',');
        }
        close_json(out.bytes, '}');

        Message message;
        message.unit = Message::all_units;
        message.target = target_index(out, publisher_.target);
        message.value = out.since(start);
        // Traversed rows are read anew each time, so only events alone make a message that can be repeated.
        if (needs_.trees) {
            ids.append(concat(input.stream_id, ':', input.first_version));
        }
        message.id = out.store(to_hex({sha256(ids.view()).data(), 16}));
        if (publisher_.processor == Processor::grouping && input.units.size() == 1) {
            const size_t key = out.bytes.size();
            append_key_object(out.bytes, groups_[0].writer.present_shape(), input.units[0].key);
            message.key = out.since(key);
        } else {
            // Any key may be in any delivery, so only one partition keeps them in order.
            message.partition_key = out.store(concat(publisher_.id));
        }
        out.list.push_back(message);
        out.add_header("id", message.id);
    }

    ColumnUser user_;
    const catalog::Publisher& publisher_;
    Needs needs_;
    std::vector<catalog::Node> nodes_;
    std::vector<Group> groups_;  // as nodes_
    Payload payload_;
};

}  // namespace

std::unique_ptr<Format> make_records(const Spec& spec) {
    return std::make_unique<RecordsFormat>(spec);
}

}  // namespace mdm::format
