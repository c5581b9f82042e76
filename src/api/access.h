// Finds objects by name, and decides who may do what with them. Every check is of the current role.
#pragma once

#include "api/call.h"
#include "catalog/config.h"

namespace mdm::api {

// A superuser, or a member of the extension's owner.
bool is_administrator();
// `action` completes "permission denied to ...".
void require_administrator(std::string_view action);
// A member of the handler's owner, or an administrator: may change it and read its payloads.
bool may_manage(const catalog::Handler& handler);
// Also members of pg_monitor: may see its counters and states.
bool may_monitor(const catalog::Handler& handler);
void require_table_owner(Oid relid);
void require_table_reader(Oid relid);

// Each throws for an unknown name, and for an object that the role may not manage (a sink: use).
const catalog::Handler& handler_named(const catalog::Config& config, std::string_view name);
const catalog::Publisher& publisher_named(const catalog::Config& config, std::string_view name);
const catalog::Sink& sink_named(const catalog::Config& config, std::string_view name);
// The same for the name in this argument, but null where the call's if_exists lets a missing one pass.
const catalog::Handler* handler_to_change(const Call& call, const catalog::Config& config,
                                          const char* argument);
const catalog::Publisher* publisher_to_change(const Call& call, const catalog::Config& config,
                                              const char* argument);

// In any letter case.
bool is_built_in_sink(std::string_view name);

// For if_exists and if_not_exists: true, after a notice, where the call is to do nothing. `what` is
// 'handler "crm"'. skip_existing throws for a duplicate that is not allowed for.
bool skip_missing(bool exists, bool if_exists, std::string_view what);
bool skip_existing(bool exists, bool if_not_exists, std::string_view what);

// 'handler "crm"'
std::string titled(std::string_view kind, std::string_view name);

}  // namespace mdm::api
