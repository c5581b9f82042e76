#include "sink/http/endpoint.h"

#include <algorithm>
#include <array>

#include "core/base64.h"
#include "core/digest.h"
#include "core/error.h"
#include "core/text.h"
#include "sink/net/peer_text.h"

namespace mdm::sink::http {
namespace {

// One key a line, so that an old and a new one can both sign while receivers change over.
std::vector<std::string> parse_signing_keys(std::string_view text, std::string_view file) {
    constexpr std::string_view blanks = " \t\r\n";
    constexpr std::string_view prefix = "whsec_";
    std::vector<std::string> keys;
    for (size_t at = text.find_first_not_of(blanks); at != std::string_view::npos;) {
        const size_t end = text.find_first_of(blanks, at);
        const std::string_view word = text.substr(at, end - at);
        keys.push_back(from_base64(word.substr(word.starts_with(prefix) ? prefix.size() : 0)));
        at = text.find_first_not_of(blanks, end);
    }
    if (keys.empty() || std::ranges::any_of(keys, &std::string::empty)) {
        throw Error(sqlstate::not_in_prerequisite_state,
                    concat("secret file ", in_quotes(file), " does not hold a signing key in base64"),
                    "Make one with: echo \"whsec_$(openssl rand -base64 32)\"");
    }
    return keys;
}

void check_header_name(const Options& options, std::string_view option, std::string_view name) {
    const auto is_token = [](char c) {
        return c > ' ' && c < 0x7F && !std::strchr("\"(),/:;<=>?@[\\]{}", c);
    };
    if (name.empty() || !std::ranges::all_of(name, is_token)) {
        options.refuse(option, concat("has ", in_quotes(printable(name)), ", which is not a header's name"));
    }
    constexpr auto ours = std::to_array<std::string_view>(
        {"content-length", "transfer-encoding", "content-encoding", "connection", "upgrade", "expect",
         "soapaction", "webhook-id", "webhook-timestamp", "webhook-signature", "mdm-key", "mdm-target"});
    if (std::ranges::find(ours, to_lower(name)) != ours.end()) {
        options.refuse(option, concat("cannot set ", in_quotes(name), ", which the sink controls"));
    }
}

}  // namespace

Endpoint::Endpoint(const Options& options, const Host& host)
    : url_(read_url(options, "http")),
      timeout_(read_timeout(options)),
      connections_(options.integer("connections", 1, 1, 32)),
      authorization_(options, host, {}, options.text("token_header").value_or("")),
      signing_key_file_(secret_name(options, "signing_key_file", host)) {
    refuse_inline_secret(options, "signing_key");
    if (const std::optional<std::string> name = options.text("ca_file")) {
        ca_path_ = host.secret_path(*name);
    }
    if (const std::string name = options.text("token_header").value_or(""); !name.empty()) {
        check_header_name(options, "token_header", name);
        options.required_text("token_file");
    }
    read_headers(options);
}

void Endpoint::read_headers(const Options& options) {
    for (const auto& [name, value] : options.text_map("headers")) {
        check_header_name(options, "headers", name);
        if (names_a_secret(name)) {
            options.refuse("headers",
                           concat("cannot set ", in_quotes(name), ", since a dump would expose it"),
                           R"(Use "token_file", with "token_header" for a header other than Authorization.)");
        }
        if (std::ranges::any_of(value, is_control) || value.find_first_not_of(' ') == std::string::npos) {
            options.refuse("headers", concat("must give ", in_quotes(name), " one line of text"));
        }
        headers_.push_back(concat(name, ": ", value));
    }
}

void Endpoint::read_secrets(const Host& host) {
    authorization_.read_secrets(host);
    std::ranges::copy(authorization_.headers(), std::back_inserter(headers_));
    if (!signing_key_file_.empty()) {
        signing_keys_ = parse_signing_keys(host.read_secret(signing_key_file_), signing_key_file_);
    }
}

bool Endpoint::has_header(std::string_view name) const {
    const std::string start = to_lower(name) + ':';
    return std::ranges::any_of(headers_,
                               [&](const std::string& each) { return to_lower(each).starts_with(start); });
}

void Endpoint::sign(std::string_view id, std::string_view body, Headers& headers) const {
    // Dots part the signed fields.
    const std::string plain_id = header_value(id, "%.");
    const int64_t seconds = now().time_since_epoch() / std::chrono::seconds(1);
    headers.push_back("webhook-id: " + plain_id);
    headers.push_back(concat("webhook-timestamp: ", seconds));
    if (signing_keys_.empty()) {
        return;
    }
    const std::string content = concat(plain_id, '.', seconds, '.', body);
    std::string& signatures = headers.emplace_back("webhook-signature:");
    for (const std::string& key : signing_keys_) {
        const Digest digest = hmac_sha256(key, content);
        signatures += " v1," + to_base64({digest.data(), digest.size()});
    }
}

std::string header_value(std::string_view text, std::string_view also) {
    std::string value;
    for (size_t i = 0; i < text.size(); ++i) {
        const char c = text[i];
        const bool would_be_trimmed = c == ' ' && (i == 0 || i + 1 == text.size());
        if (is_control(c) || (c & 0x80) != 0 || would_be_trimmed || also.find(c) != std::string_view::npos) {
            value += percent_encoded(c);
        } else {
            value += c;
        }
    }
    return value;
}

}  // namespace mdm::sink::http
