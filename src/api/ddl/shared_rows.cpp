// Changes to the rows that migrations of different tables share, which are put off until commit.
#include "api/ddl/shared_rows.h"
#include "api/ddl/notes.h"
#include "api/entity_rows.h"
#include "api/staleness.h"
#include "catalog/load.h"
#include "pg/at_commit.h"
#include "pg/extension.h"
#include "store/jobs.h"
#include "store/repairs.h"

namespace mdm::api {

void change_publisher_at_commit(int32_t publisher_id, PublisherChange change) {
    pg::at_commit(publisher_id, [publisher_id, change = std::move(change)] {
        // This waits out a transaction that is dropping it, so that no foreign key fails the commit.
        if (pg::query("SELECT FROM mdm_events.publisher WHERE id = $1 FOR KEY SHARE", {publisher_id})
                .rows.empty()) {
            return;
        }
        const catalog::ConfigPtr config = catalog::current_config();
        if (const auto found = config->publishers.find(publisher_id); found != config->publishers.end()) {
            change(*config, found->second);
        }
    });
}

void mark_stale_at_commit(int32_t publisher_id, const std::string& reason) {
    change_publisher_at_commit(publisher_id,
                               [reason](const catalog::Config&, const catalog::Publisher& publisher) {
                                   store::mark_stale(publisher.id, reason);
                               });
}

void mark_reshaped_at_commit(int32_t publisher_id, const std::string& reason) {
    change_publisher_at_commit(publisher_id,
                               [reason](const catalog::Config&, const catalog::Publisher& publisher) {
                                   mark_reshaped(publisher, reason);
                               });
}

void ask_for_repair_at_commit(int32_t publisher_id, const std::string& reason) {
    change_publisher_at_commit(publisher_id,
                               [reason](const catalog::Config&, const catalog::Publisher& publisher) {
                                   store::ask_for_repair(publisher.id, reason);
                               });
}

// It comes after every publisher. Where the lock is taken, the next change to the configuration removes them.
void remove_unused_entities_at_commit() {
    pg::at_commit(UINT32_MAX, [] {
        if (pg::try_lock_configuration()) {
            remove_unused_entities();
        }
    });
}

}  // namespace mdm::api
