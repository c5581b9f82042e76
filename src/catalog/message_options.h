// The options of a publisher that say how its messages are spelled, and that more than one stage has to know.
// Each is read by itself, since reading an option is what makes it known to Options::refuse_unknown.
#pragma once

#include "core/options.h"

namespace mdm::catalog {

inline bool wants_avro(const Options& options) {
    return options.keyword("encoding", {"json", "avro"}) == "avro";
}

inline bool wants_plain_keys(const Options& options) {
    return options.keyword("key", {"json", "plain"}) == "plain";
}

inline bool wants_envelope(const Options& options) {
    return options.boolean("envelope", true);
}

inline std::optional<std::string> cloudevents_mode(const Options& options) {
    return options.keyword("cloudevents", {"binary", "structured"});
}

inline bool has_fixed_headers(const Options& options) {
    return options.json("headers").value_or("").starts_with('{');
}

inline bool wants_own_headers(const Options& options) {
    return has_fixed_headers(options) || options.boolean("headers", true);
}

// Of format reltio.
inline bool wants_typed_ids(const Options& options) {
    return options.keyword("id", {"typed", "key"}) != "key";
}

// These two are of format debezium.
inline bool wants_connect_schemas(const Options& options) {
    return options.boolean("schemas", !wants_avro(options));
}

inline std::string decimal_mode(const Options& options) {
    return options.keyword("decimal", {"precise", "string", "double"}).value_or("precise");
}

}  // namespace mdm::catalog
