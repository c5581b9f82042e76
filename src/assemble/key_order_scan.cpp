#include "assemble/key_order_scan.h"

#include "assemble/tree_tables.h"
#include "core/text.h"
#include "pg/text.h"
#include "pg/transaction.h"

namespace mdm::assemble {

namespace {

// The rows after the key (a, b) are those with a = $1 and b > $2, followed by those with a > $1. Unlike one
// row comparison, this lets each column have its own type's operators. `depth` counts the key columns
// compared.
std::string clauses_after(const Shape& shape, size_t depth, size_t limit, std::string_view condition) {
    std::vector<std::string> conditions;
    if (!condition.empty()) {
        conditions.push_back(concat('(', condition, ')'));
    }
    std::vector<std::string> order;
    for (size_t i = 0; i < shape.key.size(); ++i) {
        const TableColumn column{shape.relid, &shape.columns[shape.key[i]]};
        order.push_back(concat("t.", pg::quote_name(column.column->name)));
        if (i + 1 < depth) {
            conditions.push_back(equality(column, column, Referenced::column).sql(concat('$', i + 1)));
        } else if (i + 1 == depth) {
            conditions.push_back(greater_than(column).sql(concat('$', i + 1)));
        } else if (!column.column->not_null) {
            conditions.push_back(concat(order.back(), " IS DISTINCT FROM NULL"));
        }
    }
    return concat(conditions.empty() ? "" : "WHERE ", join(conditions, " AND "), " ORDER BY ",
                  join(order, ", "), " LIMIT ", limit);
}

}  // namespace

KeyOrderScan::KeyOrderScan(ShapePtr keyed)
    : shape_(std::move(keyed)),
      selection_(*shape_, attnums_of(*shape_)),
      key_encoder_(project(*shape_, shape_->key)) {}

void KeyOrderScan::read(const std::string& after, size_t rows, const VisitRow& visit,
                        std::string_view condition) {
    const pg::Memory memory;
    const pg::InMemory in_memory(memory.get());
    const KeyTable start = decode_key(after);
    Buffer key;
    const Visit take = [&](uint32_t, const pg::Datums& row) {
        key.clear();
        key_encoder_.encode(row, key);
        rows = visit(key.view(), row) ? rows - 1 : 0;
        return rows > 0;
    };
    size_t depth = start.values.size();
    do {
        selection_.scan(clauses_after(*shape_, depth, rows, condition), start.types, start.values, take);
    } while (depth-- > 1 && rows > 0);
}

KeyTable KeyOrderScan::decode_key(const std::string& packed) const {
    const std::vector<Value> values = unpack_values(packed);
    if (values.size() != shape_->key.size()) {
        return {};
    }
    KeyTable start;
    MemoryContext memory = CurrentMemoryContext;
    const auto error = pg::permanent_error_of([&] {
        const pg::InMemory in_memory(memory);
        for (size_t i = 0; i < values.size(); ++i) {
            start.types.push_back(shape_->columns[shape_->key[i]].type);
            start.values.push_back(pg::ValueDecoder(start.types.back(), -1).decode(values[i].json()));
        }
    });
    return error ? KeyTable() : start;
}

}  // namespace mdm::assemble
