#include "core/event_json.h"

#include "core/json.h"
#include "core/meta_value.h"
#include "core/per_shape.h"

namespace mdm {

std::string json_label(std::string_view name) {
    return json_string(name) + ':';
}

ObjectWriter::ObjectWriter(const Shape& shape, const ColumnIndexes& columns) {
    for (const uint16_t column : columns) {
        add(shape.columns[column].name, column);
    }
}

void ObjectWriter::add(std::string_view name, uint16_t column) {
    members_.push_back({json_label(name), column});
    fixed_size_ += members_.back().label.size() + std::string_view("null,").size();
}

void ObjectWriter::write(Row row, Buffer& out) const {
    out.append('{');
    write_members(row, out);
    close_json(out, '}');
}

void ObjectWriter::write_members(Row row, Buffer& out) const {
    size_t size = fixed_size_;
    for (const Member& member : members_) {
        size += row[member.column].size;
    }
    char* const start = out.room(size);
    char* end = start;
    for (const Member& member : members_) {
        const Value& value = row[member.column];
        if (value.state != Value::State::unavailable) [[likely]] {
            const std::string_view json = value.json();
            end = std::copy_n(member.label.data(), member.label.size(), end);
            end = std::copy_n(json.data(), json.size(), end);
            *end++ = ',';
        }
    }
    out.advance(end - start);
}

void append_event_name(Buffer& out, const Event& event) {
    out.append(R"({"id":")");
    append_event_id(out, event);
    out.append(concat(R"(","event_type":")", name_of(event.type), R"(","entity":)",
                      json_string(event.shape->entity), '}'));
}

void append_key_object(Buffer& out, const Shape& shape, std::string_view packed) {
    if (shape.key.empty()) {
        out.append("null");
        return;
    }
    ByteReader in(packed);
    out.append('{');
    for (size_t i = 0; i < shape.key.size() && !in.done(); ++i) {
        Value value;
        unpack_row(in, {&value, 1});
        append_json_string(out, shape.columns[shape.key[i]].name);
        out.append(':');
        out.append(value.json());
        out.append(',');
    }
    close_json(out, '}');
}

namespace {

bool is_activity(Meta meta) {
    return meta >= Meta::activation_date && meta <= Meta::deactivation_tid;
}

bool repeats_a_field(Meta meta) {
    return meta <= Meta::entity || meta == Meta::created_by ||
           (meta >= Meta::creation_date && !is_activity(meta));
}

bool lacks_a_value(Row row) {
    return std::ranges::any_of(row, [](const Value& v) { return v.state == Value::State::unavailable; });
}

// What the `meta` object depends on, besides the shape, unless it shows something of the row.
struct MetaInputs {
    Transaction transaction;
    Context context;
    uint32_t kind = 0;
};

struct Plan {
    Plan(const EventStyle& style, const Shape& shape)
        : columns(style.columns ? style.columns(shape)
                                : ColumnChoice{all_columns(shape), all_columns(shape)}),
          key(shape, shape.key),
          old_row(shape, columns.old),
          new_row(shape, columns.current),
          meta(shown_meta(style, shape)) {
        for (size_t type = 0; type < heads.size(); ++type) {
            heads.at(type) = concat(R"(","event_type":")", event_type_names.at(type), R"(","entity":)",
                                    json_string(shape.entity), R"(,"key":)");
        }
        meta_per_row = std::ranges::any_of(meta, [&](Meta shown) {
            return shown == Meta::id || shown == Meta::event_id || meta_column(shape, shown).has_value();
        });
    }

    ColumnChoice columns;
    ObjectWriter key;
    ObjectWriter old_row;
    ObjectWriter new_row;
    std::array<std::string, event_type_names.size()> heads;  // from the end of the id to the key
    std::vector<Meta> meta;
    bool meta_per_row = false;
    MetaInputs last_inputs;
    std::string last_meta;  // empty until one is written
};

void write_row(const ObjectWriter& writer, bool present, Row row, Buffer& out) {
    if (present) {
        writer.write(row, out);
    } else {
        out.append("null");
    }
}

void write_unavailable(const Plan& plan, const Event& event, Buffer& out) {
    const ColumnIndexes columns = unavailable_columns(event, plan.columns);
    if (columns.empty()) {
        return;
    }
    out.append(R"(,"unavailable":[)");
    for (const uint16_t column : columns) {
        append_json_string(out, event.shape->columns[column].name);
        out.append(',');
    }
    close_json(out, ']');
}

bool write_key_of(const Plan& plan, const Event& event, Buffer& out) {
    if (event.shape->key.empty() || event.current_row().empty()) {
        return false;
    }
    plan.key.write(event.current_row(), out);
    return true;
}

}  // namespace

std::vector<Meta> shown_meta(const EventStyle& style, const Shape& shape) {
    if (style.meta) {
        return *style.meta;
    }
    std::vector<Meta> shown;
    for (size_t i = 0; i < meta_names.size(); ++i) {
        const auto meta = static_cast<Meta>(i);
        if (!repeats_a_field(meta) || shape.find(meta)) {
            shown.push_back(meta);
        }
    }
    return shown;
}

bool shows_meta(const EventStyle& style, const Event& event, Meta meta) {
    // Only on an UPDATE does a derived activation say more than the event's type.
    return style.meta || !is_activity(meta) || event.type == EventType::update || event.shape->find(meta);
}

ColumnIndexes unavailable_columns(const Event& event, const ColumnChoice& columns) {
    ColumnIndexes lacking;
    const auto gather = [&](Row row, const ColumnIndexes& chosen) {
        for (const uint16_t column : chosen) {
            if (row[column].state == Value::State::unavailable) {
                lacking.push_back(column);
            }
        }
    };
    if (event.has(event_flag::has_old)) {
        gather(event.old_row, columns.old);
    }
    if (event.has(event_flag::has_new)) {
        gather(event.new_row, columns.current);
    }
    std::ranges::sort(lacking);
    lacking.erase(std::unique(lacking.begin(), lacking.end()), lacking.end());
    return lacking;
}

struct EventWriter::State {
    EventStyle style;
    PerShape<Plan> plans;

    Plan& plan_of(const Event& event) {
        return plans.get(*event.shape, [&] { return Plan(style, *event.shape); });
    }

    // Events of one kind in one transaction have the same `meta`.
    uint32_t kind_of(const Event& event) const {
        if (style.meta) {
            return static_cast<uint32_t>(event.type) << 16 | event.flags;
        }
        const uint16_t activity = event_flag::activated | event_flag::deactivated;
        return event.flags & (event_flag::preexisting | event_flag::redelivered |
                              (event.type == EventType::update ? activity : 0));
    }

    void write_meta(Plan& plan, const Event& event, Buffer& out) const {
        const uint32_t kind = kind_of(event);
        const MetaInputs& last = plan.last_inputs;
        if (!plan.last_meta.empty() && last.kind == kind && last.transaction == *event.transaction &&
            last.context == *event.context) {
            out.append(plan.last_meta);
            return;
        }
        const size_t start = out.size();
        write_meta_anew(plan, event, out);
        if (!plan.meta_per_row) {
            plan.last_meta.clear();
            plan.last_inputs = {*event.transaction, *event.context, kind};
            plan.last_meta = out.view(start);
        }
    }

    void write_meta_anew(const Plan& plan, const Event& event, Buffer& out) const {
        out.append(R"(,"meta":{)");
        for (const Meta meta : plan.meta) {
            const size_t start = out.size();
            out.append('"');
            out.append(name_of(meta));
            out.append("\":");
            if (shows_meta(style, event, meta) && append_meta(out, event, meta)) {
                out.append(',');
            } else {
                out.truncate(start);
            }
        }
        out.append(event.has(event_flag::preexisting) ? R"("backfill":true,)" : "");
        out.append(event.has(event_flag::redelivered) ? R"("redelivered":true,)" : "");
        close_json(out, '}');
    }
};

EventWriter::EventWriter(EventStyle style) : state_(std::make_unique<State>()) {
    state_->style = std::move(style);
}
EventWriter::EventWriter(EventWriter&&) noexcept = default;
EventWriter& EventWriter::operator=(EventWriter&&) noexcept = default;
EventWriter::~EventWriter() = default;

bool EventWriter::write_key(const Event& event, Buffer& out) {
    return write_key_of(state_->plan_of(event), event, out);
}

EventWriter::Parts EventWriter::write_parts(const Event& event, Buffer& out) {
    Plan& plan = state_->plan_of(event);
    Parts parts;
    out.append(R"({"id":")");
    parts.id = out.size();
    append_event_id(out, event);
    parts.id_size = out.size() - parts.id;
    out.append(plan.heads.at(static_cast<size_t>(event.type)));
    parts.key = out.size();
    if (write_key_of(plan, event, out)) {
        parts.key_size = out.size() - parts.key;
    } else {
        out.append("null");
    }
    if (event.key_changed()) {
        out.append(R"(,"old_key":)");
        plan.key.write(event.old_row, out);
    }
    out.append(R"(,"old":)");
    write_row(plan.old_row, event.has(event_flag::has_old), event.old_row, out);
    out.append(R"(,"new":)");
    write_row(plan.new_row, event.has(event_flag::has_new), event.new_row, out);
    if (lacks_a_value(event.old_row) || lacks_a_value(event.new_row)) [[unlikely]] {
        write_unavailable(plan, event, out);
    }
    state_->write_meta(plan, event, out);
    out.append('}');
    return parts;
}

}  // namespace mdm
