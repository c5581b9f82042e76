#include "core/text.h"

#include <charconv>

#include <cstdint>

namespace mdm {

std::string in_quotes(std::string_view name) {
    return concat('"', name, '"');
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
    std::string out;
    for (size_t i = 0; i < parts.size(); ++i) {
        out.append(i == 0 ? "" : separator).append(parts[i]);
    }
    return out;
}

namespace {
std::string shift_letters(std::string_view text, char from, char to) {
    std::string out(text);
    for (char& c : out) {
        if (c >= from && c < from + 26) {
            c = static_cast<char>(c - from + to);
        }
    }
    return out;
}
}  // namespace

std::string to_lower(std::string_view ascii) {
    return shift_letters(ascii, 'A', 'a');
}

std::string to_upper(std::string_view ascii) {
    return shift_letters(ascii, 'a', 'A');
}

std::string to_hex(std::string_view bytes) {
    constexpr std::string_view digits = "0123456789abcdef";
    std::string out(bytes.size() * 2, '\0');
    char* next = out.data();
    for (const char c : bytes) {
        *next++ = digits[static_cast<uint8_t>(c) >> 4];
        *next++ = digits[static_cast<uint8_t>(c) & 15];
    }
    return out;
}

std::string from_hex(std::string_view hex) {
    std::string bytes;
    for (size_t i = 0; i + 1 < hex.size(); i += 2) {
        uint8_t byte = 0;
        std::from_chars(&hex[i], &hex[i] + 2, byte, 16);
        bytes.push_back(static_cast<char>(byte));
    }
    return bytes;
}

std::string_view trimmed(std::string_view text) {
    constexpr std::string_view blanks = " \t\r\n";
    text = text.substr(0, text.find_last_not_of(blanks) + 1);
    return text.empty() ? text : text.substr(text.find_first_not_of(blanks));
}

std::string percent_encoded(char c) {
    return '%' + to_upper(to_hex({&c, 1}));
}

std::string_view utf8_prefix(std::string_view text, size_t max_bytes) {
    while (max_bytes > 0 && max_bytes < text.size() && is_utf8_continuation(text[max_bytes])) {
        --max_bytes;
    }
    return text.substr(0, max_bytes);
}

std::string url_encoded(std::string_view text) {
    std::string encoded;
    for (const char c : text) {
        if (is_alphanumeric(c) || c == '-' || c == '.' || c == '_' || c == '~') {
            encoded += c;
        } else {
            encoded += percent_encoded(c);
        }
    }
    return encoded;
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
    for (size_t at = 0; !from.empty() && (at = text.find(from, at)) != std::string::npos; at += to.size()) {
        text.replace(at, from.size(), to);
    }
}

bool is_valid_utf8(std::string_view text) {
    for (size_t i = 0; i < text.size();) {
        const auto lead = static_cast<uint8_t>(text[i++]);
        if (lead < 0x80) {
            continue;
        }
        const size_t more = lead >= 0xF0 ? 3 : (lead >= 0xE0 ? 2 : 1);
        if (lead < 0xC2 || lead > 0xF4 || text.size() - i < more) {
            return false;
        }
        uint32_t point = lead & (0x3FU >> more);
        for (const char c : text.substr(i, more)) {
            if (!is_utf8_continuation(c)) {
                return false;
            }
            point = point << 6 | (c & 0x3F);
        }
        i += more;
        const bool overlong = (more == 2 && point < 0x800) || (more == 3 && point < 0x10000);
        if (overlong || point > 0x10FFFF || (point >= 0xD800 && point <= 0xDFFF)) {
            return false;
        }
    }
    return true;
}

}  // namespace mdm
