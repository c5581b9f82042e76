// define_entity and undefine_entity.
#include "api/access.h"
#include "api/column_names.h"
#include "api/entity_rows.h"
#include "api/master_data/master_rows.h"
#include "api/reconfiguration.h"
#include "api/row_change.h"
#include "api/staleness.h"
#include "api/table_keys.h"
#include "catalog/load.h"
#include "catalog/master_data.h"
#include "core/columns.h"
#include "core/options.h"
#include "pg/text.h"
#include "store/repairs.h"

namespace mdm::api {
namespace {

// The others come from the event alone.
bool is_mappable(Meta meta) {
    return meta >= Meta::creation_date || (meta >= Meta::operation_type && meta <= Meta::correlation_id);
}

void set_meta(const Call& call, RowChange& row, Oid relid, const std::string& what) {
    std::vector<std::string_view> mappable;
    for (size_t i = 0; i < meta_names.size(); ++i) {
        if (is_mappable(static_cast<Meta>(i))) {
            mappable.push_back(meta_names[i]);
        }
    }
    const std::string given = call.optional_text("meta").value_or("{}");
    if (!given.starts_with('{')) {
        throw Error(sqlstate::invalid_parameter_value, concat("meta of ", what, " must be a JSON object"),
                    R"(Map meta columns to the table's: '{"source_id": "src_id"}'.)");
    }
    const Options mapping(given, concat("meta of ", what));
    Names names;
    Names columns;
    for (const std::string& key : mapping.keys()) {
        const std::string name = keyword("meta column", key, mappable);
        if (std::ranges::find(names, name) != names.end()) {
            throw Error(sqlstate::duplicate_column, concat(titled("meta column", name), " is mapped twice"),
                        "Map it once.");
        }
        if (const auto column = mapping.text(key)) {
            check_columns(relid, {*column});
            names.push_back(name);
            columns.push_back(*column);
        }
    }
    row.set("meta_names", names);
    row.set("meta_columns", columns);
}

// The columns in "{first_name} {last_name}".
Names label_columns(const std::string& label) {
    Names columns;
    for (size_t open = label.find('{'); open != std::string::npos; open = label.find('{', open + 1)) {
        if (const size_t close = label.find('}', open); close != std::string::npos) {
            columns.emplace_back(label.substr(open + 1, close - open - 1));
        }
    }
    return columns;
}

// By its references, which go with their records' table, and not by its options, which stay.
bool holds_proposals(const catalog::Config& config, const catalog::Entity* entity) {
    return entity != nullptr && catalog::object_kind(config, entity->id) == catalog::ObjectKind::proposal;
}

// What define_proposals has said of the table, as options.
std::string proposal_options(const catalog::Entity& entity) {
    const auto columns = Options(entity.options, entity.name).json("proposal_columns");
    return concat(R"({"proposal_columns": )", columns.value_or("{}"), "}");
}

void set_options(const Call& call, RowChange& row, std::string_view kept, const std::string& what) {
    const Oid relid = call.table("source");
    row.merge_options(kept);
    const Options options(call.text("options"), what);
    row.set("on_truncate", options.keyword("on_truncate", {"rows", "table"}).value_or("rows"));
    for (const char* label : {"label", "secondary_label"}) {
        for (const std::string& column : label_columns(options.text(label).value_or(""))) {
            check_columns(relid, {column});
        }
    }
    for (const auto& [field, column] : options.text_map("fields")) {
        check_columns(relid, {column});
    }
    options.refuse_unknown();
}

void set_key(const Call& call, RowChange& row, Oid relid, const std::string& what) {
    const std::optional<Names> key = call.optional_texts("key");
    if (key && (key->empty() || key->size() > INDEX_MAX_KEYS)) {
        throw Error(sqlstate::invalid_parameter_value,
                    concat("the key of ", what, " must have from 1 to ", INDEX_MAX_KEYS, " columns"),
                    "Leave it out to use the primary key.");
    }
    check_columns(relid, key.value_or(Names{}));
    row.set("key", key);
    if (key && !is_unique(relid, *key, true)) {
        pg::report(
            WARNING, concat("nothing keeps the key of ", what, " unique and not null"),
            "Make its columns NOT NULL and give them a unique index. Rows that share a key are taken for "
            "one, and a backfill can miss them.");
    }
}

// A name that is in use stays, whatever the table is called now, unless it was chosen for another layer.
std::string name_for(const Call& call, const catalog::Entity* old, Layer layer, const std::string& view) {
    const Oid relid = call.table("source");
    if (const auto name = call.optional_text("name")) {
        check_name("entity", *name, max_entity_name);
        skip_existing(entity_name_taken(*name, relid, layer, view), false, titled("entity", *name));
        return *name;
    }
    if (old != nullptr && (old->defined || (old->layer == layer && old->master_view == view)) &&
        !entity_name_taken(old->name, relid, layer, view)) {
        return old->name;
    }
    return default_entity_name(relid, layer, view);
}

// The history holds the values of the old key, which under another would name other masters.
void check_key_of_merges(const catalog::Entity& old, const catalog::Entity& entity) {
    const Names key = key_columns(*catalog::current_config(), entity.relid);
    const ShapePtr old_shape = catalog::shape_of(old);
    const Names old_key = names_of(references_to(*old_shape, old_shape->key));
    if (key != old_key && merge_keys_of(old) == MergeKeys::fit) {
        throw Error(
            sqlstate::not_in_prerequisite_state,
            concat("cannot change the key of ", titled("entity", old.name), " while merges of it stand"),
            concat("Keep key => '{", join(old_key, ", "),
                   "}', or end the merges with mdm_events.record_unmerge."),
            "The merges are recorded by that key.");
    }
}

// Its publishers are set up again, and are stale if its rows are now published differently.
void finish_definition(Reconfiguration& change, int32_t id) {
    change.touch_entity(id);
    change.finish();
    const catalog::ConfigPtr config = catalog::current_config();
    if (!change.before().entities.contains(id) || !config->entities.contains(id)) {
        return;
    }
    const catalog::Entity& old = change.before().entity(id);
    const catalog::Entity& entity = config->entity(id);
    check_key_of_merges(old, entity);
    if (catalog::shape_of(old)->bytes == catalog::shape_of(entity)->bytes && old.options == entity.options &&
        old.deleted_when.text == entity.deleted_when.text &&
        old.active_when.text == entity.active_when.text) {
        return;
    }
    const std::string reason = concat("the definition of ", titled("entity", entity.name), " changed");
    const bool loses_keys = catalog::shape_of(old)->key != catalog::shape_of(entity)->key ||
                            old.deleted_when.text != entity.deleted_when.text;
    for (const auto& [publisher_id, publisher] : config->publishers) {
        if (config->covers(publisher, id)) {
            mark_reshaped(publisher, reason);
            // An Avro key's schema is named after its entity.
            if ((loses_keys || (old.name != entity.name && has_avro_keys(publisher))) &&
                (publisher.root_id == id || config->keys_depend_on(publisher, id))) {
                store::ask_for_repair(publisher_id, reason);
            }
        }
    }
}

void refuse_proposals(const catalog::Config& config, const catalog::Entity* entity) {
    if (holds_proposals(config, entity)) {
        throw Error(sqlstate::wrong_object_type,
                    concat(titled("entity", entity->name), " was given to define_proposals"),
                    "Call mdm_events.undefine_proposals.");
    }
}

void define_entity(const Call& call) {
    call.require({"layer", "options"});
    const Oid relid = call.table("source");
    require_table_owner(relid);
    Reconfiguration change;
    const catalog::Entity* old = change.before().find_entity(relid);
    if (old != nullptr && old->defined && call.flag("if_not_exists")) {
        skip_existing(true, true, titled("entity", old->name));
        return;
    }
    const Layer given = *parse_keyword<Layer>(layer_names, keyword("layer", call.text("layer"), layer_names));
    const bool proposals = holds_proposals(change.before(), old);
    const Layer layer = given == Layer::instance && proposals ? Layer::match_proposal : given;
    if (layer == Layer::master) {
        refuse_proposals(change.before(), old);
    }
    const std::optional<std::string> view = call.optional_text("master_view");
    if (view) {
        check_name("master view", *view);
        if (layer != Layer::master) {
            throw Error(sqlstate::invalid_parameter_value, "only a master entity has a master_view",
                        "Add layer => 'master'.");
        }
    }
    const int32_t id = ensure_entity(relid);
    const std::string name = name_for(call, old, layer, view.value_or(""));
    const std::string what = titled("entity", name);

    RowChange row(call, "entity");
    row.set("defined", true);
    row.set("name", name);
    row.set("layer", name_of(layer));
    row.set("master_view", view);
    set_key(call, row, relid, what);
    set_meta(call, row, relid, what);
    set_options(call, row, proposals ? proposal_options(*old) : "{}", what);
    row.update(id);
    for (const char* purpose : {"deleted_when", "active_when"}) {
        store_expression(purpose, {.entity_id = id}, call.optional_text(purpose).value_or(""));
    }
    const catalog::Entity entity = catalog::current_config()->entity(id);
    Names named = names_of(entity.key);
    for (const auto& [meta, column] : entity.meta) {
        named.push_back(column.name);
    }
    confirm_columns(entity, named);
    finish_definition(change, id);
}

void undefine_entity(const Call& call) {
    const Oid relid = call.table("source");
    require_table_owner(relid);
    Reconfiguration change;
    const catalog::Entity* entity = change.before().find_entity(relid);
    const bool defined = entity != nullptr && entity->defined;
    const std::string what = concat("a definition of table ", pg::relation_name(relid));
    if (skip_missing(defined, call.flag("if_exists"), what)) {
        return;
    }
    if (!defined) {
        throw Error(sqlstate::undefined_object, what + " does not exist",
                    "The view mdm_events.entities shows which tables are defined.");
    }
    refuse_proposals(change.before(), entity);
    pg::query(R"(
        UPDATE mdm_events.entity
        SET (defined, layer, master_view, key, meta_names, meta_columns, on_truncate, options, name)
        = (DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT, $2)
        WHERE id = $1)",
              {entity->id, default_entity_name(relid)});
    for (const char* purpose : {"deleted_when", "active_when"}) {
        store_expression(purpose, {.entity_id = entity->id}, "");
    }
    finish_definition(change, entity->id);
}

}  // namespace

MDM_SQL_COMMAND(define_entity)
MDM_SQL_COMMAND(undefine_entity)

}  // namespace mdm::api
