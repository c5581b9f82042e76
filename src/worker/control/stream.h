// The life of a database's stream. What a SQL function asks for takes effect when its transaction commits.
#pragma once

#include "catalog/config.h"

namespace mdm::worker {

// Call before the transaction's first write, holding the configuration lock. Makes the database's slot if it
// has none and the transaction allows it; else raises a notice and leaves that to the capture worker. A slot
// that is not needed after all, as after a rollback or the last drop_handler, is dropped by the worker.
void ensure_stream();
// A new handler or publisher starts here. Enabling a publisher again needs neither.
void start_handler(int32_t handler_id);
void start_publisher(int32_t publisher_id);

void replay(const catalog::Publisher& publisher, Instant since);
// Accepts a gap, or starts a restored handler. Call before the transaction's first write.
void resync(const catalog::Config& config, const catalog::Handler& handler);

std::string slot_name(uint32_t database);

// Why this server and its slot cannot carry the stream on without a gap; empty if they can. Not on a standby.
std::string stream_problem();

// The rest is for the capture worker.

// Outside a transaction, once stream_problem() has found none: records that the stream is this server's.
void claim_stream();
// Makes the slot that a transaction which had already written could not.
void start_late_stream(const catalog::Config& config);
// Drops the slot and the stored events. Does nothing while a session is changing the configuration.
void tear_down_stream();

}  // namespace mdm::worker
