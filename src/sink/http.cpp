// The http sink: JSON messages are posted in arrays, and any others one by one.
#include "sink/http/poster.h"
#include "sink/net/payload_checks.h"

namespace mdm::sink {
namespace {

struct Settings {
    http::Endpoint endpoint;
    bool batch = true;
    size_t batch_bytes = 0;
};

Settings read_settings(const Options& options, const Host& host) {
    Settings settings{http::Endpoint(options, host), options.boolean("batch", true),
                      static_cast<size_t>(options.integer("batch_bytes", 1'000'000, 1, 1'000'000'000))};
    options.refuse_unknown();
    return settings;
}

std::unique_ptr<NetworkSink> open(const Spec& spec) {
    Settings settings = read_settings(spec.sink_options, spec.host);
    const Payload& payload = spec.payload;
    http::Dialect dialect;
    dialect.content_type = payload.content_type;
    if (settings.batch && payload.syntax == Payload::Syntax::json && !payload.unbatchable &&
        !payload.one_per_delivery) {
        dialect.batch_bytes = settings.batch_bytes;
    }
    return std::make_unique<http::Poster>(std::move(settings.endpoint), std::move(dialect), spec.host);
}

}  // namespace

extern const SinkType http_sink = {
    .name = "http",
    .carrier = {.binding = Carrier::Binding::http},
    .check_sink = [](const Options& options, const Host& host) { read_settings(options, host); },
    .set_up = [](const Spec& spec) -> std::optional<ResolvedTarget> {
        require_values(spec);
        return std::nullopt;
    },
    .open_network = open,
    .probe =
        [](const Options& options, const Host& host, Duration timeout) {
            return http::probe(read_settings(options, host).endpoint, host, timeout);
        },
};

}  // namespace mdm::sink
