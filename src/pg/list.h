// PostgreSQL's lists and arrays as C++ ranges.
#pragma once

#include <span>

#include "pg/fence.h"

extern "C" {
#include <catalog/pg_type.h>
#include <nodes/pg_list.h>
#include <utils/array.h>
}

namespace mdm::pg {

template <typename Element>
std::vector<Element*> elements_of(const List* list) {
    std::vector<Element*> elements(list_length(list));
    for (size_t i = 0; i < elements.size(); ++i) {
        elements[i] = static_cast<Element*>(list_nth(list, static_cast<int>(i)));
    }
    return elements;
}

// Of an array of one dimension, with no nulls. It points into the current memory context, or into the tuple.
template <typename Integer>
std::span<const Integer> integers_of(Datum array) {
    const ArrayType* plain = call([&] { return DatumGetArrayTypeP(array); });
    return {reinterpret_cast<const Integer*>(ARR_DATA_PTR(plain)),
            ARR_NDIM(plain) == 0 ? 0 : static_cast<size_t>(ARR_DIMS(plain)[0])};
}

// `type` is INT4OID or INT8OID.
inline Datum integer_array(std::span<Datum> elements, Oid type) {
    const bool wide = type == INT8OID;
    return call([&] {
        return PointerGetDatum(construct_array(elements.data(), static_cast<int>(elements.size()), type,
                                               wide ? sizeof(int64) : sizeof(int32), true,
                                               wide ? TYPALIGN_DOUBLE : TYPALIGN_INT));
    });
}

}  // namespace mdm::pg
