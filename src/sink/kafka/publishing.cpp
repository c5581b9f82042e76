#include "sink/kafka/publishing.h"

#include <algorithm>
#include <array>

#include "catalog/message_options.h"
#include "core/error.h"
#include "core/text.h"
#include "sink/net/names.h"
#include "sink/net/options.h"

namespace mdm::sink::kafka {
namespace {

constexpr size_t most_fixed_header_bytes = 16384;
constexpr auto own_header_names = std::to_array<std::string_view>(
    {"id", "event_type", "entity", "correlation_id", "version", "sequence", "merged_into", "SERIALIZER",
     "EVENT_TYPE", "MESSAGE_TS0", "X-Correlation-ID"});

std::string_view objection_to_header(const Options& options, std::string_view name, std::string_view value) {
    const bool of_cloudevents = name.starts_with("ce_") || name == "content-type";
    if (name.empty()) {
        return "A header needs a name.";
    }
    if (std::ranges::count(own_header_names, name) > 0 || name.starts_with("__debezium.") ||
        (of_cloudevents && options.has("cloudevents"))) {
        return "Messages have one of that name already.";
    }
    if (names_a_secret(name)) {
        return "Its name suggests a secret, which a dump would expose.";
    }
    return value.find("${meta.") != std::string_view::npos
               ? "Its value is fixed text, in which ${...} is not filled in."
               : "";
}

void read_headers(const Options& options, Publishing& publishing) {
    if (!catalog::has_fixed_headers(options)) {
        try {
            publishing.own_headers = catalog::wants_own_headers(options);
        } catch (const Error&) {
            // Its message would leave out that an object will do.
            options.refuse("headers", "must be true, false or an object of fixed headers");
        }
        return;
    }
    publishing.fixed_headers = options.text_map("headers");
    for (const auto& [name, value] : publishing.fixed_headers) {
        if (const std::string_view objection = objection_to_header(options, name, value);
            !objection.empty()) {
            options.refuse("headers", concat("cannot set the header ", in_quotes(name)),
                           std::string(objection));
        }
    }
    if (publishing.fixed_header_bytes() > most_fixed_header_bytes) {
        options.refuse("headers", "must not add more than 16 kB to each message");
    }
}

std::optional<NewTopic> read_new_topic(const Options& options) {
    const std::optional<std::string> json = options.json("topic");
    if (!json) {
        return std::nullopt;
    }
    if (!json->starts_with('{')) {
        options.refuse(
            "topic", "must be an object",
            R"(Pass the topic's name as target. The option says how to make it: {"partitions": 12}.)");
    }
    const Options topic(*json, R"(the publisher's option "topic")");
    NewTopic wanted{static_cast<int>(topic.integer("partitions", NewTopic::brokers_default, 1, 100'000)),
                    static_cast<int>(topic.integer("replication_factor", NewTopic::brokers_default, 1, 100)),
                    topic.text_map("config")};
    topic.refuse_unknown();
    return wanted;
}

}  // namespace

size_t Publishing::fixed_header_bytes() const {
    constexpr size_t two_lengths = 6;
    size_t bytes = 0;
    for (const auto& [name, value] : fixed_headers) {
        bytes += name.size() + value.size() + two_lengths;
    }
    return bytes;
}

Publishing read_publishing(const Options& options) {
    Publishing publishing{.exactly_once = options.boolean("exactly_once", false),
                          .new_topic = read_new_topic(options)};
    read_headers(options, publishing);
    return publishing;
}

std::string topic_name(std::string_view target) {
    return portable_name(target, longest_topic_name);
}

}  // namespace mdm::sink::kafka
