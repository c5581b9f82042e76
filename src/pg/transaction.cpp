#include "pg/transaction.h"

#include "pg/backend.h"

extern "C" {
#include <access/xact.h>
#include <utils/guc.h>
#include <utils/memutils.h>
#include <utils/resowner.h>
#include <utils/snapmgr.h>
#include <utils/timeout.h>
}

namespace mdm::pg {

namespace {

std::exception_ptr run_catching(const std::function<void()>& body) {
    try {
        body();
        return nullptr;
    } catch (...) {
        return std::current_exception();
    }
}

mdm::Error as_error(const std::exception_ptr& thrown) {
    try {
        std::rethrow_exception(thrown);
    } catch (const mdm::Error& error) {
        return error;
    } catch (const std::bad_alloc&) {
        return {sqlstate::out_of_memory, "out of memory"};
    } catch (const std::exception& exception) {
        return {sqlstate::internal_error, "unexpected C++ exception in mdm_events", {}, exception.what()};
    }
}

std::exception_ptr run_transaction(const std::function<void()>& body) {
    MemoryContext caller = CurrentMemoryContext;
    std::exception_ptr thrown = run_catching([&] {
        call([] {
            SetCurrentStatementStartTimestamp();
            StartTransactionCommand();
            PushActiveSnapshot(GetTransactionSnapshot());
        });
        body();
        call([] {
            PopActiveSnapshot();
            CommitTransactionCommand();
        });
    });
    if (thrown) {
        call([] { AbortOutOfAnyTransaction(); });
    }
    MemoryContextSwitchTo(caller);
    return thrown;
}

}  // namespace

std::optional<mdm::Error> try_transaction(const std::function<void()>& body) {
    const std::exception_ptr thrown = run_transaction(body);
    return thrown ? std::optional(as_error(thrown)) : std::nullopt;
}

void transaction(const std::function<void()>& body) {
    if (const std::exception_ptr thrown = run_transaction(body)) {
        std::rethrow_exception(thrown);
    }
}

std::optional<mdm::Error> attempt(const std::function<void()>& body) {
    MemoryContext caller = CurrentMemoryContext;
    ResourceOwner owner = CurrentResourceOwner;
    call([] { BeginInternalSubTransaction(nullptr); });
    MemoryContextSwitchTo(caller);
    const std::exception_ptr thrown = run_catching([&] {
        body();
        call([] { ReleaseCurrentSubTransaction(); });
    });
    if (thrown) {
        call([] { RollbackAndReleaseCurrentSubTransaction(); });
    }
    MemoryContextSwitchTo(caller);
    CurrentResourceOwner = owner;
    if (!thrown) {
        return std::nullopt;
    }
    mdm::Error error = as_error(thrown);
    if (error.code() == sqlstate::query_canceled && !in_worker()) {
        std::rethrow_exception(thrown);
    }
    return error;
}

std::optional<mdm::Error> permanent_error_of(const std::function<void()>& body) {
    std::optional<mdm::Error> error = attempt(body);
    if (error && !error->permanent()) {
        throw mdm::Error(*error);
    }
    return error;
}

Memory::Memory()
    : context_(call([] {
          return AllocSetContextCreate(TopMemoryContext, "mdm_events", ALLOCSET_START_SMALL_SIZES);
      })) {}

Memory::~Memory() {
    MemoryContextDelete(context_);
}

void Memory::reset() {
    MemoryContextReset(context_);
}

LocalSettings::LocalSettings() : level_(NewGUCNestLevel()) {}

// As an abort does, so it is safe after an error too.
LocalSettings::~LocalSettings() {
    AtEOXact_GUC(false, level_);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it is only right while this object lives
void LocalSettings::set(const char* name, const char* value) const {
    call([&] { set_config_option(name, value, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false); });
}

AsRole::AsRole(Oid role, bool restricted) {
    settings_.set("search_path", "pg_catalog, pg_temp");
    GetUserIdAndSecContext(&previous_role_, &previous_flags_);
    SetUserIdAndSecContext(role, previous_flags_ | SECURITY_LOCAL_USERID_CHANGE |
                                     (restricted ? SECURITY_RESTRICTED_OPERATION : 0));
}

AsRole::~AsRole() {
    SetUserIdAndSecContext(previous_role_, previous_flags_);
}

LatestSnapshot::LatestSnapshot() {
    call([] { PushActiveSnapshot(GetLatestSnapshot()); });
}

LatestSnapshot::~LatestSnapshot() {
    if (!unwinding()) {
        PopActiveSnapshot();
    }
}

Deadline::Deadline(Duration limit) {
    const int64_t milliseconds = std::clamp<int64_t>(limit.count() / 1000, 1, INT_MAX);
    call([&] { enable_timeout_after(STATEMENT_TIMEOUT, static_cast<int>(milliseconds)); });
}

Deadline::~Deadline() {
    disable_timeout(STATEMENT_TIMEOUT, true);
    // It may have fired after the last check for interrupts, and must not cancel what comes next.
    if (get_timeout_indicator(STATEMENT_TIMEOUT, true)) {
        QueryCancelPending = 0;
    }
}

}  // namespace mdm::pg
