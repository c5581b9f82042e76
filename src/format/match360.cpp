// Format `match360`: a message for each change to a record or to its place among the masters.
// Capture has put what the change did into the event's annotation.
#include "catalog/master_data.h"
#include "core/digest.h"
#include "core/json.h"
#include "core/membership/state.h"
#include "core/membership/steps.h"
#include "core/meta_value.h"
#include "format/common.h"
#include "format/master_data_checks.h"
#include "pg/sql.h"
#include "pg/state_table.h"

namespace mdm::format {

namespace {

using Action = MembershipNotice::Action;

void check_match360(const Spec& spec) {
    const catalog::Publisher& publisher = spec.publisher;
    const catalog::References memberships =
        catalog::master_data_of(spec.config).members_of(publisher.root_id);
    if (memberships.empty()) {
        catalog::refuse(spec.publisher, "needs a master as its root for format \"match360\"",
                        "Call mdm_events.define_membership, and pass its master as root.");
    }
    if (publisher.nodes.size() > 1 || publisher.columns || publisher.old_columns || publisher.meta_columns ||
        !publisher.include_when.text.empty() || publisher.processor == catalog::Processor::grouping) {
        catalog::refuse(
            spec.publisher, "has a setting that format \"match360\" cannot use",
            "Its fields are fixed. Leave out children, lookups, column lists, include_when and grouping.");
    }
    check_master_data(spec);
    for (const catalog::Reference* membership : memberships) {
        const ShapePtr record = spec.shape_of(membership->source_id);
        for (const Meta meta : {Meta::source_id, Meta::source_system}) {
            if (const auto column = record->find(meta); column && membership->through_id != 0) {
                refuse_mask(spec, record->entity_id, record->columns[*column].name);
            }
        }
    }
}

// A version 8 UUID, the same for every message of a transaction.
std::string derived_uuid(const Transaction& transaction) {
    Digest bytes = sha256(concat(transaction.stream_id, ':', transaction.lsn));
    bytes[6] = static_cast<char>((bytes[6] & 0x0F) | 0x80);
    bytes[8] = static_cast<char>((bytes[8] & 0x3F) | 0x80);
    std::string text = to_hex({bytes.data(), 16});
    for (const size_t at : {20, 16, 12, 8}) {
        text.insert(at, "-");
    }
    return text;
}

// The type of a merge decides. For an unmerge, which has none, and for any other move, the setting does.
bool is_manual_linkage(const MembershipNotice& notice, Linkage setting) {
    return notice.action == Action::relink &&
           (notice.call == MergeCall::manual_merge ||
            (notice.call != MergeCall::automatic_merge && setting != Linkage::automatic));
}

bool is_unlink(const MembershipNotice& notice) {
    if (notice.call == MergeCall::manual_merge) {
        return std::ranges::none_of(notice.masters, [](const MembershipNotice::Master& master) {
            return master.current.size() > master.before.size();
        });
    }
    return notice.call == MergeCall::unmerge || (notice.left && !notice.joined_any);
}

std::string_view action_name(const MembershipNotice& notice, bool manual) {
    if (manual) {
        return is_unlink(notice) ? "unlink" : "link";
    }
    return notice.action == Action::create ? "create" : notice.action == Action::remove ? "delete" : "update";
}

void append_digits(Buffer& out, uint64_t number, int width) {
    char* text = out.room(width);
    for (int i = width - 1; i >= 0; --i, number /= 10) {
        text[i] = static_cast<char>('0' + number % 10);
    }
    out.advance(width);
}

// In epoch seconds. An earlier stream, whose events can still be waiting, has 0.
uint64_t start_of_stream(uint64_t stream_id) {
    const pg::Result found =
        pg::query("SELECT extract(epoch FROM began_at)::bigint FROM mdm_events.stream WHERE id = $1",
                  {static_cast<int64_t>(stream_id)});
    return found.rows.empty() ? 0 : found.rows[0].integer(0);
}

void append_list(Buffer& out, std::string_view members) {
    out.append('[');
    out.append(members);
    close_json(out, ']');
}

class Match360Format final : public Format {
  public:
    explicit Match360Format(const Spec& spec)
        : config_(spec.config),
          master_(spec.shape_of(spec.publisher.root_id)),
          subscription_(spec.options.keyword("subscription", {"entity_change", "record_change"})
                            .value_or("entity_change")),
          by_entity_(spec.options.keyword("partition_by", {"record", "entity"}) == "entity"),
          target_(spec.publisher.target),
          entity_type_(json_string(master_->entity)) {
        payload_.unbatchable = true;
        if (target_.per_event()) {
            catalog::refuse(spec.publisher, "cannot route by a property of one event in format \"match360\"",
                            "A message can stand for several events. Give it one target.");
        }
    }

    Needs needs() const override { return {}; }
    const Payload& payload() const override { return payload_; }

    void write(const Input& input, Messages& out) override {
        shared_ = {.target = target_index(
                       out, target_.fill({master_->entity, master_->layer, master_->master_view})),
                   .serializer = out.store("JSON"),
                   .event_type = out.store(subscription_),
                   .made_at = out.store(concat(epoch_milliseconds(now())))};
        std::optional<pg::StateTable> stored;
        for (uint32_t unit = 0; unit < input.units.size(); ++unit) {
            for (const Event* event : input.units[unit].events) {
                if (event->has(event_flag::backfill)) {
                    write_existing(*event, unit, stored ? *stored : stored.emplace("member_state"), out);
                } else {
                    write_notices(*event, unit, out);
                }
            }
        }
    }

  private:
    // What the messages of a delivery have in common.
    struct Shared {
        uint32_t target = 0;
        Slice serializer;
        Slice event_type;
        Slice made_at;
        const Transaction* transaction = nullptr;  // that `uuid` is of
        Slice uuid;
    };

    void write_notices(const Event& event, uint32_t unit, Messages& out) {
        int count = 0;
        for (ByteReader in(event.annotation); !in.done();) {
            unpack_notice(in, notice_);
            if (notice_.master_id == master_->entity_id) {
                write_message(event, unit, count++, out);
            }
        }
    }

    // The membership is read now, which is no earlier than any change that has been delivered.
    void write_existing(const Event& event, uint32_t unit, pg::StateTable& stored, Messages& out) {
        const Shape& shape = *event.shape;
        MemberState state(stored);
        for (const catalog::Reference* membership :
             catalog::master_data_of(config_).members_of(master_->entity_id)) {
            if (membership->source_id != shape.entity_id) {
                continue;
            }
            const std::string number = record_number(packed_key(shape, event.new_row));
            std::set<std::string> keys;
            if (membership->through_id != 0) {
                const LinkedRecord record = state.record(master_->entity_id, shape.entity_id, number);
                keys.insert(record.masters.begin(), record.masters.end());
            } else if (const auto key = referred_key(shape, event.new_row, membership->via)) {
                keys.insert(*key);
            }
            notice_ = {.record_id = shape.entity_id, .record = number};
            std::vector<Buffer> lists(keys.size());
            for (const std::string& key : keys) {
                const MasterState& master = state.master(master_->entity_id, key);
                Buffer& list = lists[notice_.masters.size()];
                if (master.members.size() > max_listed_members) {
                    notice_.too_many = master.members.size();
                } else if (master.members.contains(number)) {
                    master.list(list);
                    notice_.masters.push_back({key, {}, list.view()});
                }
            }
            write_message(event, unit, 0, out);
        }
    }

    void write_message(const Event& event, uint32_t unit, int repeat, Messages& out) {
        const bool manual = is_manual_linkage(notice_, event.context->linkage);
        if (manual && subscription_ == "record_change") {
            return;
        }
        if (notice_.too_many > 0) {
            throw Error(sqlstate::program_limit_exceeded,
                        concat("a master of entity ", in_quotes(master_->entity), " has ", notice_.too_many,
                               " records, and format \"match360\" lists at most ", max_listed_members),
                        "Leave unmatched records without a master.");
        }
        Buffer& bytes = out.bytes;
        const std::string_view action = action_name(notice_, manual);
        Message message{.unit = unit, .target = shared_.target};

        const size_t key = out.store(R"({"action":")").offset;
        bytes.append(action);
        bytes.append(manual ? R"(","trigger_type":"manual_linkage","partition_key":)"
                            : R"(","trigger_type":"record_change","partition_key":)");
        message.partition_key = out.store(notice_.record);
        bytes.append('}');
        message.key = out.since(key);

        const size_t value = out.store(R"({"record_details":)").offset;
        if (manual) {
            bytes.append("null");
        } else {
            write_record(event, action, bytes);
        }
        bytes.append(R"(,"entity_details":{"entities":[)");
        write_masters(event, message, out);
        close_json(bytes, ']');
        bytes.append("}}");
        message.value = out.since(value);

        const size_t id = bytes.size();
        append_event_id(bytes, event);
        if (repeat > 0) {
            bytes.append(concat('-', repeat));
        }
        message.id = out.since(id);
        out.list.push_back(message);
        out.add_header("SERIALIZER", shared_.serializer);
        out.add_header("EVENT_TYPE", shared_.event_type);
        out.add_header("MESSAGE_TS0", shared_.made_at);
        out.add_header("X-Correlation-ID", correlation_id(event, out));
        out.add_header("id", message.id);
        out.add_header("sequence", sequence(event, repeat, out));
    }

    // Fields of fixed width, so that the text sorts as the changes do. The stream's start comes first,
    // because a restored dump begins again at a lower LSN. A backfill has the position at which it was asked
    // for: its lists may be newer than that, but then a later message brings the same or newer ones.
    Slice sequence(const Event& event, int repeat, Messages& out) {
        const uint64_t stream_id = event.transaction->stream_id;
        if (!stream_starts_.contains(stream_id)) {
            stream_starts_.emplace(stream_id, start_of_stream(stream_id));
        }
        const size_t start = out.bytes.size();
        append_digits(out.bytes, stream_starts_[stream_id], 10);
        out.bytes.append('-');
        append_digits(out.bytes, event.transaction->lsn, 20);
        out.bytes.append('-');
        append_digits(out.bytes, event.has(event_flag::backfill) ? 0 : event.ordinal, 12);
        out.bytes.append('-');
        append_digits(out.bytes, repeat, 3);
        return out.since(start);
    }

    void write_record(const Event& event, std::string_view action, Buffer& out) {
        const bool own = event.shape->entity_id == notice_.record_id;
        const auto write_meta = [&](Meta meta, std::string_view remembered) {
            scratch_.clear();
            const std::string_view json =
                own && append_meta(scratch_, event, meta) ? scratch_.view() : remembered;
            append_as_string(out, json.empty() ? "null" : json);
        };
        out.append(R"({"action":")");
        out.append(action);
        out.append(R"(","record_type":)");
        const auto entity = config_.entities.find(notice_.record_id);
        append_json_string(
            out, own || entity == config_.entities.end() ? event.shape->entity : entity->second.name);
        out.append(R"(,"record_id":)");
        write_meta(Meta::source_id, notice_.source_id);
        out.append(R"(,"record_source":)");
        write_meta(Meta::source_system, notice_.source_system);
        out.append(R"(,"record_number":)");
        out.append(notice_.record);
        out.append('}');
    }

    void write_masters(const Event& event, Message& message, Messages& out) {
        Buffer& bytes = out.bytes;
        bool has_destination = false;
        for (const MembershipNotice::Master& master : notice_.masters) {
            bytes.append(R"({"entity_id":)");
            const size_t id = bytes.size();
            append_json_string(bytes, concat(master_->entity, '-', key_text(master.key)));
            if (by_entity_ && !has_destination) {
                message.partition_key = out.since(id);
                has_destination = master.current.size() >= master.before.size();
            }
            bytes.append(R"(,"entity_type":)");
            bytes.append(entity_type_);
            bytes.append(R"(,"timestamp":)");
            bytes.append_integer(epoch_milliseconds(event.transaction->commit_time));
            bytes.append(master.before.empty()    ? R"(,"action":"create","before":)"
                         : master.current.empty() ? R"(,"action":"delete","before":)"
                                                  : R"(,"action":"update","before":)");
            append_list(bytes, master.before);
            bytes.append(R"(,"current":)");
            append_list(bytes, master.current);
            bytes.append("},");
        }
    }

    Slice correlation_id(const Event& event, Messages& out) {
        scratch_.clear();
        if (append_meta(scratch_, event, Meta::correlation_id)) {
            return out.store(json_text(scratch_.view()));
        }
        if (std::exchange(shared_.transaction, event.transaction) != event.transaction) {
            shared_.uuid = out.store(derived_uuid(*event.transaction));
        }
        return shared_.uuid;
    }

    const catalog::Config& config_;
    ShapePtr master_;
    std::string subscription_;
    bool by_entity_;
    TargetPattern target_;
    std::string entity_type_;  // JSON
    Payload payload_;
    Shared shared_;
    std::map<uint64_t, uint64_t> stream_starts_;  // by the stream's id
    MembershipNotice notice_;
    Buffer scratch_;
};

}  // namespace

std::unique_ptr<Format> make_match360(const Spec& spec) {
    check_match360(spec);
    return std::make_unique<Match360Format>(spec);
}

}  // namespace mdm::format
