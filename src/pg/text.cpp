#include "pg/text.h"

#include "core/text.h"
#include "pg/fence.h"

extern "C" {
#include <access/transam.h>
#include <catalog/namespace.h>
#include <catalog/pg_type.h>
#include <commands/dbcommands.h>
#include <mb/pg_wchar.h>
#include <utils/array.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/memutils.h>
}

namespace mdm::pg {

namespace {

FmgrInfo to_utf8_function;
FmgrInfo from_utf8_function;

bool needs_conversion() {
    return GetDatabaseEncoding() != PG_UTF8 && GetDatabaseEncoding() != PG_SQL_ASCII;
}

// Converts the longest prefix that it can, terminates it, and returns how many bytes it consumed.
size_t convert_prefix(std::string_view text, bool from_utf8, char* out) {
    const int server = GetDatabaseEncoding();
    const int size = static_cast<int>(text.size());
    FmgrInfo* function = from_utf8 ? &from_utf8_function : &to_utf8_function;
    if (OidIsValid(function->fn_oid)) {
        return DatumGetInt32(FunctionCall6(function, Int32GetDatum(from_utf8 ? PG_UTF8 : server),
                                           Int32GetDatum(from_utf8 ? server : PG_UTF8),
                                           CStringGetDatum(text.data()), CStringGetDatum(out),
                                           Int32GetDatum(size), BoolGetDatum(true)));
    }
    const auto is_not_ascii = [](char c) { return c == '\0' || IS_HIGHBIT_SET(c); };
    const size_t valid = needs_conversion() ? std::ranges::find_if(text, is_not_ascii) - text.begin()
                                            : pg_encoding_verifymbstr(PG_UTF8, text.data(), size);
    out[text.copy(out, valid)] = '\0';
    return valid;
}

size_t converted_capacity(std::string_view text) {
    return text.size() * (needs_conversion() ? MAX_CONVERSION_GROWTH : 1) + 1;
}

size_t convert_lossy(std::string_view text, bool from_utf8, char* out) {
    char* end = out;
    while (!text.empty()) {
        text.remove_prefix(convert_prefix(text, from_utf8, end));
        end += strlen(end);
        if (!text.empty()) {
            *end++ = '?';
            text.remove_prefix(1);
        }
    }
    *end = '\0';
    return end - out;
}

}  // namespace

void prepare_conversions() {
    if (!needs_conversion() || OidIsValid(from_utf8_function.fn_oid)) {
        return;
    }
    call([] {
        const Oid to = FindDefaultConversionProc(GetDatabaseEncoding(), PG_UTF8);
        const Oid from = FindDefaultConversionProc(PG_UTF8, GetDatabaseEncoding());
        if (OidIsValid(to) && OidIsValid(from)) {
            fmgr_info_cxt(to, &to_utf8_function, TopMemoryContext);
            fmgr_info_cxt(from, &from_utf8_function, TopMemoryContext);
        }
    });
}

std::string to_utf8_lossy(std::string_view server_text) {
    std::string out(converted_capacity(server_text), '\0');
    out.resize(convert_lossy(server_text, false, out.data()));
    return out;
}

char* to_server_lossy(std::string_view utf8) {
    auto* out = static_cast<char*>(palloc_extended(converted_capacity(utf8), MCXT_ALLOC_HUGE));
    convert_lossy(utf8, true, out);
    return out;
}

std::string to_utf8(std::string_view server_text) {
    if (!needs_conversion() || server_text.empty()) {
        return std::string(server_text);
    }
    prepare_conversions();
    char* converted = call(
        [&] { return pg_server_to_any(server_text.data(), static_cast<int>(server_text.size()), PG_UTF8); });
    if (converted == server_text.data()) {
        return std::string(server_text);
    }
    std::string out(converted);
    pfree(converted);
    return out;
}

char* to_server(std::string_view utf8) {
    return call([&] {
        auto* copy = static_cast<char*>(palloc(utf8.size() + 1));
        copy[utf8.copy(copy, utf8.size())] = '\0';
        const int encoding = GetDatabaseEncoding() == PG_SQL_ASCII ? PG_SQL_ASCII : PG_UTF8;
        return pg_any_to_server(copy, static_cast<int>(utf8.size()), encoding);
    });
}

std::string_view bytes_of(Datum varlena) {
    const struct varlena* plain = call([&] { return PG_DETOAST_DATUM_PACKED(varlena); });
    return {VARDATA_ANY(plain), VARSIZE_ANY_EXHDR(plain)};
}

Datum bytea_datum(std::string_view bytes) {
    if (bytes.size() > MaxAllocSize - VARHDRSZ) {
        throw mdm::Error(sqlstate::program_limit_exceeded,
                         concat("a value of ", bytes.size(), " bytes is too large"));
    }
    const char* data = bytes.empty() ? "" : bytes.data();
    return call(
        [&] { return PointerGetDatum(cstring_to_text_with_len(data, static_cast<int>(bytes.size()))); });
}

std::string text_of(Datum text) {
    return to_utf8(bytes_of(text));
}

Datum text_datum(std::string_view utf8) {
    return bytea_datum(to_server(utf8));
}

std::vector<std::string> raw_texts_of(Datum text_array) {
    Datum* elements = nullptr;
    bool* nulls = nullptr;
    int count = 0;
    call([&] {
        deconstruct_array(DatumGetArrayTypeP(text_array), TEXTOID, -1, false, TYPALIGN_INT, &elements, &nulls,
                          &count);
    });
    std::vector<std::string> texts;
    for (int i = 0; i < count; ++i) {
        if (nulls[i]) {
            throw mdm::Error(sqlstate::null_value_not_allowed, "a list of names must not contain nulls");
        }
        texts.emplace_back(bytes_of(elements[i]));
    }
    return texts;
}

std::vector<std::string> texts_of(Datum text_array) {
    std::vector<std::string> texts = raw_texts_of(text_array);
    std::ranges::transform(texts, texts.begin(), to_utf8);
    return texts;
}

std::string json_of(Datum jsonb) {
    return to_utf8(call([&] { return DatumGetCString(DirectFunctionCall1(jsonb_out, jsonb)); }));
}

Datum text_array_datum(const std::vector<std::string>& texts) {
    std::vector<Datum> elements(texts.size());
    std::ranges::transform(texts, elements.begin(), text_datum);
    return call([&] {
        return PointerGetDatum(construct_array(elements.data(), static_cast<int>(elements.size()), TEXTOID,
                                               -1, false, TYPALIGN_INT));
    });
}

std::string quote_name(std::string_view identifier) {
    const char* name = to_server(identifier);
    return to_utf8(call([&] { return quote_identifier(name); }));
}

std::string qualified_name(Oid relid) {
    const char* name = call([&]() -> const char* {
        const char* table = get_rel_name(relid);
        return table == nullptr
                   ? nullptr
                   : quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)), table);
    });
    if (name == nullptr) {
        throw mdm::Error(sqlstate::undefined_object,
                         concat("the table with OID ", relid, " no longer exists"));
    }
    return to_utf8(name);
}

std::string relation_name(Oid relid) {
    return to_utf8(
        call([&] { return DatumGetCString(DirectFunctionCall1(regclassout, ObjectIdGetDatum(relid))); }));
}

std::string role_name(Oid role) {
    const char* name = call([&] { return GetUserNameFromId(role, true); });
    return name == nullptr ? concat(role) : to_utf8(name);
}

std::string schema_name(Oid schema) {
    const char* name = call([&] { return get_namespace_name(schema); });
    return to_utf8(name != nullptr ? name : "");
}

std::string database_name() {
    return to_utf8(call([] { return get_database_name(MyDatabaseId); }));
}

std::string type_name(Oid type, int32 typmod) {
    const bits16 qualify = type >= FirstNormalObjectId ? FORMAT_TYPE_FORCE_QUALIFY : 0;
    return to_utf8(
        call([&] { return format_type_extended(type, typmod, FORMAT_TYPE_TYPEMOD_GIVEN | qualify); }));
}

}  // namespace mdm::pg
