// define_proposals and undefine_proposals.
#include "api/access.h"
#include "api/entity_rows.h"
#include "api/master_data/references.h"
#include "api/row_change.h"
#include "api/table_keys.h"
#include "catalog/load.h"
#include "core/json.h"
#include "core/options.h"
#include "core/type_id.h"
#include "pg/text.h"

namespace mdm::api {
namespace {

using catalog::ReferenceKind;

// The argument `columns`, with its names spelled as the standard ones.
std::string read_renames(const Call& call, Oid relid) {
    const std::string given = call.text("columns");
    const std::string subject = concat("columns of proposals ", pg::relation_name(relid));
    if (!given.starts_with('{')) {
        throw Error(sqlstate::invalid_parameter_value, subject + " must be a JSON object",
                    R"(Map standard names to the table's columns: '{"record_id": "left_id"}'.)");
    }
    const Options mapping(given, subject);
    Names members;
    for (const std::string& key : mapping.keys()) {
        const std::string name = keyword("proposal column", key, catalog::proposal_column_names);
        if (const auto column = mapping.text(key)) {
            check_columns(relid, {*column});
            members.push_back(concat(json_string(name), ':', json_string(*column)));
        }
    }
    return concat('{', join(members, ","), '}');
}

void check_standard_columns(const catalog::Entity& entity) {
    const ShapePtr shape = catalog::shape_of(entity);
    const std::string table = pg::relation_name(entity.relid);
    for (const char* name : {"record_id", "related_record_id"}) {
        if (!shape->find(catalog::proposal_column(entity, name))) {
            throw Error(
                sqlstate::undefined_column,
                concat("proposal table ", table, " has no ", titled("column", name)),
                concat(R"(If it has another name, pass columns => '{")", name, R"(": "that name"}'.)"));
        }
    }
    for (const char* name : {"is_rejected", "eng_active"}) {
        const auto column = shape->find(catalog::proposal_column(entity, name));
        if (column && shape->columns[*column].type != type_id::boolean) {
            throw Error(sqlstate::datatype_mismatch,
                        concat(name, " of proposal table ", table, " must be boolean"),
                        "Add a generated boolean column, and name it in columns.");
        }
    }
}

// Whatever define_entity has said of its key, meta columns and conditions stays.
catalog::Entity store_entity(const Call& call, Oid relid, Oid record) {
    const std::string matching = call.text("matching");
    check_name("matching", matching);
    const int32_t record_id = ensure_entity(record);
    const std::string name =
        concat(catalog::current_config()->entity(record_id).name, "_proposal_", matching);
    check_name("entity", name, max_entity_name);
    if (entity_name_taken(name, relid, Layer::match_proposal, "")) {
        throw Error(sqlstate::duplicate_object, titled("entity", name) + " already exists",
                    "Give each table of proposals about the same records a name of its own in matching.");
    }
    const int32_t id = ensure_entity(relid);
    pg::query(R"(
        UPDATE mdm_events.entity
        SET defined = true, name = $2, layer = 'match_proposal', master_view = NULL,
        options = options || jsonb_build_object('proposal_columns', $3) WHERE id = $1)",
              {id, name, jsonb_param(read_renames(call, relid))});
    return catalog::current_config()->entity(id);
}

// 0 where the call names none.
int32_t named_master(const Call& call, const catalog::Config& config, Oid record) {
    if (!call.has("master")) {
        return 0;
    }
    const Oid master = call.table("master");
    for (const catalog::Reference& reference : catalog::master_data_of(config).references) {
        if (reference.kind == ReferenceKind::master && config.entity(reference.source_id).relid == record &&
            config.entity(reference.target_id).relid == master) {
            return reference.target_id;
        }
    }
    throw Error(
        sqlstate::wrong_object_type,
        concat("table ", pg::relation_name(master), " is not a master of ", pg::relation_name(record)),
        "Call mdm_events.define_membership first.");
}

void define_proposals(const Call& call) {
    const Oid source = call.table("source");
    const Oid record = call.table("record");
    Definition definition(call, "proposal table", source,
                          {ReferenceKind::record, ReferenceKind::related_record});
    const catalog::Entity* known = definition.before().find_entity(source);
    if (source == record || (known != nullptr && !catalog::ends_of(definition.before(), known->id).empty())) {
        throw Error(sqlstate::wrong_object_type,
                    concat("table ", pg::relation_name(source), " cannot hold proposals"),
                    "Keep them apart from records, relations and interactions.");
    }
    if (!definition.begin_define()) {
        return;
    }
    const int32_t master_id = named_master(call, definition.before(), record);
    const catalog::Entity entity = store_entity(call, source, record);
    check_standard_columns(entity);
    const std::string active = catalog::proposal_column(entity, "eng_active");
    if (entity.active_when.text.empty() && catalog::shape_of(entity)->find(active)) {
        store_expression("active_when", {.entity_id = entity.id}, pg::quote_name(active));
    }
    for (const auto& [kind, name] : {std::pair(ReferenceKind::record, "record_id"),
                                     std::pair(ReferenceKind::related_record, "related_record_id")}) {
        store_reference({.kind = kind,
                         .source = source,
                         .target = record,
                         .master_id = master_id,
                         .via = Names{catalog::proposal_column(entity, name)}});
    }
    default_proposal_masters(record);
    definition.finish();
}

void undefine_proposals(const Call& call) {
    const Oid source = call.table("source");
    Definition definition(call, "proposal table", source,
                          {ReferenceKind::record, ReferenceKind::related_record});
    if (definition.begin_undefine()) {
        pg::query(R"(
            UPDATE mdm_events.entity SET name = $2, layer = DEFAULT, options = options - 'proposal_columns'
            WHERE source = $1)",
                  {source, default_entity_name(source)});
        definition.finish();
    }
}

}  // namespace

MDM_SQL_COMMAND(define_proposals)
MDM_SQL_COMMAND(undefine_proposals)

}  // namespace mdm::api
