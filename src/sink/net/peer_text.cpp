#include "sink/net/peer_text.h"

#include <algorithm>

#include "core/text.h"

namespace mdm::sink {

std::string printable(std::string_view text) {
    constexpr size_t longest = 500;
    std::string line(utf8_prefix(text, longest));
    const bool valid = is_valid_utf8(line);
    for (char& c : line) {
        const auto byte = static_cast<unsigned char>(c);
        if (byte < 0x20 || byte == 0x7F) {
            c = ' ';
        } else if (byte >= 0x80 && !valid) {
            c = '?';
        }
    }
    line.erase(line.find_last_not_of(' ') + 1);
    return text.size() > longest ? line + "..." : line;
}

std::string excerpt(std::string_view answer, const std::vector<std::string>& secrets) {
    std::string text(answer);
    for (const std::string& secret : secrets) {
        replace_all(text, secret, "[secret]");
    }
    return printable(text);
}

}  // namespace mdm::sink
