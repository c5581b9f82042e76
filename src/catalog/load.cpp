#include "catalog/load.h"

#include <unordered_set>

#include "catalog/config_reader.h"
#include "pg/extension.h"
#include "pg/inheritance.h"
#include "pg/rights.h"
#include "pg/transaction.h"

extern "C" {
#include <utils/inval.h>
#include <utils/snapmgr.h>
}

namespace mdm::catalog {

namespace {

struct Cache {
    ConfigPtr config;
    bool valid = false;
    bool historic = false;
    std::unordered_set<Oid> relations;  // empty while loading, or with no extension: then any change counts
};

// Never destroyed: invalidations can arrive while the process exits.
Cache& cache() {
    static auto* const instance = new Cache();
    return *instance;
}

void invalidate(Datum /*argument*/, Oid relid) {
    Cache& kept = cache();
    if (!OidIsValid(relid) || kept.relations.empty() || kept.relations.contains(relid)) {
        kept.valid = false;
    }
}

ConfigPtr load(std::unordered_set<Oid>& relations) {
    if (!OidIsValid(pg::extension_oid())) {
        return std::make_shared<Config>();
    }
    const pg::Memory scratch;
    const pg::InMemory in_scratch(scratch.get());
    for (bool again = false;; again = true) {
        Reader reader;
        ConfigPtr config = read_config(reader);
        // Columns are looked up in caches, which a rename may have reached before or after our snapshot.
        if (reader.missed_a_name() && reader.whole() && !again) {
            pg::call([] { AcceptInvalidationMessages(); });
            continue;
        }
        relations.insert(reader.tables_read().begin(), reader.tables_read().end());
        // How far a mask reaches also depends on the tables that lie between two entities.
        const bool has_masks = std::ranges::any_of(
            config->publishers, [](const auto& entry) { return !entry.second.masks.empty(); });
        for (const auto& [id, entity] : config->entities) {
            const std::vector<Oid> tables =
                has_masks ? pg::table_and_ancestors(entity.relid) : std::vector<Oid>{entity.relid};
            relations.insert(tables.begin(), tables.end());
        }
        return config;
    }
}

}  // namespace

ConfigPtr load_config() {
    std::unordered_set<Oid> relations;
    return load(relations);
}

ConfigPtr load_config_before_drop(std::vector<uint32_t> dropped_tables) {
    Reader reader(std::move(dropped_tables));
    return read_config(reader);
}

const ConfigPtr& current_config() {
    Cache& kept = cache();
    if (kept.valid && kept.historic == HistoricSnapshotActive() && kept.config) [[likely]] {
        return kept.config;
    }
    static bool registered = false;
    if (!std::exchange(registered, true)) {
        pg::call([] { CacheRegisterRelcacheCallback(invalidate, 0); });
    }
    kept = {.valid = true, .historic = HistoricSnapshotActive()};
    std::unordered_set<Oid> relations;
    kept.config = load(relations);
    kept.relations = std::move(relations);
    return kept.config;
}

bool may_use(const Sink& sink, uint32_t role) {
    return pg::is_administrator(role) ||
           std::ranges::any_of(sink.grantees, [&](Oid grantee) { return pg::acts_as(role, grantee); });
}

}  // namespace mdm::catalog
