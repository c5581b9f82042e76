#include "api/operate/metrics.h"

#include <cmath>

#include "api/access.h"
#include "api/operate/health.h"
#include "api/operate/upstreams.h"
#include "catalog/load.h"
#include "core/text.h"
#include "pg/sql.h"
#include "pg/text.h"
#include "store/chunk_reader.h"
#include "store/cursor.h"

namespace mdm::api {
namespace {

Labels with_label(Labels labels, std::string_view name, std::string_view value) {
    labels.emplace_back(name, value);
    return labels;
}

class MetricList {
  public:
    explicit MetricList(std::string database) : database_(std::move(database)) {}

    // The samples that follow belong to this metric.
    void begin(std::string_view name, std::string_view help) {
        metrics_.push_back(
            {concat("mdm_events_", name), help, name.ends_with("_total") ? "counter" : "gauge", {}});
    }

    void begin_histogram(std::string_view name, std::string_view help) {
        begin(name, help);
        metrics_.back().type = "histogram";
    }

    void sample(Labels labels, std::string value, std::string_view suffix = {}) {
        labels.emplace(labels.begin(), "database", database_);
        Metric& metric = metrics_.back();
        metric.samples.push_back({concat(metric.name, suffix), std::move(labels), std::move(value)});
    }

    void states(const Labels& labels, std::initializer_list<State> possible, State present) {
        for (const State state : possible) {
            sample(with_label(labels, "state", name_of(state)), state == present ? "1" : "0");
        }
    }

    std::vector<Metric> take() { return std::move(metrics_); }

  private:
    std::string database_;
    std::vector<Metric> metrics_;
};

void add_capture(MetricList& out, const CaptureHealth& health) {
    const auto add = [&](std::string_view name, std::string_view help, std::optional<int64_t> value) {
        if (value) {
            out.begin(name, help);
            out.sample({}, concat(*value));
        }
    };
    out.begin("capture_state", "1 for the state that capture is in.");
    out.states({}, capture_states, health.state);
    add("captured_events_total", "Events stored since the server started.", health.activity.captured_events);
    add("capture_lag_bytes", "WAL that capture has yet to read.", health.lag_bytes);
    add("retained_wal_bytes", "WAL that the replication slot holds.", health.retained_wal_bytes);
    add("store_bytes", "Size of the event store.", health.store_bytes);
    add("max_store_bytes", "The setting mdm_events.max_store_size.", health.max_store_bytes);
}

Labels labels_of(const PublisherHealth& health) {
    return {{"handler", health.handler->name}, {"publisher", health.publisher->name}};
}

// Not through printf, which follows the locale.
std::string seconds(int64_t milliseconds) {
    return concat(milliseconds / 1000, ".", concat(1000 + milliseconds % 1000).substr(1));
}

std::string seconds(Duration duration) {
    return seconds(duration.count() / 1000);
}

void add_publishers(MetricList& out, const std::vector<PublisherHealth>& publishers) {
    const auto add = [&](std::string_view name, std::string_view help, int64_t PublisherHealth::*counter) {
        out.begin(name, help);
        for (const PublisherHealth& health : publishers) {
            out.sample(labels_of(health), concat(health.*counter));
        }
    };
    out.begin("publisher_state", "1 for the state that the publisher is in.");
    for (const PublisherHealth& health : publishers) {
        out.states(labels_of(health), publisher_states, health.state);
    }
    add("published_messages_total", "Messages delivered.", &PublisherHealth::published);
    add("pending_events", "Stored events that wait for delivery.", &PublisherHealth::pending_events);
    add("dead_letters", "Rows in mdm_events.dead_letters.", &PublisherHealth::dead_letters);
    add("backfill_remaining_rows", "Estimate of the rows that backfills have yet to read.",
        &PublisherHealth::backfill_rows_left);
    out.begin("oldest_pending_age_seconds", "Time since the oldest waiting event was committed.");
    for (const PublisherHealth& health : publishers) {
        out.sample(labels_of(health), seconds(health.oldest_pending_age.value_or(Duration::zero())));
    }
}

void add_handlers(MetricList& out, const catalog::Config& config) {
    out.begin("oldest_stored_timestamp_seconds", "Commit time of the oldest event that is still on disk.");
    for (const auto& [id, handler] : config.handlers) {
        if (const std::optional<Instant> oldest =
                may_monitor(handler) ? store::oldest_stored(id) : std::nullopt) {
            out.sample({{"handler", handler.name}}, seconds(oldest->time_since_epoch()));
        }
    }
}

void add_upstreams(MetricList& out, const std::vector<UpstreamHealth>& upstreams) {
    if (upstreams.empty()) {
        return;
    }
    const auto labels = [](const UpstreamHealth& health) {
        return Labels{{"subscription", health.subscription}};
    };
    out.begin("upstream_state", "1 for the state that the subscription is in.");
    for (const UpstreamHealth& health : upstreams) {
        for (const std::string_view state : upstream_state_names) {
            out.sample(with_label(labels(health), "state", state),
                       state == name_of(health.state) ? "1" : "0");
        }
    }
    out.begin("upstream_tables_copying", "Captured tables whose first copy is not done.");
    for (const UpstreamHealth& health : upstreams) {
        out.sample(labels(health), concat(health.tables_copying));
    }
    out.begin("upstream_silence_seconds", "Time since the subscription last read a message from upstream.");
    for (const UpstreamHealth& health : upstreams) {
        if (health.last_message_at) {
            out.sample(labels(health), seconds(std::max(Duration::zero(), now() - *health.last_message_at)));
        }
    }
}

void add_latencies(MetricList& out, const Labels& labels, const store::Latencies& latencies) {
    int64_t events = 0;
    for (size_t bucket = 0; bucket < latencies.events.size(); ++bucket) {
        const std::string bound =
            bucket < store::latency_bounds_ms.size() ? seconds(store::latency_bounds_ms.at(bucket)) : "+Inf";
        events += latencies.events.at(bucket);
        out.sample(with_label(labels, "le", bound), concat(events), "_bucket");
    }
    out.sample(labels, seconds(std::llround(latencies.total_ms)), "_sum");
    out.sample(labels, concat(events), "_count");
}

void add_counters(MetricList& out, const std::vector<PublisherHealth>& publishers) {
    std::vector<std::pair<Labels, store::Counters>> counted;
    counted.reserve(publishers.size());
    for (const PublisherHealth& health : publishers) {
        counted.emplace_back(labels_of(health), store::read_counters(health.publisher->id));
    }
    out.begin("retries_total", "Attempts that failed, and were put off for another.");
    for (const auto& [labels, counters] : counted) {
        out.sample(labels, concat(counters.setbacks.retries));
    }
    out.begin("outages_total", "Times that the publisher began to fail.");
    for (const auto& [labels, counters] : counted) {
        out.sample(labels, concat(counters.setbacks.outages));
    }
    out.begin_histogram("delivery_latency_seconds", "Time from an event's commit until it was acknowledged.");
    for (const auto& [labels, counters] : counted) {
        add_latencies(out, labels, counters.latencies);
    }
}

}  // namespace

std::vector<Metric> collect_metrics() {
    const catalog::ConfigPtr config = catalog::current_config();
    const CaptureHealth capture = capture_health(*config);
    const std::vector<PublisherHealth> publishers = publisher_health(*config, capture);
    MetricList out(pg::database_name());
    add_capture(out, capture);
    add_handlers(out, *config);
    add_publishers(out, publishers);
    add_upstreams(out, upstream_health(*config));
    add_counters(out, publishers);
    return out.take();
}

}  // namespace mdm::api
