// Reads an entity's existing rows for a backfill, a page at a time in key order, as INSERT events.
#pragma once

#include <memory>
#include <string>

#include "catalog/config.h"
#include "core/chunk.h"

namespace mdm::assemble {

struct Page {
    // The rows that pass the backfill's filter and, taken as INSERTs, those of the handler, the entity and
    // the publisher. Soft-deleted rows are left out. Each has the backfill flag.
    // After include_when has changed, a root outside it is there as its key alone, flagged was_deleted.
    std::shared_ptr<Chunk> chunk;
    std::string last_key;  // of the last row read, packed; the next page starts after it
    size_t rows_read = 0;
    bool finished = false;
};

class Scan {
  public:
    virtual ~Scan() = default;
    // The table by which to estimate how many rows there are.
    virtual uint32_t main_table() const = 0;
    // Reads at most `rows` rows, and fewer if they are large, with a new snapshot. An empty `after`
    // starts at the beginning. Stays usable after it has thrown.
    virtual Page read(const std::string& after, size_t rows, const Transaction& transaction) = 0;
};

// With every_key, a page has only each row's key, and also the rows that a backfill leaves out, with no
// audience. A view's pages always hold keys alone, and ignore this.
enum class Reading : uint8_t { backfill, every_key };

// `filter` may be empty. Throws for a bad one, and for an entity with no key.
std::unique_ptr<Scan> make_scan(const catalog::Config& config, const catalog::Publisher& publisher,
                                int32_t entity_id, const std::string& filter,
                                Reading reading = Reading::backfill);

}  // namespace mdm::assemble
