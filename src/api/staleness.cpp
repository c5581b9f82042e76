#include "api/staleness.h"

#include "api/access.h"
#include "api/table_keys.h"
#include "catalog/load.h"
#include "catalog/message_options.h"
#include "store/chunk_reader.h"
#include "store/cursor.h"
#include "store/jobs.h"
#include "store/repairs.h"

extern "C" {
#include <catalog/pg_type.h>
}

namespace mdm::api {
namespace {

using catalog::Config;
using catalog::Publisher;

Options options_of(const Publisher& publisher) {
    return {publisher.options, titled("publisher", publisher.name)};
}

bool has_decimal_key(const Config& config, const Publisher& publisher) {
    return std::ranges::any_of(config.entities_of(publisher), [&](int32_t entity_id) {
        const ShapePtr shape = catalog::shape_of(config.entity(entity_id));
        return std::ranges::any_of(
            shape->key, [&](uint16_t column) { return shape->columns[column].type == NUMERICOID; });
    });
}

// Each of these two is equal for two sets of options that spell that part of a message alike.
auto key_spelling(const Options& options, bool decimal_key) {
    const bool plain = catalog::wants_plain_keys(options);
    return std::tuple(plain, !plain && catalog::wants_avro(options),
                      !plain && catalog::wants_connect_schemas(options), catalog::wants_typed_ids(options),
                      decimal_key ? catalog::decimal_mode(options) : "");
}

auto value_spelling(const Options& options) {
    return std::tuple(catalog::wants_avro(options), catalog::wants_envelope(options),
                      catalog::wants_connect_schemas(options),
                      catalog::cloudevents_mode(options) == "structured", catalog::decimal_mode(options));
}

}  // namespace

bool mark_reshaped(const Publisher& publisher, std::string_view reason) {
    const std::optional<store::Cursor> cursor = store::read_cursor(publisher.id);
    // Events that wait may be on their way already.
    if (cursor && (cursor->published > 0 || store::has_begun_a_backfill(publisher.id) ||
                   store::first_pending(publisher.handler_id, publisher.id, cursor->position))) {
        store::mark_stale(publisher.id, reason);
        return true;
    }
    return false;
}

bool publishes(const Config& config, const Publisher& publisher, int32_t entity_id,
               const std::string& column) {
    // PostgreSQL keeps each column that a view names as it is, so only whole rows can change under one.
    if (publisher.root_is_view && entity_id != publisher.root_id) {
        const catalog::ViewTable* table = config.entity(publisher.root_id).view_table(entity_id);
        return table != nullptr && table->whole_rows;
    }
    bool nested = false;
    for (const catalog::Node& node : publisher.nodes) {
        if (node.entity_id == entity_id) {
            nested = true;
            if (!node.columns || std::ranges::count(names_of(*node.columns), column) > 0) {
                return true;
            }
        }
    }
    return !nested && config.covers(publisher, entity_id) &&
           (!publisher.columns || std::ranges::count(*publisher.columns, column) > 0);
}

void note_new_spelling(const Config& config, const Publisher& now, const Publisher& old) {
    const Options before = options_of(old);
    const Options after = options_of(now);
    const bool decimal_key =
        catalog::decimal_mode(before) != catalog::decimal_mode(after) && has_decimal_key(config, now);
    const bool rekeyed = key_spelling(before, decimal_key) != key_spelling(after, decimal_key);
    if ((rekeyed || value_spelling(before) != value_spelling(after)) &&
        mark_reshaped(old, "its encoding, key or envelope changed") && rekeyed && now.target == old.target &&
        now.sink == old.sink) {
        store::ask_for_repair(now.id, "its encoding or key changed");
        pg::report(
            WARNING, concat(titled("publisher", now.name), " now sends other keys to the same target"),
            "Give it a new target, and backfill it.",
            "A new key may go to another partition, and does not replace or delete the old one's messages.");
    }
}

bool has_avro_keys(const Publisher& publisher) {
    const Options options = options_of(publisher);
    return catalog::wants_avro(options) && !catalog::wants_plain_keys(options);
}

}  // namespace mdm::api
