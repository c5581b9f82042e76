// Properties are allowed by name, because some of librdkafka's load code, run commands, read any file, log
// secrets or give up order and acknowledgement, and each release adds more.
#include "sink/kafka/settings.h"

#include <librdkafka/rdkafka.h>

#include <algorithm>
#include <array>

#include "core/owned.h"
#include "core/text.h"
#include "sink/kafka/login/mechanism.h"
#include "sink/net/options.h"
#include "sink/net/peer_text.h"

namespace mdm::sink::kafka {
namespace {

using std::chrono::milliseconds;

// clang-format off
constexpr auto passed_through = std::to_array<std::string_view>({
    "client.id", "client.rack", "client.dns.lookup", "broker.address.family", "broker.address.ttl",
    "compression.type", "compression.codec", "compression.level",
    "linger.ms", "queue.buffering.max.ms", "batch.num.messages", "sticky.partitioning.linger.ms",
    "request.timeout.ms", "retry.backoff.ms", "retry.backoff.max.ms",
    "reconnect.backoff.ms", "reconnect.backoff.max.ms", "connections.max.idle.ms",
    "socket.timeout.ms", "socket.connection.setup.timeout.ms", "socket.keepalive.enable",
    "socket.nagle.disable", "socket.send.buffer.bytes", "socket.receive.buffer.bytes",
    "metadata.max.age.ms", "topic.metadata.refresh.interval.ms", "topic.metadata.propagation.max.ms",
    "allow.auto.create.topics", "ssl.cipher.suites", "ssl.curves.list", "ssl.sigalgs.list",
});
// clang-format on

struct Pair {
    std::string_view name;
    std::string_view value;
};

// Accepted with this value only, so that a configuration copied from another producer still works.
constexpr auto fixed = std::to_array<Pair>({
    {"acks", "all"},
    {"enable.idempotence", "true"},
    {"partitioner", "murmur2_random"},
    {"enable.ssl.certificate.verification", "true"},
    {"ssl.endpoint.identification.algorithm", "https"},
});

// Our option, and the property that gets the file's path.
constexpr auto path_options = std::to_array<Pair>({
    {"ssl.ca_file", "ssl.ca.location"},
    {"ssl.certificate_file", "ssl.certificate.location"},
    {"ssl.key_file", "ssl.key.location"},
});

constexpr auto secret_properties = std::to_array<std::string_view>({"sasl.password", "ssl.key.password"});

Properties defaults() {
    return {
        {"client.id", "mdm_events"},
        {"compression.type", "lz4"},
        {"socket.nagle.disable", "true"},
        {"socket.keepalive.enable", "true"},
        {"reconnect.backoff.max.ms", "2000"},
        {"topic.metadata.propagation.max.ms", "5000"},
        // The worker bounds what is in flight.
        {"queue.buffering.max.messages", "10000000"},
        {"queue.buffering.max.kbytes", "2147483647"},
    };
}

void pass_through(const Options& options, Properties& properties) {
    const Owned<rd_kafka_conf_t, rd_kafka_conf_destroy> trial(rd_kafka_conf_new());
    for (const std::string_view name : passed_through) {
        const std::optional<std::string> value = options.text(name);
        if (!value) {
            continue;
        }
        std::array<char, 512> error{};
        std::string property(name);
        if (rd_kafka_conf_set(trial.get(), property.c_str(), value->c_str(), error.data(), error.size()) !=
            RD_KAFKA_CONF_OK) {
            options.refuse(name, concat("is refused by librdkafka ", rd_kafka_version_str(), ": ",
                                        printable(error.data())));
        }
        // An alias must replace the default, which is under the other name.
        if (name == "compression.codec") {
            property = "compression.type";
        } else if (name == "queue.buffering.max.ms") {
            property = "linger.ms";
        }
        properties[property] = *value;
    }
}

void read_fixed(const Options& options, Properties& properties) {
    for (const auto& [name, value] : fixed) {
        const std::string given = to_lower(options.text(name).value_or(std::string(value)));
        if (given != value && !(name == "acks" && given == "-1")) {
            options.refuse(name, concat("can only be ", in_quotes(value)),
                           "Safe, ordered delivery depends on it. Leave the option out.");
        }
        properties[std::string(name)] = value;
    }
}

void read_tls(const Options& options, const Host& host, bool used, Properties& properties) {
    const std::vector<std::string> keys = options.keys();
    for (const auto& [option, property] : path_options) {
        if (std::ranges::find(keys, property) != keys.end()) {
            options.refuse(property, "could name any file of the server",
                           concat("Put the file in mdm_events.secret_directory, and give its name as ",
                                  in_quotes(option), '.'));
        }
        if (const std::optional<std::string> name = options.text(option)) {
            if (!used) {
                options.refuse(option, "has no effect without TLS",
                               R"(Set "security.protocol" to SSL or SASL_SSL.)");
            }
            properties[std::string(property)] = host.secret_path(*name);
        }
    }
    if (options.has("ssl.certificate_file") != options.has("ssl.key_file")) {
        options.refuse("ssl.certificate_file", R"(and option "ssl.key_file" must be given together)");
    }
    if (!secret_name(options, "ssl.key.password_file", host).empty() && !options.has("ssl.key_file")) {
        options.refuse("ssl.key.password_file", R"(has no effect without "ssl.key_file")");
    }
}

}  // namespace

size_t largest_message(const Options& options) {
    return options.integer("message.max.bytes", 1'000'000, 1000, 1'000'000'000);
}

Settings read_settings(const Options& options, const Host& host) {
    for (const std::string_view property : secret_properties) {
        refuse_inline_secret(options, property);
    }
    Settings settings;
    Properties& properties = settings.properties = defaults();
    properties["bootstrap.servers"] = options.required_text("bootstrap.servers");
    if (properties["bootstrap.servers"].find('@') != std::string::npos) {
        options.refuse("bootstrap.servers", "must not hold credentials",
                       R"(Use "sasl.username" and "sasl.password_file".)");
    }
    pass_through(options, properties);
    read_fixed(options, properties);

    const std::string protocol =
        options.keyword("security.protocol", {"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"})
            .value_or("PLAINTEXT");
    properties["security.protocol"] = protocol;
    read_tls(options, host, protocol.ends_with("SSL"), properties);
    settings.login_method = login::read_mechanism(options, host, protocol.starts_with("SASL"), properties);

    const int64_t timeout = options.integer("delivery.timeout.ms", 30'000, 0, INT32_MAX);
    settings.patience = milliseconds(options.integer("message.timeout.ms", timeout, 0, INT32_MAX));
    settings.largest_message = largest_message(options);
    settings.batch_bytes = options.integer("batch.size", 1'000'000, 1, INT32_MAX);
    settings.transaction_timeout =
        milliseconds(options.integer("transaction.timeout.ms", 60'000, 1000, INT32_MAX));
    properties["message.max.bytes"] = std::to_string(settings.largest_message);
    constexpr const char* in_flight = "max.in.flight.requests.per.connection";
    properties[in_flight] =
        std::to_string(options.integer(in_flight, 5, 1, 5));  // idempotence allows no more
    settings.registry = Registry::from(options, host);
    options.refuse_unknown();
    return settings;
}

void read_secrets(const Options& options, const Host& host, Duration login_timeout, Settings& settings) {
    for (const std::string_view property : secret_properties) {
        if (const std::optional<std::string> name = options.text(concat(property, "_file"))) {
            settings.properties[std::string(property)] = host.read_secret(*name);
        }
    }
    if (settings.login_method) {
        settings.credentials = std::make_shared<login::Credentials>(settings.login_method, login_timeout);
    }
}

}  // namespace mdm::sink::kafka
