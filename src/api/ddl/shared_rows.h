// Changes to the rows that a publisher's tables share, which DDL puts off until its commit: see notes.h.
#pragma once

#include <functional>

#include "catalog/config.h"

namespace mdm::api {

// Nothing is done for a publisher that has been dropped by then.
using PublisherChange = std::function<void(const catalog::Config&, const catalog::Publisher&)>;
void change_publisher_at_commit(int32_t publisher_id, PublisherChange change);
void mark_stale_at_commit(int32_t publisher_id, const std::string& reason);
void mark_reshaped_at_commit(int32_t publisher_id, const std::string& reason);
void ask_for_repair_at_commit(int32_t publisher_id, const std::string& reason);
void remove_unused_entities_at_commit();

}  // namespace mdm::api
