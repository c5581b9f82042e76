#include "api/master_data/references.h"

#include <set>

#include "api/access.h"
#include "api/entity_rows.h"
#include "api/joins.h"
#include "api/staleness.h"
#include "api/table_keys.h"
#include "assemble/comparison.h"
#include "catalog/load.h"
#include "pg/text.h"

namespace mdm::api {
namespace {

using catalog::Config;
using catalog::Reference;
using catalog::ReferenceKind;

Oid find_target(const Config& config, Oid holder, const Names& via) {
    check_columns(holder, via);
    const pg::Result declared = pg::query(R"(
        SELECT DISTINCT coalesce(pg_partition_root(confrelid), confrelid) FROM pg_constraint,
            LATERAL (SELECT array_agg(attname::text) FROM pg_attribute
                     WHERE attrelid = conrelid AND attnum = ANY (conkey)) a(names)
        WHERE contype = 'f' AND conrelid = $1 AND names @> $2 AND names <@ $2)",
                                          {holder, via});
    std::vector<Oid> candidates;
    for (const pg::ResultRow& row : declared.rows) {
        candidates.push_back(row.oid(0));
    }
    for (const auto& [id, entity] : config.entities) {
        if (declared.rows.empty() && catalog::object_kind(config, id) == catalog::ObjectKind::master) {
            candidates.push_back(entity.relid);
        }
    }
    if (candidates.size() != 1) {
        throw Error(
            sqlstate::undefined_object,
            concat("cannot tell which master ", pg::relation_name(holder), " (", join(via, ", "),
                   ") refers to"),
            R"(Add a foreign key, or name the table: start_master, end_master, or a member's "master".)");
    }
    return candidates.front();
}

// Messages name a row by the text of the key that refers to it, so the two must be written alike.
void check_spelling(const Shape& holder, const std::string& own, const Shape& target,
                    const std::string& key) {
    const Column& one = holder.columns[holder.find(own).value()];
    const Column& other = target.columns[target.find(key).value()];
    if (assemble::equal_means_same_text({holder.relid, &one}, {target.relid, &other}) ||
        (one.type == other.type && one.typmod == other.typmod && one.typmod >= 0)) {
        return;
    }
    pg::report(WARNING,
               concat(titled("column", own), " of ", pg::relation_name(holder.relid),
                      " may spell a key differently from ", pg::relation_name(target.relid)),
               "Write each reference exactly as the key is written.",
               "Keys are told apart by their text, so 1.0 and 1.00 would be two.");
}

Names required_key(const Config& config, Oid relid) {
    Names key = key_columns(config, relid);
    if (key.empty()) {
        throw Error(sqlstate::not_in_prerequisite_state,
                    concat("table ", pg::relation_name(relid), " has no key"),
                    "Add a primary key, or name a key with mdm_events.define_entity.");
    }
    return key;
}

Join join_by(const Config& config, Oid holder, Oid target, const std::optional<Names>& via) {
    try {
        return find_join(config, holder, target, {.via = via});
    } catch (const pg::Error&) {
        throw;
    } catch (const Error& error) {
        // The hints there are about the arguments of add_child.
        const bool unsettled =
            error.code() == sqlstate::ambiguous_column || error.code() == sqlstate::undefined_object;
        throw Error(error.code(), error.message(), unsettled ? "Name the referring columns." : error.hint(),
                    error.detail());
    }
}

// In the order of the target's key.
Names referring_columns(const Config& config, Oid holder, Oid target, const std::optional<Names>& via) {
    const Names key = required_key(config, target);
    const Join found = join_by(config, holder, target, via);
    if (!std::ranges::is_permutation(found.referenced, key)) {
        throw Error(
            sqlstate::invalid_foreign_key,
            concat(pg::relation_name(holder), " (", join(found.referring, ", "),
                   ") does not refer to the key of ", pg::relation_name(target)),
            concat("Make (", join(found.referenced, ", "), ") its key with mdm_events.define_entity."));
    }
    const ShapePtr holder_shape = catalog::shape_of(catalog::default_entity(holder));
    const ShapePtr target_shape = catalog::shape_of(catalog::default_entity(target));
    Names columns;
    for (const std::string& part : key) {
        columns.push_back(
            found.referring[std::ranges::find(found.referenced, part) - found.referenced.begin()]);
        check_spelling(*holder_shape, columns.back(), *target_shape, part);
    }
    return columns;
}

// Ids are left out, so that the same definition made again compares equal.
std::set<std::string> describe(const Config& config, Oid source) {
    std::set<std::string> lines;
    for (const Reference& one : catalog::master_data_of(config).references) {
        if (config.entity(one.source_id).relid == source) {
            lines.insert(concat(static_cast<int>(one.kind), ' ', one.target_id, ' ', one.through_id, ' ',
                                one.master_id, ' ', one.role, ' ', join(names_of(one.via), ","), ' ',
                                join(names_of(one.back_via), ",")));
        }
    }
    return lines;
}

}  // namespace

void store_reference(const ReferenceRequest& request) {
    const catalog::ConfigPtr config = catalog::current_config();
    const bool linked = OidIsValid(request.through);
    const Oid holder = linked ? request.through : request.source;
    const Oid target = OidIsValid(request.target)
                           ? request.target
                           : find_target(*config, holder, request.via.value_or(Names{}));
    if (linked && (holder == request.source || holder == target)) {
        throw Error(sqlstate::invalid_parameter_value,
                    concat("table ", pg::relation_name(holder), " cannot be its own link table"),
                    "Leave out through, and name the referring columns with via.");
    }
    // Other roles' publishers of the source come to send what these two hold.
    if (linked) {
        require_table_owner(holder);
    }
    require_table_reader(target);
    const int32_t source_id = ensure_entity(request.source);
    const int32_t target_id = ensure_entity(target);
    const int32_t through_id = linked ? ensure_entity(holder) : 0;
    required_key(*config, request.source);
    const Names via = referring_columns(*config, holder, target, request.via);
    const Names back_via =
        linked ? referring_columns(*config, holder, request.source, request.back_via) : Names{};
    pg::query(R"(
        INSERT INTO mdm_events.reference (source_id, kind, role, target_id, through_id, via, back_via, master_id)
        VALUES ($1, $2, $3, $4, nullif($5, 0), $6, $7, nullif($8, 0)))",
              {source_id, catalog::reference_kind_names.at(static_cast<size_t>(request.kind)), request.role,
               target_id, through_id, via, back_via, request.master_id});
}

void default_proposal_masters(Oid record) {
    pg::query(R"(
        UPDATE mdm_events.reference r SET master_id = m.id
        FROM mdm_events.entity p, pg_constraint c, pg_attribute a, mdm_events.entity m, mdm_events.reference membership
        WHERE r.kind IN ('record', 'related_record') AND r.master_id IS NULL AND p.id = r.source_id
          AND r.target_id = (SELECT id FROM mdm_events.entity WHERE source = $1)
          AND (a.attrelid, a.attname) = (p.source, coalesce(p.options #>> '{proposal_columns, master_id}', 'master_id'))
          AND (c.contype, c.conrelid, c.confrelid) = ('f', p.source, m.source) AND a.attnum = ANY (c.conkey)
          AND (membership.kind, membership.source_id, membership.target_id) = ('master', r.target_id, m.id))",
              {record});
}

Definition::Definition(const Call& call, std::string_view what, Oid source,
                       std::initializer_list<ReferenceKind> kinds, Oid target)
    : call_(call),
      title_(concat(what, ' ', pg::relation_name(source),
                    OidIsValid(target) ? " in " + pg::relation_name(target) : "")),
      source_(source),
      target_(target) {
    require_table_owner(source);
    for (const Reference& reference : catalog::master_data_of(before()).references) {
        if (before().entity(reference.source_id).relid == source &&
            std::ranges::count(kinds, reference.kind) > 0 &&
            (!OidIsValid(target) || before().entity(reference.target_id).relid == target)) {
            earlier_.push_back(&reference);
        }
    }
}

bool Definition::begin_define() {
    if (call_.flag("if_not_exists") && skip_existing(!earlier_.empty(), true, title_)) {
        return false;
    }
    remove();
    return true;
}

bool Definition::begin_undefine() {
    if (skip_missing(!earlier_.empty(), call_.flag("if_exists"), title_)) {
        return false;
    }
    if (earlier_.empty()) {
        throw Error(sqlstate::undefined_object, title_ + " does not exist",
                    "The views memberships, proposals, relations and interactions show what is defined.");
    }
    remove();
    return true;
}

void Definition::remove() {
    for (const Reference* reference : earlier_) {
        pg::query("DELETE FROM mdm_events.reference WHERE id = $1", {reference->id});
    }
}

void Definition::finish() {
    std::vector<const catalog::Publisher*> covering;
    for (const auto& [id, publisher] : before().publishers) {
        const bool covers = std::ranges::any_of(before().entities_of(publisher), [&](int32_t entity_id) {
            return before().entity(entity_id).relid == (OidIsValid(target_) ? target_ : source_);
        });
        if (covers) {
            change_.touch_publisher(id);
            covering.push_back(&publisher);
        }
    }
    change_.finish();
    const catalog::ConfigPtr now = catalog::current_config();
    const bool relinked = describe(before(), source_) != describe(*now, source_);
    // define_proposals also names the entity, and maps its columns.
    const catalog::Entity* old = before().find_entity(source_);
    const catalog::Entity* entity = now->find_entity(source_);
    const bool redefined =
        old != nullptr && entity != nullptr && (old->name != entity->name || old->options != entity->options);
    for (const catalog::Publisher* publisher : covering) {
        if (redefined ||
            (relinked && (publisher->publishes_membership() || publisher->publishes_objects()))) {
            mark_reshaped(*publisher, concat("the ", title_, " changed"));
        }
    }
}

}  // namespace mdm::api
