#include "sink/kafka/registry.h"

#include <algorithm>

#include "core/error.h"
#include "core/json.h"
#include "core/text.h"
#include "sink/http/fields.h"

namespace mdm::sink::kafka {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view registry_prefix = "schema.registry.";
constexpr Duration registry_timeout = 10s;

namespace status {
constexpr long ok = 200;
constexpr long unauthorized = 401;
constexpr long forbidden = 403;
constexpr long not_found = 404;
constexpr long conflict = 409;
constexpr long unprocessable = 422;
constexpr long server_error = 500;
}  // namespace status

std::string registry_option(std::string_view name) {
    return concat(registry_prefix, name);
}

}  // namespace

std::optional<Registry> Registry::from(const Options& options, const Host& host) {
    Registry registry(http::Authorization(options, host, registry_prefix));
    if (const std::string name = secret_name(options, registry_option("ca_file"), host); !name.empty()) {
        registry.ca_path_ = host.secret_path(name);
    }
    const std::string url = registry_option("url");
    if (!options.has(url)) {
        if (registry.authorization_.is_given() || !registry.ca_path_.empty()) {
            options.refuse(url, "is required with the registry's other options");
        }
        return std::nullopt;
    }
    if (options.required_text(url).find_first_of(",?#") != std::string::npos) {
        options.refuse(url, "must be one URL, with no query",
                       "For several servers, give their load balancer.");
    }
    registry.url_ = read_url(options, "http", registry_prefix);
    registry.url_.text.erase(registry.url_.text.find_last_not_of('/') + 1);
    return registry;
}

http::Reply Registry::ask(const std::string& path, std::optional<std::string> body, Duration timeout) const {
    http::Headers headers{"Accept: application/vnd.schemaregistry.v1+json, application/json"};
    if (body) {
        headers.emplace_back("Content-Type: application/vnd.schemaregistry.v1+json");
    }
    std::ranges::copy(authorization_.headers(), std::back_inserter(headers));
    return http::fetch({url_.text + path, std::move(headers), std::move(body), ca_path_, timeout}, title());
}

std::string Registry::reason_in(const http::Reply& reply) const {
    std::string reason = http::Fields(reply.body).text("message");
    // Some quote whole schemas, indented.
    const auto are_blanks = [](char one, char next) { return trimmed({&one, 1}).empty() && next == ' '; };
    reason = authorization_.excerpt(reason.empty() ? reply.body : reason);
    reason.erase(std::ranges::unique(reason, are_blanks).begin(), reason.end());
    return reason.erase(reason.find_last_not_of('.') + 1);
}

void Registry::fail(const http::Reply& reply) const {
    std::string hint =
        R"(Check that "schema.registry.url" is the base of Confluent's API, such as Apicurio's /apis/ccompat/v6.)";
    if (reply.status == status::unauthorized || reply.status == status::forbidden) {
        hint = R"(Check "schema.registry.username" and the password's or the token's file.)";
    } else if (reply.status >= status::server_error) {
        hint = "See the registry's log.";
    }
    throw Error(sqlstate::io_error,
                concat(title(),
                       reply.status == status::ok ? " gave a reply that is not of Confluent's API"
                                                  : concat(" answered ", reply.status),
                       ": ", reason_in(reply)),
                std::move(hint));
}

int32_t Registry::id_in(const http::Reply& reply) const {
    int32_t id = -1;
    if (reply.status != status::ok || !parse_whole(http::Fields(reply.body).text("id"), id) || id < 0) {
        fail(reply);
    }
    return id;
}

// It looks first: that needs no right to write, and an event from before a migration brings an old schema
// back, which would not pass as the newest.
Registry::Answer Registry::id_of(const Question& question, bool may_register) const {
    const auto& [subject, schema, of_keys] = question;
    // A subject is made of a topic's and an Avro record's names, which need no escaping.
    const std::string path = "/subjects/" + subject;
    const std::string body = concat(R"({"schema":)", json_string(schema), '}');
    const std::string what = concat("the schema of subject ", in_quotes(subject));
    const std::string register_it =
        "Have the schema that mdm_events.schemas(publisher, 'avro') gives registered";
    http::Reply reply = ask(path, body, registry_timeout);
    if (reply.status != status::not_found) {
        return Id{id_in(reply)};
    }
    if (!may_register) {
        return Refusal{concat(title(), " lacks ", what, R"(, and "register" is false. )", register_it, '.')};
    }
    const bool changes_keys =
        of_keys && ask(path + "/versions", std::nullopt, registry_timeout).status == status::ok;
    reply = ask(path + "/versions", body, registry_timeout);
    switch (reply.status) {
        case status::conflict:
            return Refusal{concat(
                title(), " finds ", what, " incompatible: ", reason_in(reply),
                of_keys
                    ? ". A new schema gives every key other bytes, so give the publisher a new target, and "
                      "backfill it."
                    : ". Compare it with that of mdm_events.schemas. Once consumers can read it, lower the "
                      "subject's compatibility in the registry, or give the publisher a new target.")};
        case status::forbidden:
        case status::unprocessable:
            return Refusal{
                concat(title(), " will not register ", what, ": ", reason_in(reply), ". ", register_it, '.')};
        default:
            return Id{id_in(reply), changes_keys};
    }
}

std::optional<std::string> Registry::schema_of(int32_t id) const {
    const http::Reply reply = ask(concat("/schemas/ids/", id), std::nullopt, registry_timeout);
    if (reply.status == status::not_found) {
        return std::nullopt;
    }
    std::string schema = http::Fields(reply.body).text("schema");
    if (reply.status != status::ok || schema.empty()) {
        fail(reply);
    }
    return schema;
}

// Listing the subjects could give a huge reply. A user who may not read the settings has still logged in.
std::string Registry::probe(Duration timeout) const {
    const http::Reply reply = ask("/config", std::nullopt, timeout);
    const bool answers = reply.status == status::ok && reply.body.find("compatibility") != std::string::npos;
    if (!answers && (reply.status != status::forbidden || !authorization_.is_given() ||
                     http::Fields(reply.body).text("error_code").empty())) {
        fail(reply);
    }
    return title();
}

}  // namespace mdm::sink::kafka
