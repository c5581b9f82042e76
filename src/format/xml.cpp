// Format `xml`: the event message as XML. Users' names go into attributes, since few are legal as tags.
#include "core/json.h"
#include "core/meta_value.h"
#include "core/type_id.h"
#include "format/columns.h"
#include "format/common.h"
#include "format/xml_text.h"

namespace mdm::format {

namespace {

// JSON escapes the control characters by itself, but not these two.
void append_json_in_xml(Buffer& out, std::string json) {
    replace_all(json, "\uFFFE", "\\ufffe");
    replace_all(json, "\uFFFF", "\\uffff");
    append_xml_escaped(out, json);
}

class XmlWriter {
  public:
    XmlWriter(Buffer& out, int indent) : out_(out), indent_(indent) {}

    void open(std::string_view tag) {
        start(tag);
        out_.append('>');
        ++depth_;
    }

    void close(std::string_view tag) {
        --depth_;
        new_line();
        end(tag);
    }

    void element(std::string_view tag, std::string_view json) {
        start(tag);
        finish(tag, json, false);
    }

    void column(const Column& column, std::optional<std::string_view> json) {
        start("column");
        out_.append(" name=\"");
        if (first_outside_xml(column.name)) {
            append_json_in_xml(out_, json_string(column.name));
            out_.append(R"(" name_encoding="json)");
        } else {
            append_xml_escaped(out_, column.name);
        }
        out_.append('"');
        if (json) {
            finish("column", *json, column.type == type_id::json || column.type == type_id::jsonb);
        } else {
            out_.append(R"( unavailable="true"/>)");
        }
    }

    void row(std::string_view tag, const Shape& shape, Row values, const ColumnIndexes& columns) {
        open(tag);
        for (const uint16_t index : columns) {
            const bool available = values[index].state != Value::State::unavailable;
            column(shape.columns[index], available ? std::optional(values[index].json()) : std::nullopt);
        }
        close(tag);
    }

  private:
    void new_line() {
        if (indent_ > 0) {
            out_.append('\n');
            out_.append(std::string(static_cast<size_t>(depth_) * indent_, ' '));
        }
    }

    void start(std::string_view tag) {
        if (depth_ > 0) {
            new_line();
        }
        out_.append('<');
        out_.append(tag);
    }

    void end(std::string_view tag) {
        out_.append("</");
        out_.append(tag);
        out_.append('>');
    }

    // Structures, and text that XML cannot hold, stay JSON.
    void finish(std::string_view tag, std::string_view json, bool is_json) {
        if (json == "null") {
            out_.append(R"( null="true"/>)");
            return;
        }
        const std::string text = json_text(json);
        if (is_json || json.starts_with('{') || json.starts_with('[') || first_outside_xml(text)) {
            out_.append(R"( encoding="json">)");
            append_json_in_xml(out_, std::string(json));
        } else {
            out_.append('>');
            append_xml_escaped(out_, text);
        }
        end(tag);
    }

    Buffer& out_;
    int indent_;
    int depth_ = 0;
};

int read_indent(const Options& options) {
    const std::string text = options.text("indent").value_or("false");
    if (text == "true" || text == "false") {
        return text == "true" ? 2 : 0;
    }
    return static_cast<int>(options.integer("indent", 0, 0, 16));
}

class XmlFormat final : public Format {
  public:
    explicit XmlFormat(const Spec& spec)
        : user_(spec),
          needs_(needs_of_events(spec)),
          indent_(read_indent(spec.options)),
          old_values_(spec.options.boolean("old_values", true)),
          targets_(spec.publisher),
          style_(event_style(spec)) {
        payload_.syntax = Payload::Syntax::xml;
        payload_.content_type = "application/xml";
    }

    Needs needs() const override { return needs_; }
    const Payload& payload() const override { return payload_; }
    ColumnUses column_uses(const Shape& shape) override { return user_.of_chosen(shape); }

    void write(const Input& input, Messages& out) override {
        for_each_event(input, [&](const Event& event, uint32_t unit) {
            const size_t start = out.bytes.size();
            write_event(event, out.bytes);
            add_event_message(event, unit, targets_.of(event, out), out.since(start), out);
        });
    }

  private:
    struct Plan {
        ColumnChoice columns;
        std::vector<Meta> meta;
    };

    void write_event(const Event& event, Buffer& out) {
        const Shape& shape = *event.shape;
        const Plan& plan = plans_.get(shape, [&] {
            return Plan{style_.columns(shape), shown_meta(style_, shape)};
        });
        XmlWriter xml(out, indent_);
        xml.open("event");
        write_meta(xml, "id", event, Meta::event_id);
        write_meta(xml, "event_type", event, Meta::event_type);
        write_meta(xml, "entity", event, Meta::entity);
        if (!shape.key.empty() && !event.current_row().empty()) {
            xml.row("key", shape, event.current_row(), shape.key);
        }
        if (event.key_changed()) {
            xml.row("old_key", shape, event.old_row, shape.key);
        }
        if (old_values_ && event.has(event_flag::has_old)) {
            xml.row("old", shape, event.old_row, plan.columns.old);
        }
        if (event.has(event_flag::has_new)) {
            xml.row("new", shape, event.new_row, plan.columns.current);
        }
        xml.open("meta");
        for (const Meta meta : plan.meta) {
            if (shows_meta(style_, event, meta)) {
                write_meta(xml, name_of(meta), event, meta);
            }
        }
        if (event.has(event_flag::preexisting)) {
            xml.element("backfill", "true");
        }
        if (event.has(event_flag::redelivered)) {
            xml.element("redelivered", "true");
        }
        xml.close("meta");
        xml.close("event");
    }

    void write_meta(XmlWriter& xml, std::string_view tag, const Event& event, Meta meta) {
        scratch_.clear();
        if (append_meta(scratch_, event, meta)) {
            xml.element(tag, scratch_.view());
        }
    }

    ColumnUser user_;
    Needs needs_;
    int indent_;
    bool old_values_;
    Payload payload_;
    Targets targets_;
    EventStyle style_;
    PerShape<Plan> plans_;
    Buffer scratch_;
};

}  // namespace

std::unique_ptr<Format> make_xml(const Spec& spec) {
    return std::make_unique<XmlFormat>(spec);
}

}  // namespace mdm::format
