// The kafka sink: its set-up and its probe. kafka/producer.h does the sending.
#include <array>

#include "core/error.h"
#include "core/text.h"
#include "sink/kafka/producer.h"
#include "sink/kafka/topic_readback.h"
#include "sink/net/names.h"

namespace mdm::sink {
namespace {

using namespace std::chrono_literals;

// To get a token or a ticket. It is within the time that a new producer has to start.
constexpr Duration time_to_log_in = 10s;

void check_sink(const Options& options, const Host& host) {
    kafka::read_settings(options, host);
}

kafka::Settings settings_with_secrets(const Options& options, const Host& host, Duration login_timeout) {
    kafka::Settings settings = kafka::read_settings(options, host);
    kafka::read_secrets(options, host, login_timeout, settings);
    return settings;
}

void narrow(Carrier& carrier, const Options& sink_options, const Options& publisher_options) {
    const kafka::Publishing publishing = kafka::read_publishing(publisher_options);
    const size_t largest = kafka::largest_message(sink_options);
    carrier.largest_message = largest - std::min(largest, publishing.fixed_header_bytes());
    carrier.drops_headers = !publishing.own_headers;
}

void require_registry(const Spec& spec) {
    if (spec.payload.syntax == Payload::Syntax::avro && !spec.sink_options.has("schema.registry.url")) {
        throw Error(
            sqlstate::invalid_parameter_value,
            concat("publisher ", in_quotes(spec.publisher.name), " sends Avro, but sink ",
                   in_quotes(spec.publisher.sink), " has no schema registry"),
            R"(An administrator gives the sink the option "schema.registry.url", with mdm_events.alter_sink.)");
    }
}

std::optional<ResolvedTarget> set_up(const Spec& spec) {
    require_registry(spec);
    require_portable_target(spec.publisher, kafka::longest_topic_name, "topic name");
    return std::nullopt;
}

std::unique_ptr<NetworkSink> open(const Spec& spec) {
    require_registry(spec);
    return std::make_unique<kafka::Producer>(
        settings_with_secrets(spec.sink_options, spec.host, time_to_log_in), spec);
}

std::unique_ptr<Readback> read_back(const Spec& spec, const Wait& wait) {
    return kafka::read_topic_back(settings_with_secrets(spec.sink_options, spec.host, time_to_log_in), spec,
                                  wait);
}

std::string hint_for(rd_kafka_resp_err_t error, std::string_view text, const kafka::Settings& settings) {
    if (text.find("before 2.6.1") != std::string_view::npos) {
        return "Build the extension with librdkafka 2.6.1 or later, or use PLAIN over TLS. With an older "
               "broker, "
               "check the user name and the password.";
    }
    if (error == RD_KAFKA_RESP_ERR__AUTHENTICATION) {
        return settings.credentials ? settings.credentials->refusal_hint(text)
                                    : R"(Check "sasl.mechanism", "sasl.username" and the password's file.)";
    }
    if (error == RD_KAFKA_RESP_ERR__SSL) {
        return R"(Check that "ssl.ca_file" holds the authority of the broker's certificate, and that the )"
               "certificate names the host.";
    }
    return R"(Check "bootstrap.servers", and that "security.protocol" is the listener's.)";
}

std::string probe_brokers(const Options& options, const Host& host, Duration timeout) {
    const kafka::Settings settings = settings_with_secrets(options, host, timeout);
    const auto check_login = [&] {
        if (settings.credentials) {
            settings.credentials->check(host);
        }
    };
    const std::shared_ptr<kafka::Client> client = kafka::Client::open(settings, nullptr);
    Background<int> brokers([client, timeout] {
        const rd_kafka_metadata_t* answer = nullptr;
        rd_kafka_metadata(client->handle(), 0, nullptr, &answer, Countdown(timeout).milliseconds_left());
        const Owned<const rd_kafka_metadata_t, rd_kafka_metadata_destroy> metadata(answer);
        return metadata ? metadata->broker_cnt : 0;
    });

    rd_kafka_resp_err_t error = RD_KAFKA_RESP_ERR__TIMED_OUT;
    std::string cause;
    bool hopeless = false;
    while (!hopeless && !brokers.done()) {
        client->bell().clear();
        check_login();
        while (const kafka::Event event = client->next_event()) {
            if (rd_kafka_event_type(event.get()) != RD_KAFKA_EVENT_ERROR) {
                continue;
            }
            const bool all_down = rd_kafka_event_error(event.get()) == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN;
            if (!all_down) {
                error = rd_kafka_event_error(event.get());
                cause = kafka::explain(event.get(), settings.properties);
            }
            hopeless = hopeless || (all_down && !cause.empty()) || error == RD_KAFKA_RESP_ERR__AUTHENTICATION;
        }
        wait_for(std::array{client->bell().socket(), brokers.socket()}, hopeless ? 0s : timeout);
    }
    if (const int count = brokers.done() ? brokers.take() : 0; count > 0) {
        return concat("connected to a Kafka cluster of ", count, count == 1 ? " broker" : " brokers",
                      " with librdkafka ", rd_kafka_version_str());
    }
    check_login();
    throw Error(sqlstate::io_error,
                concat("could not connect to Kafka: ", cause.empty() ? "no broker answered" : cause),
                hint_for(error, cause, settings));
}

std::string probe(const Options& options, const Host& host, Duration timeout) {
    const Countdown deadline(timeout);
    std::string found = probe_brokers(options, host, timeout);
    if (std::optional<kafka::Registry> registry = kafka::Registry::from(options, host)) {
        registry->read_secrets(host);
        found += ", and to " + registry->probe(std::max<Duration>(deadline.left(), 1s));
    }
    return found;
}

}  // namespace

extern const SinkType kafka_sink = {
    .name = "kafka",
    .carrier = {.topics = true, .binding = Carrier::Binding::kafka},
    .narrow = narrow,
    .legal_target = kafka::topic_name,
    .check_sink = check_sink,
    .set_up = set_up,
    .open_network = open,
    .read_back = read_back,
    .probe = probe,
};

}  // namespace mdm::sink
