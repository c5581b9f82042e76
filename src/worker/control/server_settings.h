// The server's settings that capture depends on.
#pragma once

#include <string>
#include <vector>

namespace mdm::worker {

// What stops this server from capturing, each with its fix; empty if nothing does.
struct SettingProblem {
    std::string problem;
    std::string fix;
};
std::vector<SettingProblem> server_problems();

// Throws, with all of them.
void require_server_settings();

}  // namespace mdm::worker
