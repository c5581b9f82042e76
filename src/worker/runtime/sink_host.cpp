#include "worker/runtime/sink_host.h"

#include "pg/fence.h"
#include "pg/settings.h"

namespace mdm::worker {

const sink::Host& sink_host() {
    static auto* const host = new sink::Host{pg::read_secret, pg::secret_path,
                                             [](std::string_view line) { pg::report(LOG, line); }};
    host->file_directory = pg::settings.file_directory;
    return *host;
}

}  // namespace mdm::worker
