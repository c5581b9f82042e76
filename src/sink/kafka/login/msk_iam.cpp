// Amazon MSK's IAM login. Its bearer token is a URL for the action kafka-cluster:Connect, presigned with
// Signature Version 4. Nothing is ever sent to that URL: the broker has AWS check the signature.
#include <algorithm>
#include <array>
#include <cstring>
#include <ctime>

#include "core/base64.h"
#include "core/digest.h"
#include "core/error.h"
#include "core/secret_file.h"
#include "core/text.h"
#include "sink/http/fields.h"
#include "sink/kafka/login/method.h"
#include "sink/net/options.h"

namespace mdm::sink::kafka::login {
namespace {

using namespace std::chrono_literals;
using std::chrono::seconds;
using std::chrono::sys_seconds;

constexpr seconds longest_signature = 15min;  // as AWS's own signers have it

struct AwsKeys {
    std::string id;
    std::string secret;
    std::string session_token;  // empty for keys that do not expire
    std::optional<sys_seconds> expiry;
};

// "2030-01-31T12:00:00+00:00". The zone may be "Z", and a fraction of a second is dropped.
std::optional<sys_seconds> parse_expiration(const std::string& text) {
    tm parts{};
    const char* rest = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
    if (rest != nullptr && *rest == '.') {
        rest += 1 + std::strspn(rest + 1, "0123456789");
    }
    rest = rest == nullptr ? nullptr : strptime(rest, "%z", &parts);
    if (rest == nullptr || *rest != '\0') {
        return std::nullopt;
    }
    const seconds offset(parts.tm_gmtoff);  // timegm clears it
    return sys_seconds(seconds(timegm(&parts))) - offset;
}

// "20300131T120000Z"
std::string amz_date(sys_seconds time) {
    const time_t count = time.time_since_epoch().count();
    tm parts{};
    gmtime_r(&count, &parts);
    std::array<char, 32> text{};
    return {text.data(), strftime(text.data(), text.size(), "%Y%m%dT%H%M%SZ", &parts)};
}

std::string bytes_of(const Digest& digest) {
    return {digest.data(), digest.size()};
}

std::string presigned_url(const AwsKeys& keys, const std::string& region, sys_seconds time, seconds life) {
    const std::string host = concat("kafka.", region, ".amazonaws.com");
    const std::string date = amz_date(time);
    const std::vector<std::string> scope_parts{date.substr(0, 8), region, "kafka-cluster", "aws4_request"};
    const std::string scope = join(scope_parts, "/");

    // What is signed has its parameters in the order of their names.
    const std::string query =
        concat("Action=kafka-cluster%3AConnect&X-Amz-Algorithm=AWS4-HMAC-SHA256",
               "&X-Amz-Credential=", url_encoded(concat(keys.id, '/', scope)), "&X-Amz-Date=", date,
               "&X-Amz-Expires=", life.count(),
               keys.session_token.empty() ? "" : "&X-Amz-Security-Token=", url_encoded(keys.session_token),
               "&X-Amz-SignedHeaders=host");
    const std::string request =
        concat("GET\n/\n", query, "\nhost:", host, "\n\nhost\n", to_hex(bytes_of(sha256(""))));
    const std::string statement =
        concat("AWS4-HMAC-SHA256\n", date, '\n', scope, '\n', to_hex(bytes_of(sha256(request))));

    std::string key = "AWS4" + keys.secret;
    for (const std::string& part : scope_parts) {
        key = bytes_of(hmac_sha256(key, part));
    }
    return concat("https://", host, "/?", query,
                  "&X-Amz-Signature=", to_hex(bytes_of(hmac_sha256(key, statement))),
                  "&User-Agent=", url_encoded("mdm_events/" MDM_VERSION));
}

class MskIam final : public Method {
  public:
    MskIam(const Options& options, const Host& host)
        : region_(to_lower(trimmed(options.required_text("aws.region")))),
          file_(secret_file(options, "aws.credentials_file", host)) {
        const auto is_legal = [](char c) { return is_alphanumeric(c) || c == '-'; };
        if (region_.empty() || !std::ranges::all_of(region_, is_legal)) {
            options.refuse("aws.region", "is not a region's code", R"(Write it as "eu-west-1".)");
        }
    }

    Grant obtain(Duration /*timeout*/) override {
        const AwsKeys keys = read_keys();
        const sys_seconds time = std::chrono::floor<seconds>(now());
        const seconds life =
            keys.expiry ? std::min(*keys.expiry - time, longest_signature) : longest_signature;
        if (life <= 0s) {
            throw Error(sqlstate::not_in_prerequisite_state,
                        concat("the AWS credentials in ", source().name, " have expired"),
                        "Check the program that renews the file, and this server's clock.");
        }
        return {to_base64_url(presigned_url(keys, region_, time, life)),
                std::min<Duration>(life, life_of_file)};
    }

    Source source() const override { return source_in(file_); }
    std::string refusal_hint(std::string_view /*cause*/) const override {
        return R"(Check that "aws.region" is the cluster's, that the port is the one for IAM, and that the )"
               "credentials' policy allows kafka-cluster:Connect.";
    }

  private:
    AwsKeys read_keys() const {
        const auto refuse = [&](std::string_view problem) {
            throw Error(sqlstate::not_in_prerequisite_state, concat(source().name, ' ', problem),
                        "Write it with: aws configure export-credentials --format process");
        };
        const http::Fields fields(file_.read());
        const std::string expiration = fields.text("Expiration");
        AwsKeys keys{fields.text("AccessKeyId"), fields.text("SecretAccessKey"), fields.text("SessionToken"),
                     parse_expiration(expiration)};
        if (keys.id.empty() || keys.secret.empty()) {
            refuse(R"(must hold a JSON object with "AccessKeyId" and "SecretAccessKey")");
        }
        if (!expiration.empty() && !keys.expiry) {
            refuse(R"(must give "Expiration" as a time such as 2030-01-31T12:00:00Z)");
        }
        return keys;
    }

    std::string region_;
    SecretFile file_;
};

}  // namespace

std::shared_ptr<Method> read_msk_iam(const Options& options, const Host& host) {
    return std::make_shared<MskIam>(options, host);
}

}  // namespace mdm::sink::kafka::login
