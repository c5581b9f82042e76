// Keeps the workers out of a database while a session needs it to itself.
#pragma once

#include <cstdint>

namespace mdm::worker {

// Stops the workers of this or another database, and keeps them away until the transaction ends: before DROP
// EXTENSION, and before a database is dropped, copied, renamed or moved.
void release_database(uint32_t database);
// When a transaction has ended: lets back those that it kept away.
void release_holds();

}  // namespace mdm::worker
