#include "worker/control/server_settings.h"

#include "core/text.h"
#include "pg/extension.h"
#include "worker/runtime/shmem.h"

extern "C" {
#include <access/xlog.h>
#include <replication/slot.h>
#include <utils/guc.h>
#include <utils/varlena.h>
}

namespace mdm::worker {

namespace {

bool lists_us(const char* setting) {
    return pg::call([&] {
        List* names = NIL;
        SplitDirectoriesString(pstrdup(setting), ',', &names);
        for (int i = 0; i < list_length(names); ++i) {
            if (strcmp(static_cast<const char*>(list_nth(names, i)), pg::extension_name) == 0) {
                return true;
            }
        }
        return false;
    });
}

}  // namespace

std::vector<SettingProblem> server_problems() {
    std::vector<SettingProblem> problems;
    if (wal_level < WAL_LEVEL_LOGICAL) {
        problems.push_back({"wal_level is not logical",
                            "Run ALTER SYSTEM SET wal_level = logical, and restart the server."});
    }
    if (shared() == nullptr) {
        problems.push_back({"mdm_events is not in shared_preload_libraries",
                            "Add mdm_events to shared_preload_libraries, and restart the server."});
    }
    const char* plugins = pg::call([] { return GetConfigOption("output_plugin_libraries", true, false); });
    if (plugins != nullptr && !lists_us(plugins)) {
        problems.push_back({"mdm_events is not in output_plugin_libraries",
                            "Add mdm_events to output_plugin_libraries, and reload the configuration."});
    }
    if (max_replication_slots == 0) {
        problems.push_back(
            {"max_replication_slots is 0", "Set max_replication_slots to 10, and restart the server."});
    }
    return problems;
}

void require_server_settings() {
    if (const std::vector<SettingProblem> problems = server_problems(); !problems.empty()) {
        std::vector<std::string> causes;
        std::vector<std::string> fixes;
        for (const SettingProblem& problem : problems) {
            causes.push_back(problem.problem);
            fixes.push_back(problem.fix);
        }
        throw Error(sqlstate::not_in_prerequisite_state, join(causes, ", and "), join(fixes, " "));
    }
}

}  // namespace mdm::worker
