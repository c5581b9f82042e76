// Small string helpers. Every std::string in this project holds UTF-8; pg/ converts at the border.
#pragma once

#include <charconv>
#include <concepts>
#include <string>
#include <string_view>
#include <vector>

namespace mdm {

namespace detail {
inline void append_piece(std::string& out, std::string_view piece) {
    out.append(piece);
}
template <std::integral Number>
void append_piece(std::string& out, Number piece) {
    if constexpr (std::same_as<Number, char>) {
        out.push_back(piece);
    } else {
        out.append(std::to_string(piece));
    }
}
}  // namespace detail

// Joins strings, characters and integers. For messages and other cold paths.
template <typename... Pieces>
std::string concat(const Pieces&... pieces) {
    std::string out;
    (detail::append_piece(out, pieces), ...);
    return out;
}

// A name in double quotes, as error messages show it. Not for SQL: see pg::quote_name.
std::string in_quotes(std::string_view name);
std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::string to_lower(std::string_view ascii);
std::string to_upper(std::string_view ascii);
std::string to_hex(std::string_view bytes);
std::string from_hex(std::string_view hex);
std::string_view trimmed(std::string_view text);

// In ASCII, whatever the locale.
constexpr bool is_alphanumeric(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
}

// As in "%2F".
std::string percent_encoded(char c);
// With all but letters, digits and "-._~" percent-encoded.
std::string url_encoded(std::string_view text);

void replace_all(std::string& text, std::string_view from, std::string_view to);

// False unless all of the text is the number.
template <typename Number>
bool parse_whole(std::string_view text, Number& number) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc() && end == text.data() + text.size();
}

bool is_valid_utf8(std::string_view text);
// Whether PostgreSQL's type text can hold it.
inline bool is_sql_text(std::string_view text) {
    return is_valid_utf8(text) && text.find('\0') == std::string_view::npos;
}
constexpr bool is_utf8_continuation(char c) {
    return (c & 0xC0) == 0x80;
}
// As many whole characters from the start as fit.
std::string_view utf8_prefix(std::string_view text, size_t max_bytes);

}  // namespace mdm
