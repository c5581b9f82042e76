// A row is a list of values, each already in JSON. Packed, it is a tag per column, then the bytes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/buffer.h"
#include "core/varint.h"

namespace mdm {

struct Value {
    enum class State : uint8_t {
        null,
        unavailable,  // it could not be encoded, or a lowered replica identity kept it out of WAL
        present,
    };

    const char* data = nullptr;
    uint32_t size = 0;
    State state = State::null;

    static Value of(std::string_view json) {
        return {json.data(), static_cast<uint32_t>(json.size()), State::present};
    }
    bool present() const { return state == State::present; }
    std::string_view json() const { return present() ? std::string_view(data, size) : "null"; }
    bool operator==(const Value& other) const {
        return state == other.state && ((data == other.data && size == other.size) || json() == other.json());
    }
};

using Row = std::span<const Value>;

// What a packed value starts with. From `first_size` up, the tag gives the size of the JSON that follows.
enum class ValueTag : uint8_t { null, unavailable, same_as_old, first_size };

inline void pack_tag(Buffer& out, ValueTag tag) {
    out.append(static_cast<char>(tag));
}

inline void pack_value(Buffer& out, const Value& value) {
    if (value.present()) {
        append_varint(out, value.size + static_cast<uint64_t>(ValueTag::first_size));
        out.append(value.json());
    } else {
        pack_tag(out, value.state == Value::State::null ? ValueTag::null : ValueTag::unavailable);
    }
}

// The same, for keys, which are short enough to live inside a std::string.
void append_packed(std::string& out, const Value& value);

// To pack a value whose size is not known yet: begin, append its JSON, end.
inline size_t begin_value(Buffer& out) {
    out.append('\0');
    return out.size();
}

void widen_tag(Buffer& out, size_t start);

inline void end_value(Buffer& out, size_t start) {
    const size_t tag = out.size() - start + static_cast<size_t>(ValueTag::first_size);
    if (tag < 0x80) [[likely]] {
        out.data()[start - 1] = static_cast<char>(tag);
    } else {
        widen_tag(out, start);
    }
}

// Fills `row` with values that point into the reader's bytes. `old_row` resolves `same_as_old`.
void unpack_row(ByteReader& in, std::span<Value> row, Row old_row = {});
// Every value in `packed`, such as a key.
std::vector<Value> unpack_values(std::string_view packed);

}  // namespace mdm
