#include "format/typed/avro_encoder.h"

#include <algorithm>
#include <bit>

#include "core/base64.h"
#include "core/event_json.h"
#include "core/json.h"
#include "core/text.h"
#include "core/varint.h"
#include "format/typed/avro_schema.h"
#include "format/typed/time_reader.h"

namespace mdm::format::typed {

namespace {

void append_long(Buffer& out, int64_t number) {
    append_varint(out, static_cast<uint64_t>(number) << 1 ^ static_cast<uint64_t>(number >> 63));
}

void append_sized(Buffer& out, std::string_view bytes) {
    append_long(out, static_cast<int64_t>(bytes.size()));
    out.append(bytes);
}

std::string_view unquoted(std::string_view json) {
    return json.size() >= 2 && json.front() == '"' ? json.substr(1, json.size() - 2) : json;
}

[[noreturn]] void misfit(const Type& type, std::string_view json) {
    constexpr size_t longest_excerpt = 60;
    throw Error(sqlstate::data_exception,
                concat("field ", in_quotes(type.name), " holds ", utf8_prefix(json, longest_excerpt),
                       json.size() > longest_excerpt ? "..." : "", ", which does not fit its Avro type, ",
                       avro_word(type.kind)),
                "Correct the value, leave the column out, or publish a view that casts it to text.");
}

// Each of the next functions returns false for a value that does not fit.

template <typename Integer>
bool encode_integer(std::string_view json, Buffer& out) {
    Integer number = 0;
    const bool fits = parse_whole(json, number);
    append_long(out, number);
    return fits;
}

template <typename Float, typename Bits>
bool encode_float(std::string_view json, Buffer& out) {
    Float number = 0;
    const bool fits = parse_whole(unquoted(json), number);  // it takes NaN and Infinity too
    for (size_t i = 0; i < sizeof(Bits); ++i) {
        out.append(static_cast<char>(std::bit_cast<Bits>(number) >> (8 * i)));
    }
    return fits;
}

bool encode_decimal(std::string_view json, Digits digits, Buffer& out) {
    Decimal number(json);
    if (number.scale > digits.scale) {
        number.strip_trailing_zeros();
    }
    if (json.find_first_not_of("-.0123456789") != std::string_view::npos || number.scale > digits.scale) {
        return false;
    }
    number.rescale(digits.scale);
    append_sized(out, number.unscaled_bytes());
    return std::cmp_less_equal(number.digits.size(), digits.precision);
}

// A composite's field can have had another type when its event was stored, so the next three take nothing for
// granted.

// Times with a zone are written in UTC.
bool encode_moment(std::string_view json, Kind kind, Buffer& out) {
    TimeReader in(json);
    __int128 moment = kind == Kind::time ? 0 : in.days_since_1970();
    if (kind != Kind::date) {
        const bool has_clock = (kind == Kind::time || in.take('T')) && in.rest().find(':') == 2;
        const int64_t time = has_clock ? in.clock(in.number()) : 0;
        if (!has_clock || time >= TimeReader::day) {
            return false;
        }
        moment = moment * TimeReader::day + time;
    }
    append_long(out, static_cast<int64_t>(moment));
    const bool ends = in.word() == (kind == Kind::timestamptz ? "+00:00" : "") &&
                      (in.rest() == "\"" || in.rest() == " BC\"");
    const int64_t most = kind == Kind::date ? INT32_MAX : INT64_MAX;
    return ends && in.sound() && moment <= most && moment >= -most;
}

bool encode_uuid(std::string_view json, Buffer& out) {
    const std::string_view text = unquoted(json);
    append_sized(out, text);
    return text.size() == 36 && text[8] == '-' && text[13] == '-' && text[18] == '-' && text[23] == '-';
}

bool encode_hex_bytes(std::string_view json, Buffer& out) {
    constexpr std::string_view prefix = R"(\\x)";
    const std::string_view text = unquoted(json);
    if (!text.starts_with(prefix)) {
        return false;
    }
    const std::string_view hex = text.substr(prefix.size());
    const std::string bytes = from_hex(hex);
    append_sized(out, bytes);
    return to_hex(bytes) == hex;
}

bool encode_scalar(const Type& type, std::string_view json, Buffer& out) {
    switch (type.kind) {
        case Kind::boolean:
            out.append(json == "true" ? '\1' : '\0');
            return json == "true" || json == "false";
        case Kind::int32:
            return encode_integer<int32_t>(json, out);
        case Kind::int64:
            return encode_integer<int64_t>(json, out);
        case Kind::float32:
            return encode_float<float, uint32_t>(json, out);
        case Kind::float64:
            return encode_float<double, uint64_t>(json, out);
        case Kind::decimal:
            return encode_decimal(json, type.digits, out);
        case Kind::json:
            append_sized(out, json);
            return true;
        case Kind::uuid:
            return encode_uuid(json, out);
        case Kind::hex_bytes:
            return encode_hex_bytes(json, out);
        case Kind::base64_bytes:
            append_sized(out, from_base64(unquoted(json)));
            return json.starts_with('"');
        case Kind::date:
        case Kind::time:
        case Kind::timestamp:
        case Kind::timestamptz:
            return encode_moment(json, type.kind, out);
        default:
            if (json.find('\\') == std::string_view::npos || !json.starts_with('"')) [[likely]] {
                append_sized(out, unquoted(json));
            } else {
                append_sized(out, json_text(json));
            }
            return !json.starts_with('[');  // which has more dimensions than its column declares
    }
}

// The JSON is our own, so it is trusted to be well formed. Other text is never read past its end.
class Transcoder {
  public:
    Transcoder(std::string_view json, Buffer& out) : rest_(json), out_(out) {}

    // NOLINTBEGIN(misc-no-recursion): as deep as the type
    void value(const Type& type) {
        if (type.kind < Kind::array) {
            scalar(type);
        } else if (take("null")) {
            null(type);
        } else {
            choose_branch(type, false);
            type.kind == Kind::array ? array(type) : record(type);
        }
    }

  private:
    void array(const Type& type) {
        open(type, '[');
        const size_t start = out_.size();
        int64_t count = 0;
        for (; !take("]") && !rest_.empty(); ++count) {
            value(type.parts.front());
            take(", ") || take(",");
        }
        if (count > 0) {
            insert_long(start, count);
        }
        out_.append('\0');
    }

    void record(const Type& type) {
        const bool labelled = type.kind == Kind::record;
        open(type, labelled ? '{' : '[');
        for (const Type& member : type.parts) {
            if (!labelled || take(member.label)) {
                value(member);
                take(",");
            } else {
                null(member);
            }
        }
        if (!take(labelled ? "}" : "]")) {
            throw Error(sqlstate::data_exception,
                        concat("field ", in_quotes(type.name), " has the member ",
                               rest_.substr(0, string_size(0)), ", which its Avro schema lacks"),
                        "Its type has changed since. Send the row again with mdm_events.backfill.");
        }
    }
    // NOLINTEND(misc-no-recursion)

    void scalar(const Type& type) {
        const std::string_view json = take_value();
        if (json == "null") {
            null(type);
            return;
        }
        choose_branch(type, false);
        if (!encode_scalar(type, json, out_)) {
            misfit(type, json);
        }
    }

    void null(const Type& type) {
        if (type.presence == Presence::required) {
            misfit(type, "null");
        }
        choose_branch(type, true);
    }

    void choose_branch(const Type& type, bool null) {
        if (type.presence != Presence::required) {
            out_.append(null == type.null_last ? '\2' : '\0');
        }
    }

    void open(const Type& type, char bracket) {
        if (!take({&bracket, 1})) {
            misfit(type, take_value());
        }
    }

    bool take(std::string_view text) {
        const bool found = rest_.starts_with(text);
        rest_.remove_prefix(found ? text.size() : 0);
        return found;
    }

    // Of the string that starts at `start`, with its quotes.
    size_t string_size(size_t start) const {
        for (size_t end = start; (end = rest_.find('"', end + 1)) != std::string_view::npos;) {
            const size_t backslashes = end - 1 - rest_.find_last_not_of('\\', end - 1);
            if (backslashes % 2 == 0) {
                return end + 1 - start;
            }
        }
        return rest_.size() - start;
    }

    // A json column's value keeps the blanks that it was written with, but for those around it.
    std::string_view take_value() {
        size_t at = 0;
        bool blanks = false;
        for (int depth = 0; at < rest_.size();) {
            const char c = rest_[at];
            const bool closes = c == ']' || c == '}';
            if (depth == 0 && (c == ',' || closes)) {
                break;
            }
            depth += c == '[' || c == '{' ? 1 : -static_cast<int>(closes);
            blanks = blanks || c <= ' ';
            at += c == '"' ? string_size(at) : 1;
        }
        const std::string_view json = rest_.substr(0, at);
        rest_.remove_prefix(std::min(std::max<size_t>(at, 1), rest_.size()));
        return blanks ? trimmed(json) : json;
    }

    // A block's count comes before its items.
    void insert_long(size_t at, int64_t number) {
        const size_t end = out_.size();
        append_long(out_, number);
        std::rotate(out_.data() + at, out_.data() + end, out_.data() + out_.size());
    }

    std::string_view rest_;
    Buffer& out_;
};

}  // namespace

AvroEncoder::AvroEncoder(Type type) : type_(std::move(type)) {
    prepare(type_);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the type
void AvroEncoder::prepare(Type& type) {
    type.label = type.label.empty() ? json_label(type.name) : type.label;
    depends_on_catalog_ = depends_on_catalog_ || type.from_catalog;
    for (Type& part : type.parts) {
        prepare(part);
    }
}

void AvroEncoder::encode(std::string_view json, Buffer& out) const {
    Transcoder(json, out).value(type_);
}

}  // namespace mdm::format::typed
