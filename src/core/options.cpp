#include "core/options.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/json.h"
#include "core/text.h"

namespace mdm {
namespace {

using Members = std::map<std::string, std::string, std::less<>>;

constexpr size_t max_depth = 64;
constexpr double longest_duration = 100 * 365.25 * 86400e6;

// Splits an object into its members' JSON. It builds no tree, so no number passes through a double.
class MemberReader final : public nlohmann::json::json_sax_t {
  public:
    Members members;
    std::string problem = "must be a JSON object";

    bool null() override { return scalar("null"); }
    bool boolean(bool value) override { return scalar(value ? "true" : "false"); }
    bool number_integer(int64_t value) override { return scalar(std::to_string(value)); }
    bool number_unsigned(uint64_t value) override { return scalar(std::to_string(value)); }
    bool number_float(double /*value*/, const std::string& text) override {
        // The parser has put the locale's decimal point in place of the dot.
        std::string number = text;
        std::ranges::replace(number, ',', '.');
        return scalar(number);
    }
    bool string(std::string& value) override { return scalar(json_string(value)); }
    bool binary(binary_t& /*value*/) override { return false; }
    bool start_object(size_t /*size*/) override { return open('{'); }
    bool end_object() override { return close('}'); }
    bool start_array(size_t /*size*/) override { return depth_ > 0 && open('['); }
    bool end_array() override { return close(']'); }

    bool key(std::string& name) override {
        if (depth_ == 1) {
            value_ = &members[name];
            value_->clear();
        } else {
            append(json_string(name) + ':');
        }
        return true;
    }

    bool parse_error(size_t position, const std::string& /*token*/,
                     const nlohmann::json::exception& /*error*/) override {
        problem = concat("cannot be read as JSON at byte ", position);
        return false;
    }

  private:
    void append(std::string_view piece) {
        if (!value_->empty() && std::string_view("{[:").find(value_->back()) == std::string_view::npos) {
            value_->push_back(',');
        }
        value_->append(piece);
    }
    bool scalar(std::string_view json) {
        if (depth_ > 0) {
            append(json);
        }
        return depth_ > 0;
    }
    bool open(char bracket) {
        if (depth_ == max_depth) {
            problem = concat("are nested more than ", max_depth, " levels deep");
            return false;
        }
        if (depth_++ > 0) {
            append({&bracket, 1});
        }
        return true;
    }
    bool close(char bracket) {
        if (--depth_ > 0) {
            value_->push_back(bracket);
        }
        return true;
    }

    size_t depth_ = 0;
    std::string* value_ = nullptr;
};

bool is_scalar(std::string_view json) {
    return !json.starts_with('{') && !json.starts_with('[');
}

std::optional<double> microseconds_in(std::string_view unit) {
    struct Spelling {
        std::string_view words;
        double microseconds;
    };
    static constexpr auto spellings = std::to_array<Spelling>({
        {" us microsecond microseconds ", 1},
        {" ms msec msecs millisecond milliseconds ", 1e3},
        {"  s sec secs second seconds ", 1e6},
        {" m min mins minute minutes ", 60e6},
        {" h hr hrs hour hours ", 3600e6},
        {" d day days ", 86400e6},
        {" w week weeks ", 7 * 86400e6},
    });
    const std::string word = concat(' ', to_lower(unit), ' ');
    for (const Spelling& spelling : spellings) {
        if (unit.find(' ') == std::string_view::npos && spelling.words.find(word) != std::string_view::npos) {
            return spelling.microseconds;
        }
    }
    return std::nullopt;
}

// What is left of a name without its letter case, its separators, stray invisible characters and a plural.
std::string gist_of(std::string_view name) {
    std::string gist;
    std::ranges::copy_if(to_lower(name), std::back_inserter(gist), is_alphanumeric);
    return gist.ends_with('s') ? gist.substr(0, gist.size() - 1) : gist;
}

[[noreturn]] void refuse_spelling(std::string_view subject, std::string_view typed, std::string_view meant) {
    throw Error(sqlstate::invalid_parameter_value,
                concat("option ", in_quotes(typed), " of ", subject, " is not known"),
                concat("Perhaps you meant ", in_quotes(meant), '.'));
}

}  // namespace

Options::Options(std::string_view json_object, std::string subject) : subject_(std::move(subject)) {
    MemberReader reader;
    if (!nlohmann::json::sax_parse(json_object, &reader)) {
        throw Error(sqlstate::invalid_parameter_value, concat("options of ", subject_, ' ', reader.problem),
                    R"(Write them as '{"name": "value"}'.)");
    }
    values_ = std::move(reader.members);
    std::erase_if(values_, [](const auto& member) { return member.second == "null"; });
}

const std::string* Options::find(std::string_view key) const {
    asked_.emplace(key);
    const auto found = values_.find(key);
    return found == values_.end() ? nullptr : &found->second;
}

std::vector<std::string> Options::keys() const {
    std::vector<std::string> names;
    names.reserve(values_.size());
    for (const auto& [name, value] : values_) {
        names.push_back(name);
    }
    return names;
}

bool Options::has(std::string_view key) const {
    return find(key) != nullptr;
}

std::optional<std::string> Options::text(std::string_view key) const {
    const std::string* value = find(key);
    if (value == nullptr) {
        return std::nullopt;
    }
    if (!is_scalar(*value)) {
        refuse(key, "must be text");
    }
    return json_text(*value);
}

std::string Options::required_text(std::string_view key) const {
    std::optional<std::string> value = text(key);
    if (!value || value->empty()) {
        refuse(key, "is required");
    }
    return std::move(*value);
}

bool Options::boolean(std::string_view key, bool fallback) const {
    const std::string* value = find(key);
    if (value == nullptr) {
        return fallback;
    }
    const std::string word = to_lower(trimmed(json_text(*value)));
    if (word == "true" || word == "on" || word == "yes") {
        return true;
    }
    if (word != "false" && word != "off" && word != "no") {
        refuse(key, "must be true or false");
    }
    return false;
}

int64_t Options::integer(std::string_view key, int64_t fallback, int64_t least, int64_t most) const {
    const std::string* value = find(key);
    if (value == nullptr) {
        return fallback;
    }
    int64_t number = 0;
    if (!parse_whole(trimmed(json_text(*value)), number) || number < least || number > most) {
        refuse(key, concat("must be a whole number from ", least, " to ", most));
    }
    return number;
}

std::optional<Duration> Options::duration(std::string_view key) const {
    const std::string* value = find(key);
    if (value == nullptr) {
        return std::nullopt;
    }
    const std::string written(trimmed(json_text(*value)));
    const char* end = written.data() + written.size();
    double amount = 0;
    const auto [stop, error] = std::from_chars(written.data(), end, amount);
    const std::optional<double> unit = microseconds_in(trimmed({stop, end}));
    if (error != std::errc() || !unit || !std::isfinite(amount) || amount < 0 ||
        amount * *unit > longest_duration) {
        refuse(key, "must be a length of time, up to 100 years",
               R"(Write a number and one unit, such as "250 ms", "30 s", "5 minutes" or "7 days".)");
    }
    return Duration(std::llround(amount * *unit));
}

std::optional<std::string> Options::keyword(std::string_view key,
                                            std::initializer_list<std::string_view> choices) const {
    const std::optional<std::string> value = text(key);
    if (!value) {
        return std::nullopt;
    }
    for (const std::string_view choice : choices) {
        if (to_lower(choice) == to_lower(trimmed(*value))) {
            return std::string(choice);
        }
    }
    refuse(key, concat("cannot be ", in_quotes(*value)),
           concat("Use one of: ", join({choices.begin(), choices.end()}, ", "), '.'));
}

std::map<std::string, std::string> Options::text_map(std::string_view key) const {
    std::map<std::string, std::string> texts;
    const std::string* value = find(key);
    if (value == nullptr) {
        return texts;
    }
    if (!value->starts_with('{')) {
        refuse(key, "must be an object whose values are text");
    }
    const Options members(*value, subject_);
    for (const auto& [name, json] : members.values_) {
        if (!is_scalar(json)) {
            refuse(key, concat("must have text as the value of ", in_quotes(name)));
        }
        texts[name] = json_text(json);
    }
    return texts;
}

std::optional<std::string> Options::json(std::string_view key) const {
    const std::string* value = find(key);
    return value == nullptr ? std::nullopt : std::optional(*value);
}

void Options::refuse_unknown() const {
    for (const auto& [name, value] : values_) {
        if (!asked_.contains(name)) {
            if (const auto meant = std::ranges::find(asked_, gist_of(name), gist_of); meant != asked_.end()) {
                refuse_spelling(subject_, name, *meant);
            }
            refuse(name, "is not known",
                   asked_.empty()
                       ? "It takes no options."
                       : concat("Its options are: ", join({asked_.begin(), asked_.end()}, ", "), '.'));
        }
    }
}

void Options::refuse(std::string_view key, std::string_view problem, std::string hint) const {
    // An option that is missed may be there under another spelling, which is then the mistake to report.
    for (const auto& [name, value] : values_) {
        if (!values_.contains(key) && !asked_.contains(name) && gist_of(name) == gist_of(key)) {
            refuse_spelling(subject_, name, key);
        }
    }
    throw Error(sqlstate::invalid_parameter_value,
                concat("option ", in_quotes(key), " of ", subject_, ' ', problem), std::move(hint));
}

}  // namespace mdm
