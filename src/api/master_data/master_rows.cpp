#include "api/master_data/master_rows.h"

#include "api/access.h"
#include "api/table_keys.h"
#include "assemble/tree_tables.h"
#include "catalog/master_data.h"
#include "core/event_json.h"
#include "pg/rights.h"
#include "pg/text.h"
#include "pg/transaction.h"

extern "C" {
#include <utils/acl.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/snapmgr.h>
}

namespace mdm::api {
namespace {

Error not_a_master(Oid relid) {
    return {sqlstate::wrong_object_type, concat("table ", pg::relation_name(relid), " is not a master"),
            "Call mdm_events.define_membership, or define_entity with layer => 'master'."};
}

const catalog::Entity& entity_of_master(const catalog::Config& config, Oid relid) {
    const catalog::Entity* entity = config.find_entity(relid);
    if (entity == nullptr) {
        throw not_a_master(relid);
    }
    return *entity;
}

}  // namespace

MasterRows::MasterRows(Oid relid)
    : config_(catalog::current_config()),
      entity_(entity_of_master(*config_, relid)),
      shape_(catalog::shape_of(entity_)) {}

void MasterRows::require_master() const {
    if (!catalog::is_master(*config_, entity_.id)) {
        throw not_a_master(entity_.relid);
    }
}

std::string MasterRows::json(std::string_view key) const {
    Buffer text;
    append_key_object(text, *shape_, key);
    return std::string(text.view());
}

std::optional<std::string> MasterRows::spelling(std::string_view key, When when) {
    std::optional<std::string> found;
    find({&key, 1}, pg::call([] { return GetTransactionSnapshot(); }), when,
         [&](uint32_t, std::string_view spelled, const pg::Datums&) { found = spelled; });
    return found;
}

std::set<std::string> MasterRows::live_among(const Keys& keys, When when, Snapshot snapshot) {
    std::set<std::string> live;
    if (keys.empty() || shape_->key.empty()) {
        return live;
    }
    if (!deleted_when_ && !entity_.deleted_when.text.empty()) {
        deleted_when_.emplace(entity_.deleted_when, "deleted_when of " + titled("entity", entity_.name),
                              *shape_);
        probe_.reset();
    }
    const std::vector<std::string_view> views(keys.begin(), keys.end());
    find(views, snapshot != nullptr ? snapshot : pg::call([] { return GetLatestSnapshot(); }), when,
         [&](uint32_t index, std::string_view spelled, const pg::Datums& row) {
             if (spelled == keys[index] && !(deleted_when_ && deleted_when_->test(row))) {
                 live.insert(keys[index]);
             }
         });
    return live;
}

void MasterRows::find(std::span<const std::string_view> keys, Snapshot snapshot, When when,
                      const Visit& visit) {
    pg::call([&] {
        PushCopiedSnapshot(snapshot);
        if (when == When::before_own_changes) {
            GetActiveSnapshot()->curcid = FirstCommandId;
        }
    });
    if (!probe_) {
        const ShapePtr key = project(*shape_, shape_->key);
        std::vector<assemble::Comparison> comparisons;
        for (const Column& column : key->columns) {
            const assemble::TableColumn own{entity_.relid, &column};
            comparisons.push_back(assemble::equality(own, own, assemble::Referenced::column));
        }
        std::vector<int16_t> attnums = assemble::attnums_of(*key);
        if (deleted_when_) {
            std::ranges::copy(deleted_when_->attnums(), std::back_inserter(attnums));
        }
        key_encoder_.emplace(key);
        probe_.emplace(*shape_, comparisons, attnums);
    }
    const pg::LocalSettings settings;
    pg::pin_output_settings(false);
    Buffer spelled;
    probe_->run(keys, [&](uint32_t index, const pg::Datums& row) {
        spelled.clear();
        key_encoder_->encode(row, spelled);
        visit(index, spelled.view(), row);
        return true;
    });
    pg::call([] { PopActiveSnapshot(); });
}

// The oldest stands for all, since a change to the key leaves every earlier merge behind.
MergeKeys merge_keys_of(const catalog::Entity& entity) {
    const std::optional<std::string> loser = catalog::MergeHistory(entity.id).oldest_standing_loser();
    if (!loser) {
        return MergeKeys::none;
    }
    const ShapePtr shape = catalog::shape_of(entity);
    const std::vector<Value> values = unpack_values(*loser);
    if (values.size() != shape->key.size()) {
        return MergeKeys::differ;
    }
    Buffer json;
    append_key_object(json, *shape, *loser);
    std::string packed;
    const auto error = pg::attempt([&] { packed = packed_key_of(entity, jsonb_param(json.view()).value); });
    const auto same = [](const Value& one, const Value& other) {
        // Arrays and objects have more than one spelling.
        return one == other || (std::string_view("[{").find(one.json().front()) != std::string_view::npos &&
                                one.json().front() == other.json().front());
    };
    return !error && std::ranges::equal(values, unpack_values(packed), same) ? MergeKeys::fit
                                                                             : MergeKeys::differ;
}

bool may_read_all(Oid relid) {
    return pg::read_access(GetUserId(), relid) == pg::ReadAccess::whole;
}

}  // namespace mdm::api
