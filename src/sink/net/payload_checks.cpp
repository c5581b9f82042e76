#include "sink/net/payload_checks.h"

#include "core/error.h"
#include "core/text.h"

namespace mdm::sink {

namespace {

[[noreturn]] void refuse_format(const Spec& spec, std::string_view reason, std::string hint) {
    throw Error(sqlstate::invalid_parameter_value,
                concat("sink ", in_quotes(spec.publisher.sink), " cannot carry format ",
                       in_quotes(spec.publisher.format), " of publisher ", in_quotes(spec.publisher.name),
                       ": ", reason),
                std::move(hint));
}

}  // namespace

void require_values(const Spec& spec) {
    if (spec.payload.tombstones) {
        refuse_format(
            spec, "its tombstones have no value",
            R"(Use a kafka sink, a format without tombstones, such as "event", or documents with their envelope.)");
    }
}

void require_json(const Spec& spec) {
    require_values(spec);
    if (spec.payload.syntax != Payload::Syntax::json) {
        refuse_format(spec, "the sink takes JSON",
                      R"(Use a JSON format, or a template with "escape": "json".)");
    }
}

void require_xml(const Spec& spec) {
    require_values(spec);
    if (spec.payload.syntax == Payload::Syntax::json) {
        refuse_format(spec, "the sink takes XML", "Pass format => 'xml' or format => 'template'.");
    }
}

}  // namespace mdm::sink
