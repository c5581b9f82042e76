#include "sink/net/names.h"

#include <algorithm>

#include "core/digest.h"
#include "core/error.h"
#include "core/text.h"

namespace mdm::sink {
namespace {

bool is_portable(char c) {
    return is_alphanumeric(c) || c == '.' || c == '_' || c == '-';
}

}  // namespace

std::string portable_name(std::string_view name, size_t longest) {
    // Kafka keeps names that start with two underscores for itself.
    const bool reserved = name.empty() || name.starts_with('.') || name.starts_with("__");
    if (!reserved && name.size() <= longest && std::ranges::all_of(name, is_portable)) {
        return std::string(name);
    }
    const std::string hash = to_hex({sha256(name).data(), 6});
    std::string legal(name.substr(0, longest - hash.size() - 1));
    std::ranges::replace_if(
        legal, [](char c) { return !is_portable(c); }, '_');
    legal.erase(0, legal.find_first_not_of("._-"));
    return legal.empty() ? hash : concat(legal, '-', hash);
}

void require_portable_target(const catalog::Publisher& publisher, size_t longest, std::string_view kind) {
    const std::string& target = publisher.target;
    if (target.find("${") == std::string::npos && portable_name(target, longest) != target) {
        throw Error(
            sqlstate::invalid_parameter_value,
            concat("target ", in_quotes(target), " of publisher ", in_quotes(publisher.name),
                   " is not a legal ", kind),
            concat("Give a target of at most ", longest,
                   " ASCII letters, digits, dots, hyphens and underscores that starts with neither a dot "
                   "nor two underscores."));
    }
}

}  // namespace mdm::sink
