// The list of formats, and the checks that hold for all of them.
#include "format/casts.h"
#include "format/common.h"
#include "format/encoding.h"
#include "pg/partial_row.h"

namespace mdm::format {

using Maker = std::unique_ptr<Format>(const Spec& spec);

// Each is defined in the file of its name.
Maker make_debezium;
Maker make_document;
Maker make_event;
Maker make_match360;
Maker make_records;
Maker make_reltio;
Maker make_template;
Maker make_xml;

namespace {

struct Entry {
    std::string_view name;
    Maker* make;
};

constexpr std::array formats{
    Entry{"debezium", make_debezium}, Entry{"document", make_document}, Entry{"event", make_event},
    Entry{"match360", make_match360}, Entry{"records", make_records},   Entry{"reltio", make_reltio},
    Entry{"template", make_template}, Entry{"xml", make_xml},
};

void check_root(const Spec& spec) {
    const catalog::Publisher& publisher = spec.publisher;
    if (publisher.processor == catalog::Processor::grouping && publisher.root_id == 0) {
        catalog::refuse(spec.publisher, "needs a root for processor \"grouping\"",
                        "Pass root => the table to group by.");
    }
    if (publisher.root_is_view && !publisher.traits().documents) {
        catalog::refuse(
            spec.publisher,
            concat("has a view as its root, which format ", in_quotes(publisher.format), " cannot take"),
            "A view has rows, and no events of its own. Use format 'document'.");
    }
}

}  // namespace

bool is_dead_letter(const Event& event, const Recipient& recipient, Format& format) {
    if (!pg::has_encoding_error(recipient)) {
        return !recipient.error.empty();
    }
    const ColumnUses uses = format.column_uses(*event.shape);
    for (const Row row : {event.old_row, event.new_row}) {
        for (size_t column = 0; column < row.size(); ++column) {
            if (row[column].state == Value::State::unavailable && uses[column] == ColumnUse::needed) {
                return true;
            }
        }
    }
    return false;
}

std::unique_ptr<Format> make_format(const Spec& spec) {
    const std::string wanted = to_lower(spec.publisher.format);
    std::vector<std::string> names;
    for (const Entry& entry : formats) {
        if (entry.name == wanted) {
            check_root(spec);
            return with_encoding(spec, with_casts(spec, entry.make(spec)));
        }
        names.emplace_back(entry.name);
    }
    catalog::refuse(spec.publisher, concat("has the unknown format ", in_quotes(spec.publisher.format)),
                    concat("The formats are ", join(names, ", "), '.'));
}

}  // namespace mdm::format
