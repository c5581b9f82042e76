// Copies of the fixed part of rows in PostgreSQL's catalog caches.
#pragma once

#include "pg/fence.h"

extern "C" {
#include <access/htup_details.h>
#include <catalog/pg_class.h>
#include <catalog/pg_database.h>
#include <utils/syscache.h>
}

namespace mdm::pg {

// The first `size` bytes of the row that `search` finds in a cache; zeros where it finds none.
template <typename Form, typename Search>
Form catalog_row(size_t size, const Search& search) {
    Form row{};
    call([&] {
        if (HeapTuple tuple = search()) {
            memcpy(&row, GETSTRUCT(tuple), size);
            ReleaseSysCache(tuple);
        }
    });
    return row;
}

inline FormData_pg_class class_row(Oid relid) {
    return catalog_row<FormData_pg_class>(CLASS_TUPLE_SIZE,
                                          [&] { return SearchSysCache1(RELOID, ObjectIdGetDatum(relid)); });
}

inline FormData_pg_database database_row(Oid database) {
    return catalog_row<FormData_pg_database>(offsetof(FormData_pg_database, datconnlimit), [&] {
        return SearchSysCache1(DATABASEOID, ObjectIdGetDatum(database));
    });
}

}  // namespace mdm::pg
