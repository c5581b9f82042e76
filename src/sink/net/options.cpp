#include "sink/net/options.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/owned.h"
#include "core/text.h"

namespace mdm::sink {

using namespace std::chrono_literals;

void refuse_inline_secret(const Options& options, std::string_view key) {
    const std::vector<std::string> keys = options.keys();
    if (std::ranges::find(keys, key) != keys.end()) {
        options.refuse(
            key, "is a secret, which a dump would expose",
            concat("Put it in a file in mdm_events.secret_directory, and give the file's name as \"", key,
                   "_file\"."));
    }
}

bool names_a_secret(std::string_view header) {
    const std::string name = to_lower(header);
    constexpr auto words = std::to_array<std::string_view>(
        {"authorization", "cookie", "api-key", "api_key", "apikey", "secret", "token", "password"});
    return std::ranges::any_of(words,
                               [&](std::string_view word) { return name.find(word) != std::string::npos; });
}

std::string secret_name(const Options& options, std::string_view key, const Host& host) {
    const std::optional<std::string> name = options.text(key);
    if (name) {
        host.secret_path(*name);
    }
    return name.value_or("");
}

SecretFile secret_file(const Options& options, std::string_view key, const Host& host) {
    const std::string name = options.required_text(key);
    return {name, host.secret_path(name)};
}

Login read_login(const Options& options, const Host& host, std::string_view prefix) {
    refuse_inline_secret(options, concat(prefix, "password"));
    const std::string username = concat(prefix, "username");
    const std::string password_file = concat(prefix, "password_file");
    Login login{options.text(username).value_or(""), secret_name(options, password_file, host)};
    if (login.username.empty() != login.password_file.empty()) {
        options.refuse(username, concat("and option ", in_quotes(password_file), " must be given together"));
    }
    return login;
}

Duration read_timeout(const Options& options) {
    const Duration timeout = options.duration("timeout").value_or(30s);
    if (timeout < 1ms || timeout > 24h) {
        options.refuse("timeout", "must be from 1 ms to 1 day");
    }
    return timeout;
}

Url read_url(const Options& options, const std::string& plain_scheme, std::string_view prefix,
             std::string login_hint) {
    const std::string option = concat(prefix, "url");
    Url url;
    url.text = trimmed(options.required_text(option));
    const Owned<CURLU, curl_url_cleanup> parsed(curl_url());
    const auto part = [&](CURLUPart which) {
        char* text = nullptr;
        curl_url_get(parsed.get(), which, &text, 0);
        const Owned<char, curl_free> owned(text);
        return std::string(owned ? text : "");
    };
    // The URL is never quoted, since it may hold what should have been a secret.
    const std::string hint =
        concat("Write it as ", plain_scheme, "://host:port or ", plain_scheme, "s://host:port.");
    const CURLUcode code =
        curl_url_set(parsed.get(), CURLUPART_URL, url.text.c_str(), CURLU_NON_SUPPORT_SCHEME);
    if (code != CURLUE_OK) {
        options.refuse(option, concat("is not a valid URL: ", curl_url_strerror(code)), hint);
    }
    const std::string scheme = to_lower(part(CURLUPART_SCHEME));
    url.tls = scheme == plain_scheme + 's';
    if (!url.tls && scheme != plain_scheme) {
        options.refuse(option, concat("must start with ", plain_scheme, ":// or ", plain_scheme, "s://"),
                       hint);
    }
    if (!part(CURLUPART_USER).empty() || !part(CURLUPART_PASSWORD).empty()) {
        if (login_hint.empty()) {
            login_hint = concat("Use \"", prefix, "username\" and \"", prefix, "password_file\".");
        }
        options.refuse(option, "must not hold credentials", std::move(login_hint));
    }
    url.host = part(CURLUPART_HOST);
    url.port = part(CURLUPART_PORT);
    url.bare = part(CURLUPART_PATH).size() <= 1 && part(CURLUPART_QUERY).empty();
    if (const std::string ca_file = concat(prefix, "ca_file"); !url.tls && options.has(ca_file)) {
        options.refuse(ca_file, "has no effect without TLS",
                       concat("Start the URL with ", plain_scheme, "s://."));
    }
    return url;
}

}  // namespace mdm::sink
