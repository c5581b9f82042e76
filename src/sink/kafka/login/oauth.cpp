// OAUTHBEARER: a token that another program keeps in a file, or one from an OAuth 2 token endpoint.
// Debian's librdkafka cannot ask an endpoint, and a current one would keep the client's secret for good.
#include <algorithm>

#include "core/base64.h"
#include "core/error.h"
#include "core/secret_file.h"
#include "core/text.h"
#include "sink/http/authorization.h"
#include "sink/http/fetch.h"
#include "sink/http/fields.h"
#include "sink/kafka/login/method.h"
#include "sink/net/options.h"
#include "sink/net/peer_text.h"

namespace mdm::sink::kafka::login {
namespace {

using namespace std::chrono_literals;

// By its "exp" claim, if it is a JWT that has one. Verifying it is the broker's job.
std::optional<Duration> life_of_jwt(std::string_view token) {
    if (std::ranges::count(token, '.') != 2) {
        return std::nullopt;
    }
    const size_t start = token.find('.') + 1;
    const http::Fields claims(from_base64_url(token.substr(start, token.rfind('.') - start)));
    const std::optional<Duration> expiry = claims.seconds("exp");
    return expiry ? std::optional(Instant(*expiry) - now()) : std::nullopt;
}

// "name=value,name=value", as librdkafka and Confluent Cloud write them.
std::vector<std::string> read_extensions(const Options& options) {
    constexpr std::string_view option = "sasl.oauthbearer.extensions";
    const auto is_letter = [](char c) { return is_alphanumeric(c) && c > '9'; };
    const auto is_visible = [](char c) { return c >= ' ' && c < 0x7F; };
    const std::string text = options.text(option).value_or("");
    std::vector<std::string> extensions;
    for (std::string_view rest = trimmed(text); !rest.empty();) {
        const std::string_view pair = rest.substr(0, rest.find(','));
        rest.remove_prefix(std::min(pair.size() + 1, rest.size()));
        const size_t equals = pair.find('=');
        const std::string_view name = trimmed(pair.substr(0, equals));
        const std::string_view value =
            equals == std::string_view::npos ? "" : trimmed(pair.substr(equals + 1));
        if (name.empty() || name == "auth" || !std::ranges::all_of(name, is_letter) || value.empty() ||
            !std::ranges::all_of(value, is_visible)) {
            options.refuse(option, "must be pairs of a name and a value",
                           R"(Write it as "logicalCluster=lkc-1,identityPoolId=pool-1". A name has only )"
                           R"(letters and is not "auth", and a value is ASCII.)");
        }
        extensions.emplace_back(name);
        extensions.emplace_back(value);
    }
    return extensions;
}

class TokenFile final : public Method {
  public:
    TokenFile(const Options& options, const Host& host)
        : file_(secret_file(options, "sasl.oauthbearer.token_file", host)),
          extensions_(read_extensions(options)) {}

    Grant obtain(Duration /*timeout*/) override {
        std::string token(trimmed(file_.read()));
        http::check_token_file(source().name, token);
        const Duration life = life_of_jwt(token).value_or(life_of_file);
        if (life <= 0s) {
            throw Error(sqlstate::not_in_prerequisite_state,
                        concat("the token in ", source().name, " has expired"),
                        "Check the program that renews the file, and this server's clock.");
        }
        return {std::move(token), std::min(life, life_of_file)};
    }

    Source source() const override { return source_in(file_); }
    std::string refusal_hint(std::string_view /*cause*/) const override {
        return concat("Check that the token in ", source().name,
                      " has not expired and has the audience and issuer that the broker expects, and that "
                      "the listener offers OAUTHBEARER.");
    }
    std::vector<std::string> extensions() const override { return extensions_; }

  private:
    SecretFile file_;
    std::vector<std::string> extensions_;
};

// The client credentials grant of RFC 6749.
class TokenEndpoint final : public Method {
  public:
    TokenEndpoint(const Options& options, const Host& host)
        : url_(read_url(options, "http", "sasl.oauthbearer.token.endpoint.",
                        R"(Use "sasl.oauthbearer.client.id" and "sasl.oauthbearer.client.secret_file".)")),
          client_id_(trimmed(options.required_text("sasl.oauthbearer.client.id"))),
          secret_file_(secret_file(options, "sasl.oauthbearer.client.secret_file", host)),
          scope_(trimmed(options.text("sasl.oauthbearer.scope").value_or(""))),
          extensions_(read_extensions(options)) {
        if (const std::optional<std::string> name = options.text("sasl.oauthbearer.token.endpoint.ca_file")) {
            ca_path_ = host.secret_path(*name);
        }
    }

    Grant obtain(Duration timeout) override {
        const std::string secret(trimmed(secret_file_.read()));
        const std::string basic = to_base64(concat(url_encoded(client_id_), ':', url_encoded(secret)));
        const http::Reply reply = ask(basic, timeout);
        const http::Fields fields(reply.body);
        std::string token = fields.text("access_token");
        if (reply.status != 200) {
            refuse_status(reply.status, fields, {basic, url_encoded(secret), secret, token});
        }
        // The reply is never quoted, since a token may be anywhere in it.
        if (!http::is_bearer_token(token)) {
            throw Error(sqlstate::io_error,
                        concat(source().name, " sent a reply that ",
                               fields.is_object() ? R"(has no bearer token in "access_token")"
                                                  : "is not a JSON object"),
                        std::string(url_hint));
        }
        const Duration life = life_of(token, fields.seconds("expires_in"));
        return {std::move(token), life};
    }

    Source source() const override {
        return {"the token endpoint at " + url_.peer(), std::string(silence_hint)};
    }
    std::string refusal_hint(std::string_view /*cause*/) const override {
        return R"(Check that "sasl.oauthbearer.scope" gives a token with the audience that the broker )"
               R"(expects, that the listener offers OAUTHBEARER, and any "sasl.oauthbearer.extensions".)";
    }
    std::vector<std::string> extensions() const override { return extensions_; }

  private:
    static constexpr std::string_view url_hint =
        R"(Set "sasl.oauthbearer.token.endpoint.url" to the "token_endpoint" in the provider's )"
        ".well-known/openid-configuration.";
    static constexpr std::string_view silence_hint =
        R"(Check "sasl.oauthbearer.token.endpoint.url", and for a private authority's certificate, )"
        R"("sasl.oauthbearer.token.endpoint.ca_file".)";

    http::Reply ask(const std::string& basic, Duration timeout) const {
        const http::Request request{.url = url_.text,
                                    .headers = {"Authorization: Basic " + basic, "Accept: application/json",
                                                "Content-Type: application/x-www-form-urlencoded"},
                                    .body = concat("grant_type=client_credentials",
                                                   scope_.empty() ? "" : "&scope=", url_encoded(scope_)),
                                    .ca_path = ca_path_,
                                    .timeout = timeout};
        try {
            return http::fetch(request, source().name);
        } catch (const Error& error) {
            throw Error(error.code(), error.message(), std::string(silence_hint));
        }
    }

    // Only the standard's two fields are shown: a page of any other kind may echo the request in any
    // spelling.
    [[noreturn]] void refuse_status(long status, const http::Fields& fields,
                                    const std::vector<std::string>& secrets) const {
        const std::string code = fields.text("error");
        std::string message = concat(source().name, " answered HTTP ", status);
        for (const std::string& words : {code, fields.text("error_description")}) {
            message += words.empty() ? "" : ": " + excerpt(words, secrets);
        }
        std::string_view hint = url_hint;
        if (code == "invalid_scope") {
            hint = R"(Check "sasl.oauthbearer.scope".)";
        } else if (status == 429 || status >= 500) {
            hint = "The provider is busy or failing. A publisher tries again by itself.";
        } else if (status == 400 || status == 401 || status == 403) {
            hint = R"(Check "sasl.oauthbearer.client.id" and the secret's file, and that the client may use )"
                   "the client credentials grant.";
        }
        throw Error(sqlstate::io_error, std::move(message), std::string(hint));
    }

    // The shorter of what the reply and the token say. A token that looks expired is still tried, since our
    // clock may be the wrong one.
    static Duration life_of(std::string_view token, std::optional<Duration> stated) {
        const Duration claimed = life_of_jwt(token).value_or(0s);
        if (claimed <= 0s) {
            return stated.value_or(5min);
        }
        return std::min(claimed, stated.value_or(claimed));
    }

    Url url_;
    std::string client_id_;
    SecretFile secret_file_;
    std::string scope_;
    std::string ca_path_;
    std::vector<std::string> extensions_;
};

}  // namespace

std::shared_ptr<Method> read_oauth(const Options& options, const Host& host) {
    if (!options.has("sasl.oauthbearer.token_file")) {
        if (!options.has("sasl.oauthbearer.token.endpoint.url")) {
            options.refuse("sasl.oauthbearer.token_file",
                           R"(or option "sasl.oauthbearer.token.endpoint.url" is required)");
        }
        return std::make_shared<TokenEndpoint>(options, host);
    }
    for (const char* name :
         {"token.endpoint.url", "token.endpoint.ca_file", "client.id", "client.secret_file", "scope"}) {
        if (const std::string option = concat("sasl.oauthbearer.", name); options.has(option)) {
            options.refuse(option, R"(has no effect with "sasl.oauthbearer.token_file")",
                           "Take the token from a file or from an endpoint, not both.");
        }
    }
    return std::make_shared<TokenFile>(options, host);
}

}  // namespace mdm::sink::kafka::login
