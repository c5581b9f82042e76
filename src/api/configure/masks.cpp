// Masks: which columns a publisher hides, and how.
#include "api/access.h"
#include "api/capturable.h"
#include "api/entity_rows.h"
#include "api/reconfiguration.h"
#include "api/staleness.h"
#include "api/table_keys.h"
#include "catalog/load.h"
#include "catalog/mask_reach.h"
#include "pg/text.h"
#include "store/repairs.h"

namespace mdm::api {
namespace {

using catalog::Config;
using catalog::mask_method_names;
using catalog::Publisher;

void check_mask_secret(const std::string& method, const std::optional<std::string>& file) {
    if ((method == "hmac") != file.has_value()) {
        throw Error(sqlstate::invalid_parameter_value,
                    file ? "only the method hmac takes a secret_file" : "the method hmac needs a secret_file",
                    "An hmac mask takes its key from a file in mdm_events.secret_directory.");
    }
    // Hashes of known values would let a role guess at a sink's password offline.
    if (file && !file->starts_with("mask") && !is_administrator()) {
        throw Error(sqlstate::insufficient_privilege,
                    concat("permission denied for ", titled("secret", *file)),
                    R"(Only an administrator can use a file whose name does not start with "mask".)");
    }
}

const catalog::Mask* find_mask(const Config& config, const Publisher& publisher, Oid relid,
                               std::string_view column) {
    const catalog::Entity* entity = config.find_entity(relid);
    const auto found = std::ranges::find_if(publisher.masks, [&](const catalog::Mask& mask) {
        return entity != nullptr && mask.entity_id == entity->id && mask.column.name == column;
    });
    return found == publisher.masks.end() ? nullptr : &*found;
}

// The rows for the column's former names go with it, unless another column has taken the name.
void delete_mask(const Publisher& publisher, int32_t entity_id, Oid relid, const std::string& column) {
    pg::query(R"(
        DELETE FROM mdm_events.masked m USING mdm_events.masked named
        WHERE (named.publisher_id, named.entity_id, named.column_name) = ($1, $2, $4)
          AND (m.publisher_id, m.entity_id, m.relid, m.attnum) = ($1, $2, named.relid, named.attnum)
          AND (m.column_name = $4 OR m.attnum <> 0 AND NOT EXISTS (
              SELECT FROM pg_attribute WHERE attrelid = $3 AND attname = m.column_name)))",
              {publisher.id, entity_id, relid, column});
}

// The rows for the column's former names get the new method too.
void change_mask(const std::vector<pg::Param>& mask) {
    pg::query(R"(
        UPDATE mdm_events.masked m SET method = $4, secret_file = $5 FROM mdm_events.masked named
        WHERE (named.publisher_id, named.entity_id, named.column_name) = ($1, $2, $3)
          AND (m.publisher_id, m.entity_id, m.relid, m.attnum) = ($1, $2, named.relid, named.attnum)
          AND (m.column_name = $3 OR m.attnum <> 0 AND NOT EXISTS (
              SELECT FROM pg_attribute WHERE attrelid = $6 AND attname = m.column_name)))",
              mask);
}

void note_new_masks(const catalog::Config& before, const Publisher& old) {
    mark_reshaped(old, "its masks changed");
    const catalog::ConfigPtr now = catalog::current_config();
    const auto effect = [](const catalog::Mask& mask) {
        return std::tie(mask.column.name, mask.method, mask.secret_file);
    };
    if (!std::ranges::equal(catalog::key_masks(before, old),
                            catalog::key_masks(*now, now->publishers.at(old.id)), {}, effect, effect)) {
        store::ask_for_repair(old.id, "the masks of its key changed");
    }
}

void mask(const Call& call) {
    const Oid relid = call.table("source");
    const std::string column = call.text("column_name");
    const std::string method = keyword("mask method", call.text("method"), mask_method_names);
    const std::optional<std::string> secret_file = call.optional_text("secret_file");
    Reconfiguration change;
    const Publisher& publisher = publisher_named(change.before(), call.text("publisher"));
    check_readable(change.before().handler_of(publisher), relid);
    if (publisher.root_is_view && relid != change.before().entity(publisher.root_id).relid) {
        throw Error(sqlstate::wrong_object_type,
                    concat(titled("publisher", publisher.name), " publishes the columns of view ",
                           pg::relation_name(change.before().entity(publisher.root_id).relid)),
                    "Mask each column of the view that shows the value, or leave it out of the view.");
    }
    const int32_t entity_id = publisher.root_is_view ? publisher.root_id : ensure_entity(relid);
    check_columns(relid, {column});
    check_mask_secret(method, secret_file);
    // With no root, a table can be masked ahead of the watch that brings it in.
    if (publisher.root_id != 0 && !change.before().covers(publisher, entity_id)) {
        throw Error(sqlstate::undefined_object,
                    concat("table ", pg::relation_name(relid), " is not in the tree of ",
                           titled("publisher", publisher.name)),
                    "Add it and mask it in one transaction.");
    }
    // A new entity may have inherited masks.
    const catalog::ConfigPtr config = catalog::current_config();
    const catalog::Mask* old = find_mask(*config, config->publishers.at(publisher.id), relid, column);
    if (old != nullptr && mask_method_names.at(static_cast<size_t>(old->method)) == method &&
        old->secret_file == secret_file.value_or("")) {
        return;
    }
    const std::vector<pg::Param> values{publisher.id, entity_id, column, method, secret_file, relid};
    if (old != nullptr) {
        change_mask(values);
    } else {
        pg::query(R"(
            INSERT INTO mdm_events.masked SELECT $1, $2, $3, $4, $5, attrelid, attnum
            FROM pg_attribute WHERE attrelid = $6 AND attname = $3)",
                  values);
    }
    change.touch_publisher(publisher.id);
    change.finish();
    note_new_masks(change.before(), publisher);
}

void unmask(const Call& call) {
    const Oid relid = call.table("source");
    const std::string column = call.text("column_name");
    Reconfiguration change;
    const Publisher* publisher = publisher_to_change(call, change.before(), "publisher");
    if (publisher == nullptr) {
        return;
    }
    const catalog::Mask* old = find_mask(change.before(), *publisher, relid, column);
    const std::string what = concat("a mask on ", titled("column", column), " of ", pg::relation_name(relid),
                                    " in ", titled("publisher", publisher->name));
    if (skip_missing(old != nullptr, call.flag("if_exists"), what)) {
        return;
    }
    if (old == nullptr) {
        throw Error(sqlstate::undefined_object, what + " does not exist",
                    "mdm_events.describe shows its masks.");
    }
    delete_mask(*publisher, old->entity_id, relid, column);
    change.touch_publisher(publisher->id);
    change.finish();
    note_new_masks(change.before(), *publisher);
}

}  // namespace

MDM_SQL_COMMAND(mask)
MDM_SQL_COMMAND(unmask)

}  // namespace mdm::api
