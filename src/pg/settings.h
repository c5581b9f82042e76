// The mdm_events.* settings.
#pragma once

#include <string>
#include <string_view>

#include "core/event.h"

namespace mdm::pg {

struct Settings {
    bool enabled = true;
    bool set_replica_identity = true;
    int max_delivery_workers = 4;
    int max_store_size_mb = 20 * 1024;
    int max_document_size_kb = 64 * 1024;
    int max_row_size_kb = 256 * 1024;
    int filter_timeout_ms = 1000;
    char* secret_directory = nullptr;
    char* file_directory = nullptr;

    size_t max_document_bytes() const { return static_cast<size_t>(max_document_size_kb) * 1024; }
};
extern Settings settings;

void define_settings();

// What the context settings say now.
Context current_context();
// Rises whenever one of them is assigned.
uint64_t context_generation();

// The path of a file in mdm_events.secret_directory. Throws for a name that is not a plain file name, and if
// the setting is empty.
std::string secret_path(std::string_view name);
// Its contents, without a byte order mark or the line break at the end.
std::string read_secret(std::string_view name);

}  // namespace mdm::pg
