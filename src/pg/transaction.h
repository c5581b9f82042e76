// Transactions, and state that is changed for the length of a scope.
#pragma once

#include "core/clock.h"
#include "pg/fence.h"

extern "C" {
#include <catalog/pg_proc_d.h>
#include <utils/snapmgr.h>
}

namespace mdm::pg {

// For workers: runs `body` in a transaction of its own, with an active snapshot, and commits. If anything
// throws, rolls back and returns the error.
std::optional<mdm::Error> try_transaction(const std::function<void()>& body);
// The same, but throws the error after the rollback.
void transaction(const std::function<void()>& body);
// Runs `body` in a subtransaction. If it throws, rolls back and returns the error. Outside workers, a query
// cancel is passed on.
std::optional<mdm::Error> attempt(const std::function<void()>& body);
// The same, but returns only an error that the data has caused, and throws one that may pass.
std::optional<mdm::Error> permanent_error_of(const std::function<void()>& body);

// Some functions need an active snapshot. Decoding sets none, so there this lends the catalog's. It is not
// fenced.
template <typename Body>
void with_snapshot(bool needed, const Body& body) {
    const bool push = needed && !ActiveSnapshotSet();
    if (push) {
        PushActiveSnapshot(GetCatalogSnapshot(ProcedureRelationId));
    }
    body();
    if (push) {
        PopActiveSnapshot();
    }
}

// A memory context that lives as long as this object.
class Memory {
  public:
    Memory();
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;
    ~Memory();
    MemoryContext get() const { return context_; }
    void reset();

  private:
    MemoryContext context_;
};

class InMemory {
  public:
    explicit InMemory(MemoryContext context) : previous_(MemoryContextSwitchTo(context)) {}
    InMemory(const InMemory&) = delete;
    InMemory& operator=(const InMemory&) = delete;
    ~InMemory() { MemoryContextSwitchTo(previous_); }

  private:
    MemoryContext previous_;
};

// Undoes every setting made while it lives, a SET by user code included.
class LocalSettings {
  public:
    LocalSettings();
    LocalSettings(const LocalSettings&) = delete;
    LocalSettings& operator=(const LocalSettings&) = delete;
    ~LocalSettings();
    void set(const char* name, const char* value) const;

  private:
    int level_;
};

// Runs as another role, with search_path pinned to pg_catalog. `restricted` is for code that the role wrote.
class AsRole {
  public:
    explicit AsRole(Oid role, bool restricted = false);
    AsRole(const AsRole&) = delete;
    AsRole& operator=(const AsRole&) = delete;
    ~AsRole();

  private:
    Oid previous_role_ = InvalidOid;
    int previous_flags_ = 0;
    LocalSettings settings_;
};

// Makes a new snapshot, which sees all that has committed, the active one.
class LatestSnapshot {
  public:
    LatestSnapshot();
    LatestSnapshot(const LatestSnapshot&) = delete;
    LatestSnapshot& operator=(const LatestSnapshot&) = delete;
    ~LatestSnapshot();
};

// In a worker, cancels what runs for longer than `limit`, with query_canceled.
class Deadline {
  public:
    explicit Deadline(Duration limit);
    Deadline(const Deadline&) = delete;
    Deadline& operator=(const Deadline&) = delete;
    ~Deadline();
};

// Runs `body` under a Deadline. If that is what cancels it, throws what `overdue` returns instead.
template <typename Overdue>
void run_within(Duration limit, const std::function<void()>& body, Overdue overdue) {
    const Tick start = steady_now();
    try {
        const Deadline deadline(limit);
        body();
    } catch (const mdm::Error& error) {
        if (error.code() != sqlstate::query_canceled || steady_now() - start < limit) {
            throw;
        }
        throw overdue();
    }
}

}  // namespace mdm::pg
