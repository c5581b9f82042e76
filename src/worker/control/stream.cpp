#include "worker/control/stream.h"

#include "capture/slot.h"
#include "catalog/started.h"
#include "pg/extension.h"
#include "pg/inheritance.h"
#include "pg/sql.h"
#include "pg/text.h"
#include "pg/transaction.h"
#include "pg/wal.h"
#include "store/cursor.h"
#include "store/jobs.h"
#include "store/repairs.h"
#include "store/stream.h"
#include "worker/control/membership_seed.h"
#include "worker/control/server_settings.h"
#include "worker/runtime/commit_hook.h"
#include "worker/runtime/holds.h"
#include "worker/runtime/shmem.h"

extern "C" {
#include <access/xact.h>
}

namespace mdm::worker {

namespace {

void start_stream() {
    if (GetTopTransactionIdIfAny() != InvalidTransactionId) {
        pg::report(
            NOTICE, "capture will start shortly after this transaction commits",
            "A replication slot cannot be made in a transaction that has written. Call mdm_events.flush() "
            "after the commit, before writing rows that must be published.");
        store::begin_stream(std::nullopt);
        await_slot_after_commit();
        return;
    }
    // If we roll back, the slot stays, and a worker has to come and drop it.
    notify_workers_at_commit();
    if (capture::find_slot()) {
        release_database(MyDatabaseId);
        capture::drop_slot();
    }
    store::begin_stream(capture::create_slot());
}

bool has_rows(const catalog::Entity& entity) {
    return pg::query(pg::with_tables_below("$1") + "SELECT bool_or(pg_relation_size(relid) > 0) FROM below",
                     {entity.relid})
        .rows.at(0)
        .boolean(0);
}

// A copy of the disk brings the slot along, in working order. It would publish to the original's targets, and
// give the original's ids to other changes. Only a failover slot says that this server is the successor.
std::string sign_of_copy(const store::Stream& stream, const std::optional<capture::SlotState>& slot) {
    if (!stream.server || (slot && slot->synced)) {
        return {};
    }
    const pg::ServerIdentity here = pg::ServerIdentity::current();
    if (here.timeline != stream.server->timeline) {
        return concat("the server was recovered or promoted, from timeline ", stream.server->timeline, " to ",
                      here.timeline);
    }
    if (!here.same_directory_as(*stream.server)) {
        return "the server's data directory was copied, restored or moved";
    }
    // Decoding finds a change's table by its tablespace and file, and knows only the present tablespace.
    if (here.tablespace != stream.server->tablespace) {
        return "the database was moved to another tablespace";
    }
    return {};
}

// pg_resetwal removes WAL without telling the slots.
bool lacks_wal(const capture::SlotState& slot) {
    if (pg::wal_exists(slot.restart_lsn)) {
        return false;
    }
    // The slot may have moved on since we looked, and a checkpoint removed the file.
    const auto again = capture::find_slot();
    return again && again->restart_lsn == slot.restart_lsn;
}

}  // namespace

std::string slot_name(uint32_t database) {
    return capture::slot_name(database);
}

std::string stream_problem() {
    const auto slot = capture::find_slot();
    // After the slot, because capture stores a position before it confirms it.
    const auto stream = store::find_stream();
    if (!stream || !stream->lsn || !stream->gap.empty()) {
        return stream ? stream->gap : "";
    }
    if (std::string sign = sign_of_copy(*stream, slot); !sign.empty()) {
        return sign;
    }
    const std::string name = concat("replication slot ", in_quotes(capture::slot_name(MyDatabaseId)));
    if (!slot) {
        return concat(name, " is missing");
    }
    if (slot->invalidated) {
        return concat(name, " was invalidated, and the WAL that it held is gone");
    }
    if (slot->confirmed_lsn > stream->lsn) {
        return concat(name, " has moved past changes that were never captured");
    }
    if (lacks_wal(*slot)) {
        return concat(name, " needs WAL that was removed");
    }
    return {};
}

void claim_stream() {
    const auto slot = capture::find_slot();
    const bool synced = slot && slot->synced;
    pg::transaction([&] {
        if (synced || !store::read_stream().server) {
            store::record_server();
            pg::commit_durably();
        }
    });
    // Otherwise every later copy of this server would pass for a successor too.
    if (synced) {
        capture::clear_synced_flag();
    }
}

void ensure_stream() {
    require_server_settings();
    if (!store::find_stream() || (!stream_problem().empty() && !catalog::any_handler_started())) {
        start_stream();
    }
}

void start_late_stream(const catalog::Config& config) {
    capture::drop_slot();
    store::begin_stream(capture::create_slot());
    reseed_memberships(nullptr);
    for (const auto& [id, publisher] : config.publishers) {
        const auto has_entity_rows = [&](int32_t entity_id) { return has_rows(config.entity(entity_id)); };
        if (std::ranges::any_of(config.entities_of(publisher), has_entity_rows)) {
            store::mark_stale(id, "rows may have been written before capture began");
        }
    }
}

void tear_down_stream() {
    if (!pg::try_lock_configuration() || catalog::any_handler_started()) {
        return;
    }
    capture::drop_slot();
    if (OidIsValid(pg::extension_oid()) && store::find_stream()) {
        store::remove_stream();
    }
}

void start_handler(int32_t handler_id) {
    pg::query(
        "INSERT INTO mdm_events.started_handler SELECT $1 EXCEPT SELECT * FROM mdm_events.started_handler",
        {handler_id});
}

void start_publisher(int32_t publisher_id) {
    const pg::Result started = pg::query(R"(
        SELECT FROM mdm_events.publisher JOIN mdm_events.started_handler USING (handler_id) WHERE id = $1)",
                                         {publisher_id});
    if (!started.rows.empty()) {
        store::create_cursor(publisher_id);
    }
}

void resync(const catalog::Config& config, const catalog::Handler& handler) {
    require_server_settings();
    pg::lock_configuration();
    const std::string gap = stream_problem();
    const bool new_stream = !gap.empty() || !store::find_stream();
    if (new_stream) {
        start_stream();
    }
    if (!gap.empty()) {
        store::put_cursors_in_gap(gap);
    }
    start_handler(handler.id);
    if (new_stream || !handler.started) {
        reseed_memberships(new_stream ? nullptr : &handler);
    }
    for (const auto& [id, publisher] : config.publishers) {
        const auto cursor = publisher.handler_id == handler.id ? store::read_cursor(id) : store::Cursor();
        if (!cursor || !cursor->gap.empty()) {
            store::accept_gap(id);
            store::mark_stale(id, "it has missed changes, and resync accepted the gap");
            store::ask_for_repair(id, "it had a gap");
        }
    }
    notify_workers_at_commit();
}

void replay(const catalog::Publisher& publisher, Instant since) {
    store::rewind_cursor(publisher.handler_id, publisher.id, since);
    notify_workers_at_commit();
}

}  // namespace mdm::worker
