#include "worker/control/membership_seed.h"

#include "assemble/query.h"
#include "assemble/tree_tables.h"
#include "capture/members.h"
#include "capture/signal.h"
#include "catalog/load.h"
#include "pg/backend.h"
#include "pg/extension.h"
#include "pg/scan.h"
#include "pg/settings.h"
#include "pg/sql.h"
#include "pg/text.h"
#include "pg/transaction.h"
#include "pg/wal.h"
#include "store/stream.h"
#include "worker/runtime/process.h"

extern "C" {
#include <catalog/pg_inherits.h>
#include <utils/acl.h>
}

namespace mdm::worker {

namespace {

using catalog::Config;
using catalog::master_data_of;

constexpr size_t signal_size = 256 * 1024;

// The record and link tables.
std::set<int32_t> member_entities(const Config& config, int32_t master_id) {
    std::set<int32_t> ids;
    for (const catalog::Reference* membership : master_data_of(config).members_of(master_id)) {
        ids.insert({membership->source_id, membership->holder_id()});
    }
    return ids;
}

// All that decides what the stored membership holds.
std::string fingerprint(const Config& config, int32_t master_id) {
    std::string text;
    for (const catalog::Reference* membership : master_data_of(config).members_of(master_id)) {
        text += concat(membership->id, ' ');
    }
    for (const int32_t id : member_entities(config, master_id)) {
        const catalog::Entity& entity = config.entity(id);
        text += concat('\n', entity.relid, ' ', entity.deleted_when.text, '\n',
                       entity.deleted_when.renames.size());
        for (const ColumnRef& column : entity.key) {
            text += concat(' ', column.attnum);
        }
        for (const auto& [meta, column] : entity.meta) {
            if (meta == Meta::source_id || meta == Meta::source_system) {
                text += concat(' ', name_of(meta), column.attnum);
            }
        }
    }
    return text;
}

void send_steps(Buffer& steps) {
    const pg::Memory scratch;
    const pg::InMemory in_scratch(scratch.get());
    capture::send_signal({capture::SignalKind::membership_steps, InvalidOid, steps.view()});
    steps.clear();
}

void send_mark(MembershipStep::Kind kind, int32_t master_id) {
    Buffer step;
    pack_step(step, {.kind = kind, .master_id = master_id});
    send_steps(step);
}

void send_rows(const Config& config, int32_t master_id, int32_t entity_id, bool care) {
    const ShapePtr shape = catalog::shape_of(config.entity(entity_id));
    const auto source = capture::MemberSource::make(config, entity_id, shape, master_id);
    if (!source) {
        return;
    }
    const Transaction no_transaction;
    const Context no_context;
    Buffer steps;
    assemble::Selection(*shape, assemble::attnums_of(*shape))
        .scan("", {}, {}, [&](uint32_t, const pg::Datums& row) {
            source->write_steps({nullptr, &row, &no_transaction, &no_context, 0, true}, care, steps);
            if (steps.size() >= signal_size) {
                send_steps(steps);
            }
            return true;
        });
    send_steps(steps);
}

// It asks for the privileges that LOCK TABLE would, since the caller can keep the lock for as long as it
// likes.
void lock_out_writers(const Config& config, int32_t master_id, Oid relid) {
    const AclMode any_of = ACL_UPDATE | ACL_DELETE | ACL_TRUNCATE;
    if (pg::call([&] { return pg_class_aclcheck(relid, GetUserId(), any_of); }) != ACLCHECK_OK) {
        throw Error(sqlstate::insufficient_privilege,
                    concat("permission denied to lock table ", pg::relation_name(relid)),
                    "Have an administrator, or a role with UPDATE, DELETE or TRUNCATE on it, make this call.",
                    concat("The records of entity ", in_quotes(config.entity(master_id).name),
                           " must be read once while nobody changes them."));
    }
    const pg::LocalSettings settings;
    if (pg::in_worker()) {
        settings.set("lock_timeout", "2s");  // writers queue behind us, and the next worker tries again
    }
    const pg::Table table(relid, ShareLock);
    pg::call([&] { find_all_inheritors(relid, ShareLock, nullptr); });
}

void seed(const Config& config, int32_t master_id) {
    const std::set<int32_t> entities = member_entities(config, master_id);
    for (const int32_t id : entities) {
        lock_out_writers(config, master_id, config.entity(id).relid);
    }
    // The state serves every handler, and only those whose owner may read the tables get to see it.
    const pg::AsRole owner(pg::extension_owner(), true);
    pg::pin_output_settings(false);
    const pg::LocalSettings settings;
    settings.set("max_parallel_workers_per_gather", "0");  // signals are written during the scan
    const pg::LatestSnapshot latest;
    send_mark(MembershipStep::Kind::reset, master_id);
    for (const int32_t id : entities) {
        // As in capture, one row that cannot be read must not stop the rest.
        if (pg::attempt([&] { send_rows(config, master_id, id, false); })) {
            send_rows(config, master_id, id, true);
        }
    }
    send_mark(MembershipStep::Kind::seeded, master_id);
}

// Signals that are sent before there is a slot are lost, so the capture worker seeds when it has made one.
bool stream_has_begun() {
    return store::read_stream().lsn.has_value();
}

}  // namespace

void follow_master_data(const Config& before, const Config& now) {
    const auto& tracked_before = master_data_of(before).tracked;
    const auto& tracked = master_data_of(now).tracked;
    for (const auto& [master_id, tracking] : tracked) {
        const bool same = tracked_before.contains(master_id) &&
                          fingerprint(before, master_id) == fingerprint(now, master_id);
        if (!same && stream_has_begun()) {
            seed(now, master_id);
        }
    }
    for (const auto& [master_id, tracking] : tracked_before) {
        if (!tracked.contains(master_id)) {
            send_mark(MembershipStep::Kind::reset, master_id);
        }
    }
    for (const auto& [id, publisher] : before.publishers) {
        // A dropped publisher's worker may hold some of these rows while it waits for us, so those are
        // skipped.
        if (publisher.publishes_objects() && !now.publishers.contains(id)) {
            pg::query(R"(
                DELETE FROM mdm_events.object_state WHERE owner_id = $1 AND bucket IN (
                    SELECT bucket FROM mdm_events.object_state WHERE owner_id = $1 FOR UPDATE SKIP LOCKED))",
                      {id});
        }
    }
}

void reseed_memberships(const catalog::Handler* handler) {
    pg::lock_configuration();
    const catalog::ConfigPtr config = catalog::load_config();
    if (handler == nullptr) {
        pg::query("DELETE FROM mdm_events.member_state");
    }
    for (const auto& [master_id, tracking] : master_data_of(*config).tracked) {
        const bool needed =
            handler == nullptr ||
            std::ranges::binary_search(config->entities_of(config->handlers.at(handler->id)), master_id);
        if (needed && stream_has_begun()) {
            seed(*config, master_id);
        }
    }
}

}  // namespace mdm::worker
