// Shared memory: how sessions, the launcher and the workers find and wake each other. Nothing here is needed
// after a crash. Plain fields are guarded by SharedLock. Atomics and latches need no lock.
#pragma once

#include <array>
#include <atomic>
#include <bitset>

#include "core/clock.h"
#include "pg/fence.h"

extern "C" {
#include <storage/latch.h>
}

namespace mdm::worker {

inline constexpr size_t max_databases = 64;
inline constexpr size_t max_lanes = 256;  // in each database

// Handlers are told apart by a hash of their id. A collision costs a needless wake-up, or closes a batch
// early.
inline constexpr size_t handler_buckets = 512;
inline size_t bucket_of(int32_t handler_id) {
    return static_cast<uint32_t>(handler_id) % handler_buckets;
}

using ErrorText = std::array<char, 512>;  // cut to fit, perhaps inside a character

// A worker as others see it.
struct Process {
    std::atomic<int> pid;
    std::atomic<Latch*> latch;
    bool launched;  // from registration until the launcher has seen it gone
    bool clean_exit;
    std::atomic<bool> must_reload;  // a worker that is just starting ignores SIGHUP
    int failures;                   // in a row
    Tick started_at;
    Tick not_before;
    ErrorText error;
    // When it should next show a sign of life: now while it works or once it is woken, else when its wait
    // ends.
    mutable std::atomic<Tick> expected_at;
    std::atomic<bool> asks_if_blocking;  // these two are explained in give_way.h
    std::atomic<int> blocks_pid;

    void wake() const;
    void set_error(std::string_view text);
};

// The publishers that one delivery worker serves: those of one owner that do, or do not, run users' code. One
// that reads a view has a lane to itself, since a query that is slow today need not have been so yesterday.
struct LaneKey {
    Oid owner;
    bool user_code;
    int32_t only_publisher_id;  // or 0
    bool borrowed;              // for as long as that publisher is busy: see lanes.h

    auto operator<=>(const LaneKey&) const = default;
};

// It is free while it is neither wanted nor launched.
struct Lane {
    LaneKey key;
    bool wanted;
    std::bitset<handler_buckets> handlers;
    Process process;
    // For taking turns, when there are more lanes than workers.
    std::atomic<bool> has_work;
    std::atomic<Tick> wake_at;
};

// A publisher's trouble, while its cursor cannot be written.
struct UnrecordedError {
    int32_t publisher_id;  // 0 where the entry is free
    ErrorText error;
};

struct Database {
    std::atomic<Oid> oid;  // InvalidOid where the entry is free
    std::atomic<bool> capture_wanted;
    std::atomic<bool> needs_recheck;  // whether it needs a slot and workers at all
    Process capture;
    // The slot has been checked. Until then this could be a copy, which must not deliver what it finds
    // stored.
    std::atomic<bool> verified;
    std::atomic<bool> capture_asleep;  // writers wake it only then
    std::atomic<uint64_t> wanted_lsn;  // to be flushed and captured without delay
    std::atomic<uint64_t> captured_lsn;
    std::atomic<uint64_t> captured_events;
    std::atomic<bool> awaits_capture;  // a delivery worker wants to know when captured_lsn moves
    // For Decoder::isolate_row_errors: how far the worker is decoding now, and was when one last died.
    std::atomic<uint64_t> decoding_to;
    std::atomic<uint64_t> failed_before;
    Tick careful_until;
    std::atomic<bool> versions_restored;
    std::atomic<uint64_t> generation;  // rises when configuration, cursors or jobs have changed
    std::array<std::atomic<uint64_t>, handler_buckets> appends;
    std::array<std::atomic<uint64_t>, handler_buckets>
        flush_lsn;  // batches with events before this close now
    std::array<Lane, max_lanes> lanes;
    std::atomic<size_t> lanes_used;
    Tick borrow_not_before;
    std::array<UnrecordedError, 64> unrecorded_errors;  // further ones are only in the log

    std::span<Lane> used_lanes() { return {lanes.data(), lanes_used}; }
    // Has the lanes that serve this handler, or with no handler all of them, look for work.
    void wake_lanes(std::optional<int32_t> handler_id);
    void want_captured(uint64_t lsn);
    // An empty error frees the entry.
    void set_unrecorded_error(int32_t publisher_id, std::string_view error);
};

// A session that keeps workers out of a database.
struct Hold {
    Oid database;
    int pid;
};

// The last error of a subscription's worker: see subscription_workers.h.
struct SubscriptionError {
    Oid subscription;  // InvalidOid where the entry is free
    Oid table;         // that it was copying; InvalidOid for the apply worker
    int code;
    ErrorText text;
    Instant at;
    Instant last_message_at;
    Duration patience;  // how long a later worker has to last, to show that the cause is gone
};

struct Shared {
    std::atomic<Latch*> launcher_latch;
    std::atomic<bool> lanes_waiting;  // some lane has work and no worker
    std::atomic<bool> out_of_workers;
    Tick recovering_until;  // a while after the postmaster has restarted the server for a crash
    std::atomic<uint64_t> last_version;
    // Databases that have no entry, and may need one.
    std::array<Oid, 64> requests;
    size_t request_count;
    bool request_all;
    std::array<Hold, 64> holds;
    std::array<Database, max_databases> databases;
    std::array<SubscriptionError, 128> subscription_errors;  // a further one replaces the oldest
    Tick subscriptions_altered_at;

    Database* find(Oid database);
    bool is_held(Oid database) const;
    void wake_launcher() const;
};

void request_shared_memory();
// Null unless the library is in shared_preload_libraries.
Shared* shared();
// This process's database, if it has an entry.
Database* own_database();

// Nothing that can raise or throw may run while it is held.
class SharedLock {
  public:
    SharedLock();
    SharedLock(const SharedLock&) = delete;
    SharedLock& operator=(const SharedLock&) = delete;
    ~SharedLock();
};

// Tells the database's workers that something has changed, or has the launcher look at it if it has none.
void notify_database(Oid database);
void raise_to(std::atomic<uint64_t>& value, uint64_t least);

}  // namespace mdm::worker
