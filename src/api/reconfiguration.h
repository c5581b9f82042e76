// One change to the configuration: lock, write rows, then finish(), which checks the result.
#pragma once

#include <set>

#include "api/call.h"
#include "catalog/config.h"

namespace mdm::api {

class Reconfiguration {
  public:
    // Takes the configuration lock.
    Reconfiguration();

    // The configuration as it was then.
    const catalog::Config& before() const { return *before_; }

    // Ask for these publishers to be set up again.
    void touch_publisher(int32_t publisher_id) { touched_.insert(publisher_id); }
    void touch_handler(int32_t handler_id);
    void touch_entity(int32_t entity_id);

    // Each table that a handler newly captures is checked against its owner's rights and given its replica
    // identity. New filters are bound. Publishers that are touched, or cover other tables than before, are
    // set up. Unused entities are removed.
    void finish();

  private:
    catalog::ConfigPtr before_;
    std::set<int32_t> touched_;
};

// For a call that will name columns of this publisher's tables, or else this handler's. Make it before taking
// the configuration lock, so that waiting for a migration holds up no other call, the migration's own
// included.
void lock_tables_ahead(std::string_view handler_name, std::string_view publisher_name = {});

}  // namespace mdm::api
