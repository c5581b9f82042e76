#include "core/columns.h"

#include <algorithm>
#include <numeric>

namespace mdm {

ColumnIndexes all_columns(const Shape& shape) {
    ColumnIndexes columns(shape.columns.size());
    std::iota(columns.begin(), columns.end(), 0);
    return columns;
}

std::vector<ColumnRef> references_to(const Shape& shape, const ColumnIndexes& columns) {
    std::vector<ColumnRef> references;
    for (const uint16_t index : columns) {
        references.push_back({shape.columns[index].name, shape.relid, shape.columns[index].attnum});
    }
    return references;
}

ColumnIndexes find_all(const Shape& shape, const std::vector<ColumnRef>& columns) {
    ColumnIndexes indexes;
    for (const ColumnRef& column : columns) {
        const auto index = shape.find(column);
        if (!index) {
            return {};
        }
        indexes.push_back(*index);
    }
    return indexes;
}

ColumnIndexes find_any(const Shape& shape, const std::vector<ColumnRef>& columns) {
    ColumnIndexes indexes;
    for (const ColumnRef& column : columns) {
        if (const auto index = shape.find(column)) {
            indexes.push_back(*index);
        }
    }
    std::ranges::sort(indexes);
    indexes.erase(std::unique(indexes.begin(), indexes.end()), indexes.end());
    return indexes;
}

ShapePtr project(const Shape& shape, const ColumnIndexes& columns) {
    Shape part = shape;
    part.columns.clear();
    for (const uint16_t index : columns) {
        part.columns.push_back(shape.columns[index]);
    }
    part.key = find_all(part, references_to(shape, shape.key));
    part.mapped_meta.clear();
    for (const auto& [meta, index] : shape.mapped_meta) {
        if (const auto kept = part.find(shape.columns[index].name)) {
            part.mapped_meta.emplace_back(meta, *kept);
        }
    }
    return seal_shape(part);
}

}  // namespace mdm
