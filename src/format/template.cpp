// Format `template`: the user's text for each event, with the values of its ${...} escaped.
#include "core/error.h"
#include "core/json.h"
#include "expr/condition.h"
#include "expr/template_set.h"
#include "format/columns.h"
#include "format/common.h"
#include "format/xml_text.h"
#include "pg/backend.h"

namespace mdm::format {

namespace {

using Syntax = Payload::Syntax;

Payload read_payload(const Spec& spec) {
    std::optional<std::string> escape = spec.options.keyword("escape", {"xml", "json", "none"});
    if (!escape && !spec.carrier.xml_only) {
        spec.options.refuse("escape", "is required",
                            R"(Say how values are written: "xml", "json" or "none".)");
    }
    Payload payload;
    if (escape.value_or("xml") == "xml") {
        payload.syntax = Syntax::xml;
        payload.content_type = "application/xml";
    } else if (escape == "none") {
        payload.syntax = Syntax::text;
        payload.content_type = "text/plain; charset=utf-8";
    }
    return payload;
}

// Whether a JSON string is open after `text`.
bool ends_in_string(std::string_view text, bool in_string) {
    for (size_t i = 0; i < text.size(); ++i) {
        if (text[i] == '\\' && in_string) {
            ++i;
        } else if (text[i] == '"') {
            in_string = !in_string;
        }
    }
    return in_string;
}

class TemplateFormat final : public Format {
  public:
    explicit TemplateFormat(const Spec& spec)
        : user_(spec),
          needs_(needs_of_events(spec)),
          templates_(spec.options, "template", spec.publisher.name),
          payload_(read_payload(spec)),
          targets_(spec.publisher) {
        // A worker leaves a template that no longer compiles to fail on the events that it is for.
        if (!pg::in_worker()) {
            std::vector<ShapePtr> entities;
            std::ranges::transform(spec.config.entities_of(spec.publisher), std::back_inserter(entities),
                                   spec.shape_of);
            templates_.check(entities);
        }
    }

    // Expressions read the exact text of a value, and cast their results.
    Needs needs() const override { return {.roots = needs_.roots, .casts = false}; }
    const Payload& payload() const override { return payload_; }
    ColumnUses column_uses(const Shape& shape) override { return user_.of(shape, columns_read(shape)); }

    void write(const Input& input, Messages& out) override {
        for_each_event(input, [&](const Event& event, uint32_t unit) {
            const size_t start = out.bytes.size();
            fill(templates_.of(*event.shape), event, out.bytes);
            add_event_message(event, unit, targets_.of(event, out), out.since(start), out);
        });
    }

  private:
    ColumnIndexes columns_read(const Shape& shape) {
        ColumnIndexes columns = all_columns(shape);
        // A template that no longer compiles reports that when it is filled. Until then it may need any
        // column.
        expr::attempt_expression([&] { columns = templates_.of(shape).columns(shape); });
        return columns;
    }

    void fill(expr::Template& text, const Event& event, Buffer& out) const {
        bool in_string = false;
        for (size_t i = 0; i < text.size(); ++i) {
            out.append(text.literal(i));
            if (payload_.syntax == Syntax::text) {
                out.append(text.text(i, event));
            } else if (payload_.syntax == Syntax::xml) {
                append_xml(text.text(i, event), i, out);
            } else if (in_string = ends_in_string(text.literal(i), in_string); in_string) {
                const std::string quoted = json_string(text.text(i, event));
                out.append(std::string_view(quoted).substr(1, quoted.size() - 2));
            } else {
                out.append(text.value(i, event).json());
            }
        }
        out.append(text.literal(text.size()));
    }

    static void append_xml(std::string_view value, size_t index, Buffer& out) {
        if (const std::optional<char32_t> outside = first_outside_xml(value)) {
            const std::array<char, 2> code{static_cast<char>(*outside >> 8), static_cast<char>(*outside)};
            throw Error(sqlstate::character_not_in_repertoire,
                        concat("the value of ${...} number ", index + 1, " has the character U+",
                               to_upper(to_hex({code.data(), code.size()})), ", which XML cannot hold"),
                        "Remove it in the template with regexp_replace, and redrive.");
        }
        append_xml_escaped(out, value);
    }

    ColumnUser user_;
    Needs needs_;
    expr::TemplateSet templates_;
    Payload payload_;
    Targets targets_;
};

}  // namespace

std::unique_ptr<Format> make_template(const Spec& spec) {
    return std::make_unique<TemplateFormat>(spec);
}

}  // namespace mdm::format
