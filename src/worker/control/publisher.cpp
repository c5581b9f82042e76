#include "worker/control/publisher.h"

#include "assemble/reltio/assembler.h"
#include "assemble/table_scan.h"
#include "catalog/load.h"
#include "catalog/master_data.h"
#include "pg/row.h"
#include "pg/sql.h"
#include "pg/text.h"
#include "pg/transaction.h"
#include "store/jobs.h"
#include "store/stream.h"
#include "worker/delivery/renderer.h"
#include "worker/runtime/commit_hook.h"

namespace mdm::worker {

namespace {

uint64_t stream_id() {
    return store::read_stream().id;
}

// The entities that a backfill of a `match360` or `reltio` publisher reads; absent for other formats.
std::optional<std::vector<int32_t>> master_data_backfill(const catalog::Config& config,
                                                         const catalog::Publisher& publisher, bool filtered) {
    std::vector<int32_t> ids;
    if (publisher.publishes_membership()) {
        for (const catalog::Reference* membership :
             catalog::master_data_of(config).members_of(publisher.root_id)) {
            ids.push_back(membership->source_id);
        }
        return ids;
    }
    if (!publisher.publishes_objects()) {
        return std::nullopt;
    }
    for (const catalog::Watch& watch : config.handler_of(publisher).watches) {
        const catalog::ObjectKind kind = catalog::object_kind(config, watch.entity_id);
        if (kind != catalog::ObjectKind::none && kind != catalog::ObjectKind::proposal) {
            ids.push_back(watch.entity_id);
        }
        if (kind == catalog::ObjectKind::master && !filtered) {
            store::add_deferred(publisher.id, assemble::all_losers(watch.entity_id), {});
        }
    }
    return ids;
}

}  // namespace

void set_up_publisher(int32_t publisher_id) {
    const Renderer renderer(catalog::load_config(), publisher_id, stream_id());
    const auto target = renderer.sink_type().set_up(renderer.sink_spec());
    renderer.options().refuse_unknown();
    if (target && (target->schema != renderer.publisher().target_schema ||
                   target->name != renderer.publisher().target)) {
        pg::query("UPDATE mdm_events.publisher SET target_schema = $2, target = $3 WHERE id = $1",
                  {publisher_id, target->schema, target->name});
    }
}

std::optional<std::string> preview(const catalog::ConfigPtr& config, const catalog::Publisher& publisher,
                                   const std::string& key) {
    const pg::AsRole owner(config->handler_of(publisher).owner, true);
    pg::pin_output_settings(false);
    Renderer renderer(config, publisher.id, stream_id(), Renderer::Use::preview);
    if (!renderer.has_roots() || publisher.root_id == 0) {
        throw Error(sqlstate::wrong_object_type,
                    concat("publisher ", in_quotes(publisher.name),
                           " sends single events, so there is nothing to preview"),
                    "Preview a publisher whose format is document or records, or read mdm_events.events.");
    }
    renderer.check_access();
    const Unit unit{.entity_id = publisher.root_id, .key = key, .any_spelling = true};
    const auto messages = renderer.render({&unit, 1}, now().time_since_epoch().count()).messages;
    const auto found = std::ranges::find_if(messages->list,
                                            [](const Message& message) { return message.value.has_value(); });
    return found == messages->list.end() ? std::nullopt
                                         : std::optional(std::string(messages->text(*found->value)));
}

void start_backfill(const catalog::Config& config, const catalog::Publisher& publisher,
                    const std::optional<std::string>& filter, std::optional<int32_t> rows_per_second) {
    const Renderer renderer(catalog::load_config(), publisher.id, stream_id());
    const bool root_only = renderer.has_roots() && publisher.root_id != 0;
    std::vector<int32_t> entity_ids =
        master_data_backfill(config, publisher, filter.has_value())
            .value_or(root_only ? std::vector{publisher.root_id} : config.entities_of(publisher));
    const auto has_no_key = [&](int32_t id) { return catalog::shape_of(config.entity(id))->key.empty(); };
    // A table with no key is skipped if there are others to read. If not, the scan's refusal is the answer.
    const bool skips = !std::ranges::all_of(entity_ids, has_no_key);
    for (const int32_t id : entity_ids) {
        const catalog::Entity& entity = config.entity(id);
        if (skips && has_no_key(id)) {
            pg::report(
                WARNING,
                concat("table ", pg::relation_name(entity.relid), " has no key, so it is not backfilled"),
                "Give it a primary key, or name a key with define_entity.");
            continue;
        }
        const auto scan = assemble::make_scan(config, publisher, id, filter.value_or(""));
        store::add_backfill(publisher.id, id, scan->main_table(), filter, rows_per_second);
    }
    notify_workers_at_commit();
}

void republish(const catalog::Publisher& publisher, std::span<const std::string> keys) {
    // A part is one batch, and live changes get a turn after each.
    constexpr size_t keys_per_part = 2000;
    for (size_t first = 0; first < keys.size(); first += keys_per_part) {
        store::add_republished(publisher.id, publisher.root_id,
                               keys.subspan(first, std::min(keys_per_part, keys.size() - first)));
    }
    notify_workers_at_commit();
}

}  // namespace mdm::worker
