// Text at the border: UTF-8 on our side, the server's encoding on PostgreSQL's.
#pragma once

#include "pg/postgres.h"

namespace mdm::pg {

// In a SQL_ASCII database, bytes pass through both unchecked.
std::string to_utf8(std::string_view server_text);
// A C string in the current memory context.
char* to_server(std::string_view utf8);

// For error texts, which must get through whatever they hold: what cannot be converted becomes '?'. These
// read no catalog, so outside UTF-8 they keep only ASCII until prepare_conversions() has run.
void prepare_conversions();
std::string to_utf8_lossy(std::string_view server_text);
char* to_server_lossy(std::string_view utf8);  // not fenced: it raises when out of memory

std::string text_of(Datum text);
Datum text_datum(std::string_view utf8);
std::vector<std::string> texts_of(Datum text_array);      // throws for a null element
std::vector<std::string> raw_texts_of(Datum text_array);  // the same, in the server's encoding
std::string json_of(Datum jsonb);
Datum text_array_datum(const std::vector<std::string>& texts);
// Points into the current memory context, or into the tuple.
std::string_view bytes_of(Datum varlena);
Datum bytea_datum(std::string_view bytes);

// For SQL.
std::string quote_name(std::string_view identifier);
std::string qualified_name(Oid relid);
// Qualified unless it is built in, since a statement may run under another search path than it was written
// under.
std::string type_name(Oid type, int32 typmod);
// For messages: qualified only where the search path does not find it.
std::string relation_name(Oid relid);
std::string role_name(Oid role);
std::string schema_name(Oid schema);  // empty for one that is gone
std::string database_name();

}  // namespace mdm::pg
