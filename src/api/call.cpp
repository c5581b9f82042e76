// Arguments by name, and sets of rows.
#include "api/call.h"

#include "core/json.h"
#include "pg/text.h"
#include "pg/transaction.h"

extern "C" {
#include <access/htup_details.h>
#include <catalog/pg_authid.h>
#include <catalog/pg_proc.h>
#include <catalog/pg_type.h>
#include <funcapi.h>
#include <storage/lmgr.h>
#include <utils/fmgrprotos.h>
#include <utils/jsonb.h>
#include <utils/syscache.h>
#include <utils/tuplestore.h>
}

namespace mdm::api {

Call::Call(FunctionCallInfo fcinfo) : fcinfo_(fcinfo) {
    Oid* types = nullptr;
    char** names = nullptr;
    const char* function = pg::call([&] {
        HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(fcinfo->flinfo->fn_oid));
        if (!HeapTupleIsValid(tuple)) {
            elog(ERROR, "cache lookup failed for function %u", fcinfo->flinfo->fn_oid);
        }
        char* modes = nullptr;
        get_func_arg_info(tuple, &types, &names, &modes);
        const char* name = pstrdup(NameStr(reinterpret_cast<Form_pg_proc>(GETSTRUCT(tuple))->proname));
        ReleaseSysCache(tuple);
        return name;
    });
    function_ = function;
    // Input arguments come first in every function of the install script.
    for (int i = 0; names != nullptr && i < fcinfo->nargs; ++i) {
        names_.emplace_back(names[i]);
        types_.push_back(types[i]);
    }
}

std::optional<size_t> Call::position(std::string_view name) const {
    const auto found = std::ranges::find(names_, name);
    if (found == names_.end()) {
        return std::nullopt;
    }
    return found - names_.begin();
}

bool Call::has(std::string_view name) const {
    const auto index = position(name);
    return index && !fcinfo_->args[*index].isnull;
}

void Call::require(std::initializer_list<std::string_view> names) const {
    for (const std::string_view name : names) {
        if (!has(name)) {
            throw Error(sqlstate::null_value_not_allowed,
                        concat("argument ", in_quotes(name), " of ", function_, " must not be null"),
                        "Give it a value, or leave it out if it has a default.");
        }
    }
}

bool Call::has_only(std::initializer_list<std::string_view> names) const {
    return std::ranges::all_of(names_, [&](const std::string& name) {
        return !has(name) || std::ranges::find(names, name) != names.end();
    });
}

pg::Param Call::param(std::string_view name) const {
    const auto index = position(name);
    if (!index) {
        throw Error(sqlstate::internal_error, concat(function_, " has no argument ", in_quotes(name)),
                    "Run ALTER EXTENSION mdm_events UPDATE.");
    }
    return {types_[*index], fcinfo_->args[*index].value, fcinfo_->args[*index].isnull};
}

Datum Call::datum(std::string_view name) const {
    require({name});
    return param(name).value;
}

std::string Call::text(std::string_view name) const {
    const Datum value = datum(name);
    if (param(name).type == JSONBOID) {
        return pg::json_of(value);
    }
    return pg::text_of(value);
}

Names Call::texts(std::string_view name) const {
    const Datum value = datum(name);
    if (pg::call([&] { return array_contains_nulls(DatumGetArrayTypeP(value)); })) {
        throw Error(sqlstate::null_value_not_allowed,
                    concat("argument ", in_quotes(name), " of ", function_, " holds a null"),
                    "Put the word null in double quotes if it is a name.");
    }
    return pg::texts_of(value);
}

int32_t Call::integer(std::string_view name) const {
    return DatumGetInt32(datum(name));
}

Duration Call::duration(std::string_view name) const {
    return pg::duration_of(datum(name));
}

Oid Call::table(std::string_view name) const {
    const Oid relid = DatumGetObjectId(datum(name));
    lock_table(relid);
    return relid;
}

Oid Call::role(std::string_view name) const {
    const Oid role = DatumGetObjectId(datum(name));
    if (!pg::call([&] {
            LockSharedObject(AuthIdRelationId, role, 0, AccessShareLock);
            return SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(role));
        })) {
        throw Error(sqlstate::undefined_object, concat("role with OID ", role, " does not exist"));
    }
    return role;
}

bool Call::flag(std::string_view name) const {
    return has(name) && DatumGetBool(datum(name));
}

std::optional<std::string> Call::optional_text(std::string_view name) const {
    return has(name) ? std::optional(text(name)) : std::nullopt;
}

std::optional<Names> Call::optional_texts(std::string_view name) const {
    return has(name) ? std::optional(texts(name)) : std::nullopt;
}

bool Call::resets(std::string_view name) const {
    return std::ranges::any_of(optional_texts("reset").value_or(Names{}),
                               [&](const std::string& listed) { return to_lower(listed) == name; });
}

void Call::allow_reset(std::initializer_list<std::string_view> names) const {
    for (const std::string& listed : optional_texts("reset").value_or(Names{})) {
        const std::string name = to_lower(listed);
        if (std::ranges::find(names, name) == names.end()) {
            throw Error(sqlstate::invalid_parameter_value,
                        concat(function_, " cannot reset ", in_quotes(listed)),
                        concat("It can reset: ", join(Names(names.begin(), names.end()), ", "), "."));
        }
        // Options are merged, so resetting and giving them is the way to replace them.
        if (has(name) && name != "options") {
            throw Error(sqlstate::invalid_parameter_value,
                        concat("argument ", in_quotes(name), " of ", function_, " is both given and reset"),
                        "Leave out one of the two.");
        }
    }
}

void lock_table(Oid relid) {
    if (!pg::call([&] {
            LockRelationOid(relid, AccessShareLock);
            return SearchSysCacheExists1(RELOID, ObjectIdGetDatum(relid));
        })) {
        throw Error(sqlstate::undefined_table, concat("table with OID ", relid, " does not exist"));
    }
}

std::string keyword(std::string_view what, std::string_view word, std::span<const std::string_view> choices) {
    for (const std::string_view choice : choices) {
        if (to_lower(choice) == to_lower(word)) {
            return std::string(choice);
        }
    }
    throw Error(sqlstate::invalid_parameter_value, concat("unknown ", what, " ", in_quotes(word)),
                concat("Use one of: ", join(Names(choices.begin(), choices.end()), ", "), "."));
}

RowSet::RowSet(FunctionCallInfo fcinfo) : fcinfo_(fcinfo) {
    pg::call([&] { InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC); });
}

void RowSet::add(const std::vector<pg::Param>& values) {
    const auto* result = reinterpret_cast<ReturnSetInfo*>(fcinfo_->resultinfo);
    const auto count = static_cast<size_t>(result->setDesc->natts);
    if (values.size() != count) {
        throw Error(sqlstate::internal_error, concat("a row has ", values.size(), " columns, not ", count),
                    "Run ALTER EXTENSION mdm_events UPDATE.");
    }
    std::vector<Datum> datums(count);
    const auto nulls = std::make_unique<bool[]>(count);
    for (size_t i = 0; i < count; ++i) {
        datums[i] = values[i].value;
        nulls[i] = values[i].null;
    }
    pg::call([&] { tuplestore_putvalues(result->setResult, result->setDesc, datums.data(), nulls.get()); });
}

pg::Param jsonb_param(std::string_view json) {
    char* text = pg::to_server(json);
    return {JSONBOID, pg::call([&] { return DirectFunctionCall1(jsonb_in, CStringGetDatum(text)); })};
}

pg::Param jsonb_or_string(std::string_view text) {
    std::optional<pg::Param> value;
    pg::attempt([&] { value = jsonb_param(text); });
    return value ? *value : jsonb_param(json_string(text));
}

}  // namespace mdm::api
