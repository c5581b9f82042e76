// DDL that bears on publications and subscriptions.
#pragma once

#include "api/ddl/notes.h"

namespace mdm::api {

// Warns where the command has made writes to a captured table fail.
void report_identity_conflicts(const Ddl& ddl);

// Commands on publications and subscriptions. `run` runs the statement.
bool is_replication_command(const Node* statement);
void run_replication_command(const Node* statement, const std::function<void()>& run);

}  // namespace mdm::api
