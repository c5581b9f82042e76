// Looks masters up by their packed keys, with the current role's rights.
#pragma once

#include "assemble/key_lookup.h"
#include "catalog/load.h"
#include "catalog/merge_history.h"
#include "expr/filter.h"
#include "pg/scan.h"

namespace mdm::api {

class MasterRows {
  public:
    using Keys = catalog::MergeHistory::Keys;
    // Whether the transaction's own changes are seen.
    enum class When : uint8_t { now, before_own_changes };

    // Throws for a table that has no entity.
    explicit MasterRows(Oid relid);

    const catalog::ConfigPtr& config() const { return config_; }
    const catalog::Entity& entity() const { return entity_; }
    catalog::MergeHistory history() const { return catalog::MergeHistory(entity_.id); }
    void require_master() const;

    // The key as its row spells it, soft-deleted or not, in the transaction's snapshot.
    std::optional<std::string> spelling(std::string_view key, When when);
    // Those that have a row which is not soft-deleted. Like the history, it sees all that has committed,
    // unless it is given a snapshot.
    std::set<std::string> live_among(const Keys& keys, When when = When::now, Snapshot snapshot = nullptr);

    std::string json(std::string_view key) const;
    // 'person {"id":7}'
    std::string title(std::string_view key) const { return concat(entity_.name, ' ', json(key)); }

  private:
    using Visit = std::function<void(uint32_t index, std::string_view spelling, const pg::Datums& row)>;
    void find(std::span<const std::string_view> keys, Snapshot snapshot, When when, const Visit& visit);

    catalog::ConfigPtr config_;
    const catalog::Entity& entity_;
    ShapePtr shape_;
    // These are made when they are first needed.
    std::optional<expr::RowFilter> deleted_when_;
    std::optional<assemble::Probe> probe_;
    std::optional<pg::RowEncoder> key_encoder_;
};

// Whether the entity has merges that stand, and if so, whether their keys are spelled as its present key
// would be.
enum class MergeKeys : uint8_t { none, fit, differ };
MergeKeys merge_keys_of(const catalog::Entity& entity);

// Whether the current role may read all of the table's rows.
bool may_read_all(Oid relid);

}  // namespace mdm::api
