#include "sink/http/fields.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/json.h"
#include "core/text.h"

namespace mdm::sink::http {

Fields::Fields(std::string_view json) {
    try {
        members_.emplace(json, "");
    } catch (const Error&) {
        members_.reset();
    }
}

std::string Fields::text(std::string_view name) const {
    const std::optional<std::string> value = members_ ? members_->json(name) : std::nullopt;
    return !value || value->starts_with('{') || value->starts_with('[') ? "" : json_text(*value);
}

std::optional<Duration> Fields::seconds(std::string_view name) const {
    constexpr double most = 1e11;  // thousands of years, which a Duration holds with room to spare
    double number = 0;
    if (!parse_whole(text(name), number) || !std::isfinite(number)) {
        return std::nullopt;
    }
    return Duration(std::llround(std::clamp(number, 0.0, most) * 1e6));
}

}  // namespace mdm::sink::http
