// Memberships, relations, interactions and proposals. Each is a few references from one table to another.
#pragma once

#include <array>
#include <map>
#include <string_view>
#include <vector>

#include "catalog/config.h"

namespace mdm::catalog {

class Reader;

// What the target is to the source.
enum class ReferenceKind : uint8_t { master, start, end, member, record, related_record };
inline constexpr auto reference_kind_names =
    std::to_array<std::string_view>({"master", "start", "end", "member", "record", "related_record"});

struct Reference {
    int32_t id = 0;
    ReferenceKind kind = ReferenceKind::master;
    std::string role;  // of a member
    int32_t source_id = 0;
    int32_t target_id = 0;
    int32_t through_id = 0;  // a link table; 0 for none
    int32_t master_id = 0;   // of a proposal: the kind of master that it is about; 0 for every kind
    ColumnList via;          // of the holder, in the order of the target's key
    ColumnList back_via;     // of the link table, in the order of the source's key

    int32_t holder_id() const { return through_id != 0 ? through_id : source_id; }
};

using References = std::vector<const Reference*>;

// Why capture follows a master's membership: the enabled publishers, of running handlers, that need it.
struct Tracking {
    bool announced = false;  // a match360 publisher has it as its root
};

struct MasterData {
    std::vector<Reference> references;    // by id
    std::map<int32_t, Tracking> tracked;  // by the master's entity
    // Likewise: the running publishers that are told of record_merge and record_unmerge.
    std::map<int32_t, std::vector<int32_t>> merge_publishers;

    References from(int32_t source_id, ReferenceKind kind) const;
    // The memberships of a master.
    References members_of(int32_t master_id) const;
};

const MasterData& master_data_of(const Config& config);

// What an entity is to format `reltio`.
enum class ObjectKind : uint8_t { none, master, relation, interaction, proposal };
ObjectKind object_kind(const Config& config, int32_t entity_id);
inline bool is_master(const Config& config, int32_t entity_id) {
    return object_kind(config, entity_id) == ObjectKind::master;
}
// The master whose keys its documents have, as its root or as the root table of its view; else 0.
int32_t documented_master(const Config& config, const Publisher& publisher);
// Whether it sends documents whose root is a master, and no filter or scope keeps any change of a root from
// it.
bool documents_every_master(const Config& config, const Publisher& publisher);
// Where an object refers to masters: a relation's start and end, or an interaction's members.
References ends_of(const Config& config, int32_t entity_id);

inline constexpr auto proposal_column_names = std::to_array<std::string_view>(
    {"type", "confidence", "master_id", "related_master_id", "origin", "match_rule_name", "is_rejected",
     "record_id", "related_record_id", "match_quality", "eng_active"});
// The column of a proposal table that has a standard name's meaning. It may not exist.
std::string proposal_column(const Entity& proposals, std::string_view standard_name);

// Sets Config::master_data, and the implied_entities of match360 and reltio publishers. The handlers,
// publishers and filters are read already.
void read_master_data(Reader& reader, Config& config);

}  // namespace mdm::catalog
