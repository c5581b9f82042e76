// The rows of the views status and capture_status.
#include "api/call.h"
#include "api/operate/health.h"
#include "catalog/load.h"

namespace mdm::api {
MDM_SQL_FUNCTION(status) {
    const catalog::ConfigPtr config = catalog::current_config();
    RowSet rows(fcinfo);
    for (const PublisherHealth& health : publisher_health(*config, capture_health(*config))) {
        rows.add({health.handler->name, health.publisher->name, name_of(health.state), health.pending_events,
                  health.oldest_pending_age, health.published, health.dead_letters,
                  null_if_empty(health.error), health.next_retry_at, null_if_empty(health.hint)});
    }
    return RowSet::done();
}

MDM_SQL_FUNCTION(capture_status) {
    const catalog::ConfigPtr config = catalog::current_config();
    const CaptureHealth health = capture_health(*config);
    const int32_t pid = health.activity.capture_pid;
    RowSet(fcinfo).add({name_of(health.state), health.slot, pid != 0 ? std::optional(pid) : std::nullopt,
                        health.captured_lsn ? std::optional(pg::Lsn{*health.captured_lsn}) : std::nullopt,
                        health.lag_bytes, health.retained_wal_bytes, health.store_bytes,
                        health.max_store_bytes, static_cast<int64_t>(health.activity.captured_events),
                        null_if_empty(health.error), null_if_empty(health.hint)});
    return RowSet::done();
}

}  // namespace mdm::api
