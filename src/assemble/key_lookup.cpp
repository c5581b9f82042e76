#include "assemble/key_lookup.h"

#include "assemble/index_lookup.h"
#include "core/text.h"
#include "pg/transaction.h"

namespace mdm::assemble {

Probe::Probe(const Shape& table, std::vector<Comparison> comparisons, const std::vector<int16_t>& wanted,
             JoinForm form)
    : relid_(table.relid), comparisons_(std::move(comparisons)), selection_(table, wanted), form_(form) {
    for (const Comparison& comparison : comparisons_) {
        decoders_.emplace_back(comparison.value_type, -1);
    }
}

void Probe::run(std::span<const std::string_view> keys, const Visit& visit) {
    if (keys.empty()) {
        return;
    }
    const pg::Memory memory;
    run(decode(keys, memory.get()), visit);
}

void Probe::run(const KeyTable& keys, const Visit& visit) {
    const pg::Memory memory;
    const pg::InMemory in_memory(memory.get());
    if (keys.size() == 0 || probe_index(relid_, comparisons_, keys, visit)) {
        return;
    }
    std::vector<std::string> conditions;
    for (const Comparison& comparison : comparisons_) {
        conditions.push_back(comparison.sql(concat("k.v", conditions.size())));
    }
    selection_.join(keys, join(conditions, " AND "), form_, visit);
}

KeyTable Probe::decode(std::span<const std::string_view> keys, MemoryContext memory) {
    KeyTable table;
    for (const Comparison& comparison : comparisons_) {
        table.types.push_back(comparison.value_type);
    }
    // A key that is no value of the column's present type matches no row, so its error is dropped, and
    // decoding goes on from the next.
    for (uint32_t next = 0; next < keys.size(); ++next) {
        pg::permanent_error_of([&] {
            const pg::InMemory in_memory(memory);
            for (; next < keys.size(); ++next) {
                decode_key(keys[next], next, table);
            }
        });
    }
    return table;
}

void Probe::decode_key(std::string_view key, uint32_t number, KeyTable& table) {
    const size_t start = table.size() * decoders_.size();
    table.values.resize(start + decoders_.size());
    ByteReader in(key);
    for (size_t i = 0; i < decoders_.size(); ++i) {
        Value value;
        if (!in.done()) {
            unpack_row(in, {&value, 1});
        }
        if (!value.present()) {
            return;
        }
        table.values[start + i] = decoders_[i].decode(value.json());
    }
    if (in.done()) {
        table.numbers.push_back(number);
    }
}

}  // namespace mdm::assemble
