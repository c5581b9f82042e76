// Some of a shape's columns, by their places in it or by reference.
#pragma once

#include <vector>

#include "core/shape.h"

namespace mdm {

using ColumnIndexes = std::vector<uint16_t>;

ColumnIndexes all_columns(const Shape& shape);
std::vector<ColumnRef> references_to(const Shape& shape, const ColumnIndexes& columns);
// Empty unless the shape has them all.
ColumnIndexes find_all(const Shape& shape, const std::vector<ColumnRef>& columns);
// Those that the shape has, ascending, each once.
ColumnIndexes find_any(const Shape& shape, const std::vector<ColumnRef>& columns);
// A shape of only these columns. It keeps the key and the mapped meta columns that are among them.
ShapePtr project(const Shape& shape, const ColumnIndexes& columns);

}  // namespace mdm
