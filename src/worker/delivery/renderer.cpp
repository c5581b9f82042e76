#include "worker/delivery/renderer.h"

#include "assemble/table_locks.h"
#include "catalog/load.h"
#include "core/event_json.h"
#include "expr/router.h"
#include "pg/rights.h"
#include "pg/settings.h"
#include "pg/text.h"
#include "pg/transaction.h"
#include "store/repairs.h"
#include "worker/delivery/versions.h"
#include "worker/runtime/descriptors.h"
#include "worker/runtime/expiring_topics.h"
#include "worker/runtime/sink_host.h"

extern "C" {
#include <utils/inval.h>
#include <utils/lsyscache.h>
}

namespace mdm::worker {

namespace {

std::optional<Error> refusal_to_read(Oid role, Oid relid) {
    const pg::ReadAccess access = pg::read_access(role, relid);
    if (access == pg::ReadAccess::no_usage || access == pg::ReadAccess::no_select) {
        return Error(sqlstate::insufficient_privilege,
                     concat("role ", in_quotes(pg::role_name(role)),
                            " no longer has permission to read table ", pg::relation_name(relid)),
                     "Grant it SELECT on the table, and USAGE on its schema, again.");
    }
    if (access == pg::ReadAccess::some_rows) {
        return Error(sqlstate::insufficient_privilege,
                     concat("row-level security on table ", pg::relation_name(relid), " now applies to role ",
                            in_quotes(pg::role_name(role))),
                     "Give the handler an owner that may read every row.");
    }
    return std::nullopt;
}

}  // namespace

std::string identity_of(const catalog::Publisher& publisher) {
    return concat(publisher.handler_id, ' ', publisher.root_id, ' ', static_cast<int>(publisher.processor),
                  ' ', publisher.format, ' ', publisher.sink_type, publisher.sink_options, publisher.options,
                  in_quotes(publisher.target_schema), publisher.target);
}

Renderer::Renderer(catalog::ConfigPtr config, int32_t publisher_id, uint64_t stream_id, Use use)
    : config_(std::move(config)),
      publisher_(catalog::undamaged(config_->publishers.at(publisher_id))),
      stream_id_(stream_id),
      sink_type_(sink::find_type(publisher_.sink_type)),
      sink_options_(publisher_.sink_options, concat("sink ", in_quotes(publisher_.sink))),
      options_(publisher_.options, concat("publisher ", in_quotes(publisher_.name))),

      entity_ids_(config_->entities_of(publisher_)),
      masker_(*config_, publisher_) {
    if (publisher_.root_is_view) {
        entity_ids_.insert(std::ranges::lower_bound(entity_ids_, publisher_.root_id), publisher_.root_id);
    }
    for (const int32_t entity_id : entity_ids_) {
        relids_.push_back(config_->entity(entity_id).relid);
    }
    Carrier carrier = sink_type_.carrier;
    carrier.tables = carrier.tables && use == Use::delivery;
    if (sink_type_.narrow != nullptr) {
        sink_type_.narrow(carrier, sink_options_, options_);
    }
    format_ = format::make_format({*config_, publisher_, options_, carrier,
                                   std::bind_front(&Renderer::published_shape, this), use == Use::preview});
    if (format_->needs().roots) {
        assembler_ = assemble::make_assembler(*config_, publisher_, options_);
    }
}

ShapePtr Renderer::published_shape(int32_t entity_id) {
    ShapePtr shape = catalog::shape_of(config_->entity(entity_id));
    return masker_.empty() ? shape : masker_.mask(*shape);
}

std::vector<format::Described> Renderer::describe() {
    return format_->describe(std::bind_front(&Renderer::published_shape, this));
}

sink::Spec Renderer::sink_spec() const {
    return {*config_,
            publisher_,
            sink_options_,
            options_,
            format_->payload(),
            sink_host(),
            stream_id_,
            config_,
            std::bind_front(note_expiring_topics, publisher_.id),
            [id = publisher_.id] {
                pg::transaction([&] { store::ask_for_repair(id, "the Avro schema of its keys changed"); });
            }};
}

void Renderer::check_access() const {
    const Oid owner = handler().owner;
    if (const catalog::Sink* sink = config_->find_sink(publisher_.sink);
        sink != nullptr && !catalog::may_use(*sink, owner)) {
        throw Error(sqlstate::insufficient_privilege,
                    concat("role ", in_quotes(pg::role_name(owner)), " no longer has permission to use sink ",
                           in_quotes(sink->name)),
                    "Call mdm_events.grant_sink.");
    }
    if (assembler_) {
        assemble::lock_tables(relids_);
    }
    for (const Oid relid : relids_) {
        if (const auto refusal = refusal_to_read(owner, relid)) {
            throw Error(*refusal);
        }
    }
}

std::optional<Error> Renderer::refusal_to_show(const Event& event) const {
    const Shape& shape = *event.shape;
    // Nothing tells who could read a table that has been dropped.
    if (std::ranges::binary_search(entity_ids_, shape.entity_id) ||
        pg::call([&] { return get_rel_relkind(shape.relid); }) == '\0') {
        return std::nullopt;
    }
    return refusal_to_read(handler().owner, shape.relid);
}

size_t Renderer::max_document_size() const {
    return pg::settings.max_document_bytes();
}

void Renderer::estimate_roots(const Event& event, std::vector<uint64_t>& hashes) {
    assembler_->estimate_roots(event, hashes);
}

Roots Renderer::find_roots(std::span<const Event* const> events, const std::string* fan_out) {
    // A PURGE with no row comes when a subscription truncates a table that has lost our trigger.
    if (std::ranges::any_of(events, [](const Event* event) { return event->current_row().empty(); })) {
        constexpr std::string_view reason = "one of its tables was truncated, and the rows were not captured";
        store::mark_stale(publisher_.id, reason);
        store::ask_for_repair(publisher_.id, reason);
    }
    Roots roots;
    const assemble::Defer defer = [&](const assemble::Deferred& part) {
        store::add_deferred(publisher_.id, part.state, part.causes);
        roots.deferred = true;
    };
    roots.units = fan_out != nullptr ? assembler_->resume({*fan_out, {events.begin(), events.end()}}, defer)
                                     : assembler_->find_roots(events, defer);
    return roots;
}

bool Renderer::fails(const Event& event) const {
    const Recipient* recipient = event.recipient(publisher_.id);
    return recipient != nullptr && !recipient->error.empty() &&
           format::is_dead_letter(event, *recipient, *format_);
}

assemble::Page Renderer::read_page(const store::BackfillJob& job, size_t rows) {
    // The table may have left the publisher since the backfill was asked for.
    if (!std::ranges::binary_search(entity_ids_, job.entity_id)) {
        return {.chunk = ChunkWriter().finish(), .last_key = job.last_key, .finished = true};
    }
    if (scan_job_id_ != job.id) {
        scan_ = assemble::make_scan(*config_, publisher_, job.entity_id, job.filter);
        scan_job_id_ = job.id;
    }
    return scan_->read(job.last_key, rows, {.stream_id = stream_id_, .lsn = job.lsn, .commit_time = now()});
}

ChunkPtr Renderer::revive(const Chunk& stored) {
    ChunkWriter writer;
    for (Event event : stored.events()) {
        const Recipient* recipient = event.recipient(publisher_.id);
        Audience audience{{publisher_.id}};
        if (recipient != nullptr && !recipient->error.empty() &&
            config_->entities.contains(event.shape->entity_id)) {
            const catalog::Entity& entity = config_->entity(event.shape->entity_id);
            expr::Router router(*config_, entity, catalog::shape_of(entity), &publisher_);
            const std::span<const expr::Route> routes = router.route(event);
            if (routes.empty() || routes.front().audience.empty()) {
                continue;
            }
            audience = routes.front().audience;
            event.type = routes.front().type;
            event.flags = routes.front().flags | (event.flags & event_flag::preexisting);
            event.old_row = event.has(event_flag::has_old) ? event.old_row : Row();
            event.new_row = event.has(event_flag::has_new) ? event.new_row : Row();
        }
        event.audience = &audience;
        event.flags |= event_flag::redelivered;
        writer.add(event);
    }
    return writer.finish();
}

uint64_t Renderer::reserve_versions(size_t count) {
    return worker::reserve_versions(count);
}

Rendered Renderer::render(std::span<const Unit> units, uint64_t first_version) {
    std::optional<Forest> forest;
    if (format_->needs().trees) {
        forest = assembler_->load(units);
    }
    Rendered rendered{.messages = std::make_shared<Messages>(), .units = units};
    if (!masker_.empty()) {
        rendered.masked = masker_.mask(units);
        rendered.units = rendered.masked.units;
        if (forest) {
            masker_.mask(*forest);
        }
    }
    // Growing a buffer copies it, so it starts a little above what the last delivery would need.
    constexpr size_t most_reserved = 4 << 20;
    rendered.messages->bytes.room(std::min(units.size() * bytes_per_unit_ * 9 / 8, most_reserved));
    rendered.messages->list.reserve(units.size());
    format_->write({rendered.units, forest ? &*forest : nullptr, stream_id_, first_version},
                   *rendered.messages);
    bytes_per_unit_ = rendered.messages->bytes.size() / std::max<size_t>(units.size(), 1);
    return rendered;
}

// Units of no entity are neither loaded nor masked.
std::shared_ptr<Messages> Renderer::render_gone(std::span<const std::string> keys, uint64_t first_version) {
    std::vector<Unit> units(keys.size());
    std::ranges::transform(keys, units.begin(), [](const std::string& key) { return Unit{.key = key}; });
    return render(units, first_version).messages;
}

store::DeadLetter Renderer::dead_letter(const Unit& unit, std::string error,
                                        std::optional<std::string_view> message) {
    for (const Event* event : unit.events) {
        if (const auto refusal = refusal_to_show(*event)) {
            return {.error = refusal->message(), .unit = unit};
        }
    }
    const assemble::MaskedUnits masked =
        masker_.empty() ? assemble::MaskedUnits{{unit}} : masker_.mask({&unit, 1});
    const Unit& shown = masked.units.at(0);
    store::DeadLetter letter{.error = std::move(error), .unit = unit};
    EventWriter writer;
    Buffer text;
    if (unit.entity_id != 0 && config_->entities.contains(unit.entity_id)) {
        append_key_object(text, *catalog::shape_of(config_->entity(unit.entity_id)), shown.key);
        letter.key = text.view();
    } else if (!shown.events.empty() && !publisher_.root_is_view &&
               writer.write_key(*shown.events.back(), text)) {
        letter.key = text.view();
    }
    if (message && format_->payload().syntax != Payload::Syntax::avro) {
        letter.value = *message;
    } else if (!shown.events.empty()) {
        text.clear();
        if (publisher_.root_is_view) {
            append_event_name(text, *shown.events.back());
        } else {
            writer.write(*shown.events.back(), text);
        }
        letter.value = text.view();
    }
    if (letter.error.empty() && !shown.events.empty()) {
        const Recipient* recipient = shown.events.back()->recipient(publisher_.id);
        letter.error = recipient == nullptr ? "" : recipient->error;
    }
    return letter;
}

sink::DatabaseSink& Renderer::database_sink() {
    if (!database_sink_) {
        note_expiring_topics(publisher_.id, {});
        database_sink_ = sink_type_.open_database(sink_spec());
    }
    return *database_sink_;
}

std::unique_ptr<sink::NetworkSink> Renderer::open_network_sink() {
    note_expiring_topics(publisher_.id, {});
    return make_room_for_a_sink() ? sink_type_.open_network(sink_spec()) : nullptr;
}

bool lock_present_configuration(std::optional<Renderer>& renderer,
                                const std::function<bool(const catalog::ConfigPtr&)>& renew) {
    do {
        const catalog::ConfigPtr config = catalog::current_config();
        if ((!renderer || renderer->config() != config) && !renew(config)) {
            return false;
        }
        renderer.value().check_access();
        pg::call([] { AcceptInvalidationMessages(); });
    } while (renderer.value().config() != catalog::current_config());
    return true;
}

}  // namespace mdm::worker
