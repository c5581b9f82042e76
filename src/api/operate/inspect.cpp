// Looking at a stream: events, schemas and preview.
#include "api/access.h"
#include "api/capturable.h"
#include "api/table_keys.h"
#include "catalog/load.h"
#include "core/event_json.h"
#include "pg/json_cast.h"
#include "pg/text.h"
#include "pg/transaction.h"
#include "store/chunk_reader.h"
#include "store/cursor.h"
#include "worker/control/publisher.h"
#include "worker/control/schemas.h"

extern "C" {
#include <utils/lsyscache.h>
}

namespace mdm::api {
namespace {

using catalog::Publisher;

// Capture goes on after a REVOKE, so the rights are checked again. Nothing tells who could read a dropped
// table.
bool may_read(const catalog::Handler& handler, Oid relid) {
    if (is_administrator()) {
        return true;
    }
    if (pg::call([&] { return get_rel_relkind(relid); }) == '\0') {
        return false;
    }
    check_readable(handler, relid);
    return true;
}

void list_events(const catalog::Handler& handler, RowSet& rows) {
    constexpr size_t memory_per_read = 8 << 20;
    const Position passed = store::slowest_position(handler.id).value_or(Position{UINT64_MAX, 0});
    const Instant expiry = now() - handler.retention;
    std::map<Oid, bool> readable;
    EventWriter writer;
    Buffer json;
    pg::Memory memory;
    for (Position after;;) {
        const auto chunks = store::read_chunks(handler.id, after, memory_per_read);
        const Position start = after;
        for (const auto& chunk : chunks) {
            for (const Event& event : chunk->events()) {
                after = std::max(after, event.position());
                if (event.position() <= start ||
                    (event.position() <= passed && event.transaction->local_time() <= expiry)) {
                    continue;
                }
                pg::check_for_interrupts();
                const Oid relid = event.shape->relid;
                if (!readable.contains(relid)) {
                    readable[relid] = may_read(handler, relid);
                }
                if (!readable[relid]) {
                    continue;
                }
                json.clear();
                const EventWriter::Parts parts = writer.write_parts(
                    pg::has_late_cast(*event.shape) ? pg::JsonCaster().cast(event) : event, json);
                memory.reset();
                const pg::InMemory in_memory(memory.get());
                rows.add({json.view().substr(parts.id, parts.id_size), jsonb_or_string(json.view())});
            }
        }
        if (after == start) {
            return;
        }
    }
}

}  // namespace

MDM_SQL_FUNCTION(events) {
    const catalog::ConfigPtr config = catalog::current_config();
    const catalog::Handler& handler = handler_named(*config, Call(fcinfo).text("handler"));
    RowSet rows(fcinfo);
    list_events(handler, rows);
    return RowSet::done();
}

MDM_SQL_FUNCTION(schemas) {
    const Call call(fcinfo);
    call.require({"dialect"});
    const catalog::ConfigPtr config = catalog::current_config();
    const Publisher& publisher = publisher_named(*config, call.text("publisher"));
    const auto dialect = parse_keyword<worker::Dialect>(worker::dialect_names, trimmed(call.text("dialect")));
    if (!dialect) {
        throw Error(sqlstate::invalid_parameter_value,
                    concat("there is no dialect ", in_quotes(call.text("dialect"))),
                    "Use one of: json, avro, spark.");
    }
    check_all_readable(*config, publisher);
    RowSet rows(fcinfo);
    for (const auto& [target, part, schema] : worker::schemas_of(config, publisher, *dialect)) {
        rows.add({target, part, schema});
    }
    return RowSet::done();
}

MDM_SQL_FUNCTION(preview) {
    const Call call(fcinfo);
    const catalog::ConfigPtr config = catalog::current_config();
    const Publisher& publisher = publisher_named(*config, call.text("publisher"));
    if (publisher.root_id == 0) {
        throw Error(sqlstate::not_in_prerequisite_state,
                    concat(titled("publisher", publisher.name), " has no root"),
                    "mdm_events.events shows the events of its handler.");
    }
    check_all_readable(*config, publisher);
    const std::string key = packed_key_of(config->entity(publisher.root_id), call.datum("key"));
    const std::optional<std::string> value = worker::preview(config, publisher, key);
    if (!value) {
        PG_RETURN_NULL();
    }
    return jsonb_or_string(*value).value;
}

}  // namespace mdm::api
