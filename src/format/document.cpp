// Format `document`: one message per changed root, holding its whole tree as it is now.
#include "catalog/message_options.h"
#include "core/json.h"
#include "core/membership/steps.h"
#include "format/change_list.h"
#include "format/change_weights.h"
#include "format/cloudevents.h"
#include "format/columns.h"
#include "format/common.h"
#include "format/tree_json.h"
#include "format/typed/avro_schema.h"
#include "format/typed/column_types.h"
#include "pg/backend.h"
#include "pg/settings.h"

namespace mdm::format {

namespace {

void check_view(const Spec& spec) {
    const catalog::Publisher& publisher = spec.publisher;
    if (!publisher.include_when.text.empty()) {
        catalog::refuse(spec.publisher, "has a view as its root, so it takes no include_when",
                        "Put the condition into the view's WHERE.");
    }
    if (publisher.old_columns || publisher.meta_columns) {
        catalog::refuse(spec.publisher, "has a view as its root, so it takes no old_columns or meta_columns",
                        "Its changes show no values. Publish format 'event' beside it for those.");
    }
}

void check_document(const Spec& spec) {
    if (spec.publisher.root_is_view) {
        check_view(spec);
    }
    const catalog::Processor processor = spec.publisher.processor;
    if (spec.publisher.root_id == 0) {
        catalog::refuse(spec.publisher, "needs a root for format \"document\"",
                        "Pass root => a table or a view, or use format 'event'.");
    }
    if (TargetPattern(spec.publisher.target).per_event()) {
        catalog::refuse(spec.publisher, "cannot route documents by a property of one event",
                        "A document stands for many events. Route by ${meta.entity}, or use format 'event'.");
    }
    if (!spec.options.boolean("traverse", true)) {
        spec.options.refuse("traverse", "cannot be false for format \"document\"",
                            "For only the changed rows, use format 'records' or 'event'.");
    }
    if (processor == catalog::Processor::grouping) {
        notice_redundant(spec, "processor \"grouping\"",
                         "A document holds one root's whole tree already. The processor only puts each in a "
                         "delivery of its own.");
    } else if (processor == catalog::Processor::batching) {
        notice_redundant(spec, "processor \"batching\"", "All of its documents are of one entity already.");
    } else if (spec.options.has("traverse")) {
        notice_redundant(spec, "option \"traverse\"", "A document always holds the whole tree.");
    }
}

// A call of record_merge or record_unmerge changes no row, and is then its unit's only event.
std::span<const Event* const> row_changes(const Unit& unit) {
    const bool call = !unit.events.empty() && is_merge_call(*unit.events.front());
    return std::span(unit.events).subspan(call ? 1 : 0);
}

class DocumentFormat final : public Format {
  public:
    explicit DocumentFormat(const Spec& spec)
        : publisher_(spec.publisher),
          envelope_(catalog::wants_envelope(spec.options)),
          user_(spec),
          changes_(spec, envelope_),
          largest_message_(spec.carrier.largest_message),
          wrapping_(cloudevents_overhead(spec)),
          targets_(spec.publisher),
          trees_(spec.publisher.nodes) {
        payload_.tombstones = spec.options.boolean("tombstones", !envelope_);
        payload_.state_targets = targets_.all_of(*spec.shape_of(publisher_.root_id));
        if (!envelope_ && !payload_.tombstones) {
            spec.options.refuse("tombstones", R"(cannot be false while "envelope" is)",
                                "With no envelope, only a tombstone can say that a root is gone.");
        }
    }

    Needs needs() const override { return {.roots = true, .trees = true}; }
    const Payload& payload() const override { return payload_; }
    // The document is read from the tables, so a value in `changes` is no reason to hold it back.
    ColumnUses column_uses(const Shape& shape) override {
        if (publisher_.root_is_view) {
            return ColumnUses(shape.columns.size(), ColumnUse::none);
        }
        return user_.of_chosen(shape, changes_.wanted() ? ColumnUse::optional : ColumnUse::none);
    }

    void write(const Input& input, Messages& out) override {
        if (input.units.empty()) {
            return;
        }
        const Forest& forest = *input.forest;
        const Shape& root = *forest.nodes[0].shape;
        const Shared shared{version_id_prefix(input),
                            concat(R"(,"entity":)", json_string(root.entity), R"(,"key":)"),
                            out.store(root.entity), targets_.of(root, out)};
        weights_ = {};
        for (uint32_t unit = 0; unit < input.units.size(); ++unit) {
            if (unit >= forest.silent.size() || !forest.silent[unit]) {
                write_document(input, unit, shared, out);
            }
            // One lookup row's events are repeated under each of its roots. The worker splits the delivery.
            if (weights_.change_bytes > pg::settings.max_document_bytes() && input.units.size() > 1) {
                throw Error(sqlstate::program_limit_exceeded,
                            "the changes of these documents are larger than mdm_events.max_document_size");
            }
        }
        if (changes_.wanted() && pg::in_worker()) {
            add_change_weights(publisher_.id, weights_);
        }
    }

    typed::MessageType type_of(const Input& input, const Message& /*message*/) override {
        return document_type(shapes_of(*input.forest));
    }

    std::vector<Described> describe(const ShapeOf& shape_of) override {
        return {{payload_.state_targets, document_type(shapes_of(publisher_.nodes, shape_of))}};
    }

  private:
    // The same in each message of a delivery.
    struct Shared {
        std::string id_prefix;
        std::string entity_field;
        Slice entity;
        uint32_t target;
    };

    typed::MessageType document_type(const NodeShapes& shapes) const {
        using typed::Kind, typed::Presence;
        const Shape& root = *shapes.front();
        const typed::Part key = typed::named_part(typed::key_type("", root), root.entity, "Key");
        const typed::Type document = trees_.type_of(shapes, 0, "document");
        if (!envelope_) {
            return {key, typed::named_part(document, root.entity, "Row")};
        }
        std::vector<typed::Type> members{{"id", Kind::text, Presence::always},
                                         {"version", Kind::int64, Presence::always},
                                         {"entity", Kind::text, Presence::always},
                                         typed::key_type("key", root, Presence::always),
                                         document,
                                         typed::key_type("merged_into", root)};
        std::ranges::move(changes_.types(), std::back_inserter(members));
        return {key, typed::named_part(typed::record_of("", std::move(members)), root.entity, "Document")};
    }

    // With no envelope, the value is a slice of it, and what it would have said is in the headers.
    void write_document(const Input& input, uint32_t unit, const Shared& shared, Messages& out) {
        const NodeRows& roots = input.forest->nodes[0];
        const bool gone = roots.first[unit] == roots.first[unit + 1];
        const auto version = static_cast<int64_t>(input.first_version + unit);
        Buffer& bytes = out.bytes;
        Message message;
        message.unit = unit;
        message.target = shared.target;

        const size_t start = out.store(R"({"id":")").offset;
        const size_t id = out.store(shared.id_prefix).offset;
        bytes.append_integer(version);
        message.id = out.since(id);
        const Slice version_text = out.since(id + shared.id_prefix.size());
        bytes.append(R"(","version":)");
        bytes.append_integer(version);
        bytes.append(shared.entity_field);
        const size_t key = bytes.size();
        append_key_object(bytes, *roots.shape, input.units[unit].key);
        message.key = out.since(key);
        bytes.append(R"(,"document":)");
        std::optional<Slice> winner;
        if (gone) {
            bytes.append("null");
            winner = write_winner(*input.forest, unit, out);
        } else {
            const size_t document = bytes.size();
            trees_.write(*input.forest, 0, roots.first[unit], bytes);
            message.value = out.since(document);
        }
        if (envelope_) {
            close_envelope(input.units[unit], bytes.size() - start, message.key->size + shared.entity.size,
                           bytes);
            message.value = out.since(start);
        }

        const auto add = [&] {
            out.list.push_back(message);
            out.add_header("id", message.id);
            out.add_header("entity", shared.entity);
            out.add_header("version", version_text);
        };
        add();
        if (!envelope_ && winner) {
            out.add_header("merged_into", *winner);
        } else if (envelope_ && gone && payload_.tombstones) {
            // An id of its own, so that a consumer that drops repeats keeps it.
            message.id = out.store(concat(out.text(message.id), "-tombstone"));
            message.value.reset();
            add();
        }
    }

    // Appends the field `merged_into` if the root has lost a merge, and returns its value.
    static std::optional<Slice> write_winner(const Forest& forest, uint32_t unit, Messages& out) {
        if (unit >= forest.merged_into.size() || forest.merged_into[unit].empty()) {
            return std::nullopt;
        }
        out.bytes.append(R"(,"merged_into":)");
        const size_t start = out.bytes.size();
        append_key_object(out.bytes, *forest.nodes[0].shape, forest.merged_into[unit]);
        return out.since(start);
    }

    void close_envelope(const Unit& unit, size_t document_size, size_t names, Buffer& out) {
        const size_t start = out.size();
        weights_.changes += changes_.write(row_changes(unit), room_for_changes(document_size, names), out);
        weights_.change_bytes += out.size() - start;
        weights_.document_bytes += document_size;
        ++weights_.documents;
        out.append('}');
    }

    // `names` is the size of the key and the entity's name, which go outside the value too.
    size_t room_for_changes(size_t document_size, size_t names) const {
        constexpr size_t headers_and_framing = 192;
        const size_t outside = headers_and_framing + names + (wrapping_ > 0 ? wrapping_ + 2 * names : 0);
        const size_t limit = std::min(largest_message_ - std::min(largest_message_, outside),
                                      pg::settings.max_document_bytes());
        return limit - std::min(limit, document_size + 1);
    }

    const catalog::Publisher& publisher_;
    bool envelope_;
    ColumnUser user_;
    ChangeList changes_;
    ChangeWeights weights_;  // of the delivery being written
    size_t largest_message_;
    size_t wrapping_;
    Payload payload_;
    Targets targets_;
    TreeWriter trees_;
};

}  // namespace

std::unique_ptr<Format> make_document(const Spec& spec) {
    check_document(spec);
    return with_cloudevents(spec, std::make_unique<DocumentFormat>(spec));
}

}  // namespace mdm::format
