// define_membership, define_relation and define_interaction, and their undefine_ forms.
#include "api/access.h"
#include "api/master_data/references.h"
#include "api/row_change.h"
#include "core/options.h"
#include "pg/sql.h"
#include "pg/text.h"

extern "C" {
#include <utils/fmgrprotos.h>
}

namespace mdm::api {
namespace {

using catalog::ObjectKind;
using enum catalog::ReferenceKind;

constexpr size_t max_roles = 100;

Oid optional_table(const Call& call, std::string_view name) {
    return call.has(name) ? call.table(name) : InvalidOid;
}

void define_membership(const Call& call) {
    const ReferenceRequest request{.kind = master,
                                   .source = call.table("record"),
                                   .target = call.table("master"),
                                   .through = optional_table(call, "through"),
                                   .via = call.optional_texts("via"),
                                   .back_via = call.optional_texts("record_via")};
    if (request.source == request.target) {
        throw Error(sqlstate::invalid_parameter_value,
                    concat("table ", pg::relation_name(request.source), " cannot be its own master"),
                    "Keep the masters in a table of their own.");
    }
    if (request.back_via && !OidIsValid(request.through)) {
        throw Error(sqlstate::invalid_parameter_value, "record_via needs through",
                    "It names the columns of a link table that refer to the record.");
    }
    // A publisher of the master comes to capture the other two.
    require_table_owner(request.target);
    Definition definition(call, "membership of", request.source, {master}, request.target);
    if (definition.begin_define()) {
        store_reference(request);
        default_proposal_masters(request.source);
        definition.finish();
    }
}

void undefine_membership(const Call& call) {
    Definition definition(call, "membership of", call.table("record"), {master}, call.table("master"));
    if (definition.begin_undefine()) {
        definition.finish();
    }
}

// A table is published as one kind of object.
void refuse_other_kind(const catalog::Config& config, Oid relid, ObjectKind wanted) {
    const catalog::Entity* entity = config.find_entity(relid);
    const ObjectKind kind = entity != nullptr ? catalog::object_kind(config, entity->id) : wanted;
    if (kind != wanted && kind != ObjectKind::none && kind != ObjectKind::master) {
        const std::string_view other = kind == ObjectKind::relation   ? "relation"
                                       : kind == ObjectKind::proposal ? "proposals"
                                                                      : "interaction";
        throw Error(sqlstate::wrong_object_type,
                    concat("table ", pg::relation_name(relid), " was given to define_", other, " already"),
                    concat("Call mdm_events.undefine_", other, " first."));
    }
}

void define_relation(const Call& call) {
    const Oid source = call.table("source");
    Definition definition(call, "relation", source, {start, end});
    refuse_other_kind(definition.before(), source, ObjectKind::relation);
    if (definition.begin_define()) {
        store_reference({.kind = start,
                         .source = source,
                         .target = optional_table(call, "start_master"),
                         .via = call.texts("start_via")});
        store_reference({.kind = end,
                         .source = source,
                         .target = optional_table(call, "end_master"),
                         .via = call.texts("end_via")});
        definition.finish();
    }
}

void undefine_relation(const Call& call) {
    Definition definition(call, "relation", call.table("source"), {start, end});
    if (definition.begin_undefine()) {
        definition.finish();
    }
}

// A column's name, or an array of them.
std::optional<Names> column_list(const Options& options, std::string_view key) {
    const std::optional<std::string> json = options.json(key);
    if (!json || !json->starts_with('[')) {
        return json ? std::optional(Names{options.required_text(key)}) : std::nullopt;
    }
    Names columns;
    for (const pg::ResultRow& row :
         pg::query("SELECT jsonb_array_elements_text($1)", {jsonb_param(*json)}).rows) {
        columns.push_back(row.text(0));
    }
    return columns;
}

// Found with the caller's search_path.
Oid table_option(const Options& options, std::string_view key) {
    const std::optional<std::string> name = options.text(key);
    if (!name) {
        return InvalidOid;
    }
    const Datum text = pg::text_datum(*name);
    return pg::call([&] { return DatumGetObjectId(DirectFunctionCall1(text_regclass, text)); });
}

ReferenceRequest member_request(Oid source, const Options& members, const std::string& role) {
    check_name("role", role);
    ReferenceRequest request{.kind = member, .role = role, .source = source};
    if (const std::string json = members.json(role).value_or(""); json.starts_with('{')) {
        const Options details(json, titled("member", role));
        request.target = table_option(details, "master");
        request.through = table_option(details, "through");
        request.via = column_list(details, "via");
        request.back_via =
            OidIsValid(request.through) ? column_list(details, "interaction_via") : std::nullopt;
        details.refuse_unknown();
    } else {
        request.via = column_list(members, role);
    }
    if (!request.via && !OidIsValid(request.target)) {
        throw Error(
            sqlstate::invalid_parameter_value, concat(titled("member", role), " names no columns"),
            R"(Give the columns that refer to the master, or {"through": "table", "via": ["column"]}.)");
    }
    return request;
}

void define_interaction(const Call& call) {
    const Oid source = call.table("source");
    const std::string given = call.text("members");
    const std::string subject = concat("members of interaction ", pg::relation_name(source));
    const Options members(given.starts_with('{') ? given : "{}", subject);
    if (members.keys().empty() || members.keys().size() > max_roles) {
        throw Error(sqlstate::invalid_parameter_value,
                    concat(subject, " must be a JSON object of 1 to ", max_roles, " roles"),
                    R"(Write them as '{"buyer": ["buyer_id"]}'.)");
    }
    Definition definition(call, "interaction", source, {member});
    refuse_other_kind(definition.before(), source, ObjectKind::interaction);
    if (definition.begin_define()) {
        for (const std::string& role : members.keys()) {
            store_reference(member_request(source, members, role));
        }
        definition.finish();
    }
}

void undefine_interaction(const Call& call) {
    Definition definition(call, "interaction", call.table("source"), {member});
    if (definition.begin_undefine()) {
        definition.finish();
    }
}

}  // namespace

MDM_SQL_COMMAND(define_membership)
MDM_SQL_COMMAND(undefine_membership)
MDM_SQL_COMMAND(define_relation)
MDM_SQL_COMMAND(undefine_relation)
MDM_SQL_COMMAND(define_interaction)
MDM_SQL_COMMAND(undefine_interaction)

}  // namespace mdm::api
