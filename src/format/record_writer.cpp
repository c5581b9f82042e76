#include "format/record_writer.h"

#include "catalog/master_data.h"
#include "core/json.h"
#include "core/meta_value.h"
#include "core/type_id.h"
#include "format/columns.h"
#include "format/common.h"

namespace mdm::format {

namespace {

// For a standard column that the table lacks.
uint32_t proposal_column_type(std::string_view name) {
    if (name == "confidence") {
        return type_id::numeric;
    }
    return name == "is_rejected" || name == "eng_active" ? type_id::boolean : type_id::text;
}

constexpr std::array purge_meta{Meta::id, Meta::event_type, Meta::entity, Meta::layer, Meta::master_view};

std::vector<Meta> default_meta(Layer layer) {
    std::vector<Meta> chosen;
    for (size_t i = 0; i < meta_names.size(); ++i) {
        const auto meta = static_cast<Meta>(i);
        const bool of_proposals = std::ranges::count(purge_meta, meta) > 0 || meta == Meta::operation_type ||
                                  (meta >= Meta::creation_date && meta <= Meta::last_update_tid);
        if (layer != Layer::match_proposal || of_proposals) {
            chosen.push_back(meta);
        }
    }
    return chosen;
}

template <typename Append>
void write_meta(Meta meta, Buffer& out, const Append& append) {
    out.append("\"meta_");
    out.append(name_of(meta));
    out.append("\":");
    out.append(append() ? "," : "null,");
}

std::string null_member(std::string_view prefix, std::string_view name) {
    return json_label(concat(prefix, name)) + "null,";
}

}  // namespace

RecordWriter::RecordWriter(const Spec& spec, const std::vector<catalog::Node>& nodes, size_t index)
    : node_(nodes[index]),
      present_(spec.shape_of(node_.entity_id)),
      joining_(node_.own_columns),
      meta_(spec.publisher.meta_columns.value_or(default_meta(present_->layer))) {
    for (const int child : node_.children) {
        std::ranges::copy(nodes[child].parent_columns, std::back_inserter(joining_));
    }
    if (present_->layer == Layer::match_proposal) {
        use_proposal_columns(spec.config.entity(node_.entity_id));
    }
    const ColumnChoice columns = choose(*present_);
    for (const uint16_t column : columns.old) {
        no_old_ += null_member("old_", name_of_column(*present_, column));
    }
    for (const uint16_t column : columns.current) {
        no_current_ += null_member("record_", name_of_column(*present_, column));
    }
    for (const TableLayout::Field& field : lacking_) {
        no_lacking_ += null_member("", field.name);
    }
}

void RecordWriter::use_proposal_columns(const catalog::Entity& entity) {
    catalog::ColumnList standard;
    for (const std::string_view name : catalog::proposal_column_names) {
        const std::string own_name = catalog::proposal_column(entity, name);
        if (const std::optional<uint16_t> index = present_->find(own_name)) {
            standard.push_back({own_name, present_->relid, present_->columns[*index].attnum});
            renames_.emplace_back(own_name, name);
        } else if (!node_.columns) {
            lacking_.push_back({concat("record_", name), proposal_column_type(name)});
            if (!node_.old_columns) {
                lacking_.push_back({concat("old_", name), proposal_column_type(name)});
            }
        }
    }
    key_in_meta_only_ = true;
    if (std::ranges::count(meta_, Meta::id) == 0) {
        meta_.insert(meta_.begin(), Meta::id);
    }
    node_.columns = node_.columns.value_or(standard);
}

// A plan joins rows by their key and referring columns, old ones included, so those are always published.
ColumnChoice RecordWriter::choose(const Shape& shape) const {
    ColumnChoice choice = node_columns(node_, shape);
    for (ColumnIndexes* columns : {&choice.current, &choice.old}) {
        add_columns(*columns, key_in_meta_only_ ? ColumnIndexes() : shape.key);
        add_columns(*columns, find_columns(shape, joining_));
    }
    return choice;
}

// An event from before a column was renamed is published under the present name, which is the table's.
std::string RecordWriter::name_of_column(const Shape& shape, uint16_t column) const {
    const Column& own = shape.columns[column];
    const std::optional<uint16_t> present = present_->find(ColumnRef{own.name, shape.relid, own.attnum});
    const std::string& name = present ? present_->columns[*present].name : own.name;
    const auto renamed = std::ranges::find(renames_, name, &decltype(renames_)::value_type::first);
    return renamed == renames_.end() ? name : renamed->second;
}

const RecordWriter::Plan& RecordWriter::plan_of(const Shape& shape) {
    return plans_.get(shape, [&] {
        Plan plan;
        plan.columns = choose(shape);
        for (const uint16_t column : plan.columns.old) {
            plan.old_row.add("old_" + name_of_column(shape, column), column);
        }
        for (const uint16_t column : plan.columns.current) {
            plan.current_row.add("record_" + name_of_column(shape, column), column);
        }
        return plan;
    });
}

std::vector<TableLayout::Field> RecordWriter::fields() const {
    std::vector<TableLayout::Field> fields;
    fields.reserve(meta_.size());
    for (const Meta meta : meta_) {
        fields.push_back({concat("meta_", name_of(meta)), meta_type(*present_, meta)});
    }
    fields.push_back({"has_event", type_id::boolean});
    const auto add = [&](std::string_view prefix, const ColumnIndexes& columns) {
        for (const uint16_t index : columns) {
            const Column& column = present_->columns[index];
            fields.push_back({concat(prefix, name_of_column(*present_, index)), column.type, column.typmod});
        }
    };
    const ColumnChoice columns = choose(*present_);
    add("old_", columns.old);
    add("record_", columns.current);
    fields.insert(fields.end(), lacking_.begin(), lacking_.end());
    return fields;
}

void RecordWriter::write(const Event& event, Buffer& out) {
    const Plan& plan = plan_of(*event.shape);
    out.append('{');
    for (const Meta meta : meta_) {
        if (event.type != EventType::purge || std::ranges::count(purge_meta, meta) > 0) {
            write_meta(meta, out, [&] { return append_meta(out, event, meta); });
        }
    }
    out.append(R"("has_event":true,)");
    if (event.has(event_flag::has_old)) {
        plan.old_row.write_members(event.old_row, out);
    } else {
        out.append(no_old_);
    }
    if (event.has(event_flag::has_new)) {
        plan.current_row.write_members(event.new_row, out);
    } else {
        out.append(no_current_);
    }
    out.append(no_lacking_);
    if (const ColumnIndexes unavailable = unavailable_columns(event, plan.columns); !unavailable.empty()) {
        out.append(R"("unavailable":[)");
        for (const uint16_t column : unavailable) {
            append_json_string(out, name_of_column(*event.shape, column));
            out.append(',');
        }
        close_json(out, ']');
    }
    close_json(out, '}');
}

void RecordWriter::write(const Shape& shape, Row row, Buffer& out) {
    out.append('{');
    for (const Meta meta : meta_) {
        write_meta(meta, out, [&] { return append_row_meta(out, shape, row, meta); });
    }
    out.append(R"("has_event":false,)");
    out.append(no_old_);
    plan_of(shape).current_row.write_members(row, out);
    out.append(no_lacking_);
    close_json(out, '}');
}

}  // namespace mdm::format
