#include "sink/kafka/login/mechanism.h"

#include <array>

#include "core/text.h"
#include "sink/net/options.h"

namespace mdm::sink::kafka::login {
namespace {

struct LoginOption {
    std::string_view name;
    std::string_view mechanisms;  // those that take it
};

constexpr std::string_view with_password = "PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512";

constexpr auto login_options = std::to_array<LoginOption>({
    {"sasl.username", with_password},
    {"sasl.password_file", with_password},
    {"sasl.oauthbearer.token_file", "OAUTHBEARER"},
    {"sasl.oauthbearer.token.endpoint.url", "OAUTHBEARER"},
    {"sasl.oauthbearer.token.endpoint.ca_file", "OAUTHBEARER"},
    {"sasl.oauthbearer.client.id", "OAUTHBEARER"},
    {"sasl.oauthbearer.client.secret_file", "OAUTHBEARER"},
    {"sasl.oauthbearer.scope", "OAUTHBEARER"},
    {"sasl.oauthbearer.extensions", "OAUTHBEARER"},
    {"aws.region", "AWS_MSK_IAM"},
    {"aws.credentials_file", "AWS_MSK_IAM"},
    {"sasl.kerberos.principal", "GSSAPI"},
    {"sasl.kerberos.keytab_file", "GSSAPI"},
    {"sasl.kerberos.service.name", "GSSAPI"},
});

void refuse_without_sasl(const Options& options, std::string_view option) {
    if (options.has(option)) {
        options.refuse(option, "has no effect without SASL",
                       R"(Set "security.protocol" to SASL_SSL or SASL_PLAINTEXT.)");
    }
}

std::string chosen_mechanism(const Options& options) {
    const std::initializer_list<std::string_view> choices{"PLAIN",       "SCRAM-SHA-256", "SCRAM-SHA-512",
                                                          "OAUTHBEARER", "AWS_MSK_IAM",   "GSSAPI"};
    const char* option = options.has("sasl.mechanisms") ? "sasl.mechanisms" : "sasl.mechanism";
    const std::optional<std::string> mechanism = options.keyword(option, choices);
    if (!mechanism) {
        options.refuse(option, "is required",
                       concat("Use one of: ", join({choices.begin(), choices.end()}, ", "), '.'));
    }
    for (const auto& [name, mechanisms] : login_options) {
        if (options.has(name) && mechanisms.find(*mechanism) == std::string_view::npos) {
            options.refuse(name, "has no effect with " + *mechanism,
                           concat("Leave it out, or set ", in_quotes(option), " to ", mechanisms, '.'));
        }
    }
    return *mechanism;
}

std::string kerberos_service(const Options& options) {
    constexpr std::string_view option = "sasl.kerberos.service.name";
    std::string service(trimmed(options.text(option).value_or("kafka")));
    if (service.empty() || service.find_first_of("/@") != std::string::npos) {
        options.refuse(option, "must be the first part of the broker's principal",
                       R"(For kafka/host@REALM, it is "kafka".)");
    }
    return service;
}

}  // namespace

std::shared_ptr<Method> read_mechanism(const Options& options, const Host& host, bool uses_sasl,
                                       Properties& properties) {
    for (const char* secret : {"sasl.oauthbearer.token", "sasl.oauthbearer.client.secret", "aws.credentials",
                               "sasl.kerberos.keytab"}) {
        refuse_inline_secret(options, secret);
    }
    if (!uses_sasl) {
        refuse_without_sasl(options, "sasl.mechanism");
        refuse_without_sasl(options, "sasl.mechanisms");
        for (const LoginOption& option : login_options) {
            refuse_without_sasl(options, option.name);
        }
        return nullptr;
    }

    const std::string mechanism = chosen_mechanism(options);
    properties["sasl.mechanism"] = mechanism;
    if (mechanism == "OAUTHBEARER") {
        return read_oauth(options, host);
    }
    if (mechanism == "AWS_MSK_IAM") {
        properties["sasl.mechanism"] = "OAUTHBEARER";  // as MSK has it for every client but Java's
        return read_msk_iam(options, host);
    }
    if (mechanism == "GSSAPI") {
        properties["sasl.kerberos.min.time.before.relogin"] = "0";  // or librdkafka would run kinit
        properties["sasl.kerberos.service.name"] = kerberos_service(options);
        properties["sasl.kerberos.principal"] = trimmed(options.required_text("sasl.kerberos.principal"));
        return read_kerberos(options, host);
    }
    properties["sasl.username"] = options.required_text("sasl.username");
    host.secret_path(options.required_text("sasl.password_file"));
    return nullptr;
}

}  // namespace mdm::sink::kafka::login
