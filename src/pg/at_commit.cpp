#include "pg/at_commit.h"

#include "pg/extension.h"
#include "pg/transaction.h"

extern "C" {
#include <access/xact.h>
#include <catalog/pg_extension.h>
#include <storage/lmgr.h>
}

namespace mdm::pg {

namespace {

// With the subject as its object. It differs from the configuration lock's.
constexpr uint16 subject_lock_part = 0x6d65;

struct CommitWork {
    uint32_t subject = 0;
    std::function<void()> run;
    SubTransactionId asked_in = InvalidSubTransactionId;
    SubTransactionId done_in = InvalidSubTransactionId;
};

std::vector<CommitWork>& commit_work() {
    static auto* const instance = new std::vector<CommitWork>();
    return *instance;
}

// A prepared transaction can last for days, and would keep its turn at each subject all that time.
void run_work_and_give_up_turns() {
    run_commit_work();
    for (const CommitWork& work : commit_work()) {
        if (work.done_in != InvalidSubTransactionId) {
            call([&] {
                UnlockDatabaseObject(ExtensionRelationId, work.subject, subject_lock_part, ExclusiveLock);
            });
        }
    }
}

void on_transaction_event(XactEvent event, void* /*argument*/) {
    if (commit_work().empty()) {
        return;
    }
    if (event == XACT_EVENT_PRE_COMMIT) {
        guard(run_commit_work);
    } else if (event == XACT_EVENT_PRE_PREPARE) {
        guard(run_work_and_give_up_turns);
    } else {
        commit_work().clear();
    }
}

// Ids only rise, so those from `aborted` on are its own and its children's.
void on_subtransaction_event(SubXactEvent event, SubTransactionId aborted, SubTransactionId /*parent*/,
                             void* /*argument*/) {
    if (event != SUBXACT_EVENT_ABORT_SUB) {
        return;
    }
    std::erase_if(commit_work(), [&](const CommitWork& work) { return work.asked_in >= aborted; });
    for (CommitWork& work : commit_work()) {
        if (work.done_in >= aborted) {
            work.done_in = InvalidSubTransactionId;
        }
    }
}

}  // namespace

void at_commit(uint32_t subject, std::function<void()> work) {
    static bool registered = false;
    if (!std::exchange(registered, true)) {
        call([] {
            RegisterXactCallback(on_transaction_event, nullptr);
            RegisterSubXactCallback(on_subtransaction_event, nullptr);
        });
    }
    const auto place = std::ranges::upper_bound(commit_work(), subject, {}, &CommitWork::subject);
    commit_work().insert(place, {subject, std::move(work), GetCurrentSubTransactionId()});
}

void run_commit_work() {
    // The transaction may have dropped the extension since.
    while (OidIsValid(extension_oid())) {
        const auto next = std::ranges::find(commit_work(), InvalidSubTransactionId, &CommitWork::done_in);
        if (next == commit_work().end()) {
            return;
        }
        next->done_in = GetCurrentSubTransactionId();
        const CommitWork work = *next;
        call(
            [&] { LockDatabaseObject(ExtensionRelationId, work.subject, subject_lock_part, ExclusiveLock); });
        // No COMMIT statement follows the last command of an implicit transaction to make it visible.
        call([] { CommandCounterIncrement(); });
        const LatestSnapshot snapshot;
        work.run();
        call([] { CommandCounterIncrement(); });
    }
}

}  // namespace mdm::pg
