#include "sink/kafka/topic_keeper.h"

#include <array>

#include "core/error.h"
#include "core/text.h"
#include "sink/net/peer_text.h"

namespace mdm::sink::kafka {
namespace {

using namespace std::chrono_literals;

constexpr Duration admin_timeout = 10s;
// Someone who has just been warned is likely to act soon, so the looks start often and grow rare.
constexpr Duration first_interval = 1s;
constexpr Duration longest_interval = 5min;

bool drops_old_messages(const rd_kafka_ConfigResource_t* topic) {
    const auto is_bounded = [&](std::string_view name) {
        return config_value(topic, name).value_or("-1") != "-1";
    };
    return config_value(topic, "cleanup.policy").value_or("").find("delete") != std::string::npos &&
           (is_bounded("retention.ms") || is_bounded("retention.bytes"));
}

}  // namespace

TopicKeeper::TopicKeeper(std::optional<NewTopic> new_topic, const Spec& spec)
    : new_topic_(std::move(new_topic)),
      state_targets_(spec.payload.state_targets),
      note_expiring_(spec.note_expiring) {}

void TopicKeeper::start_over() {
    creations_.clear();
    looking_ = false;
}

bool TopicKeeper::is_ready(const Client& client, const std::string& target) {
    if (!new_topic_) {
        return true;
    }
    const auto [creation, added] = creations_.try_emplace(target);
    if (!added) {
        return creation->second.has_value();
    }
    std::array<char, 256> error{};
    const Owned<rd_kafka_NewTopic_t, rd_kafka_NewTopic_destroy> request(
        rd_kafka_NewTopic_new(topic_name(target).c_str(), new_topic_->partitions,
                              new_topic_->replication_factor, error.data(), error.size()));
    if (!request) {
        throw Error(sqlstate::io_error, concat("could not make topic ", in_quotes(topic_name(target)), ": ",
                                               printable(error.data())));
    }
    for (const auto& [name, value] : new_topic_->config) {
        rd_kafka_NewTopic_set_config(request.get(), name.c_str(), value.c_str());
    }
    const AdminOptions options =
        admin_options(client.handle(), RD_KAFKA_ADMIN_OP_CREATETOPICS, Countdown(admin_timeout));
    rd_kafka_AdminOptions_set_opaque(options.get(), &creation->second);
    rd_kafka_NewTopic_t* requests = request.get();
    rd_kafka_CreateTopics(client.handle(), &requests, 1, options.get(), client.queue());
    return false;
}

std::string TopicKeeper::why_missing(const std::string& target) const {
    const auto found = creations_.find(target);
    const std::string error = found != creations_.end() ? found->second.value_or("") : "";
    return error.empty() ? "" : "; it could not be made: " + error;
}

void TopicKeeper::watch(const Client& client) {
    if (next_look() != Duration()) {
        return;
    }
    // They are made before any message needs them, so that consumers can subscribe to all.
    bool ready = true;
    for (const std::string& target : state_targets_) {
        ready = is_ready(client, target) && ready;
    }
    if (!ready) {
        next_look_ = Countdown(first_interval / 10);
        return;
    }
    std::vector<Owned<rd_kafka_ConfigResource_t, rd_kafka_ConfigResource_destroy>> owned;
    std::vector<rd_kafka_ConfigResource_t*> requests;
    for (const std::string& target : state_targets_) {
        requests.push_back(owned
                               .emplace_back(rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC,
                                                                         topic_name(target).c_str()))
                               .get());
    }
    const AdminOptions options =
        admin_options(client.handle(), RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, Countdown(admin_timeout));
    rd_kafka_DescribeConfigs(client.handle(), requests.data(), requests.size(), options.get(),
                             client.queue());
    looking_ = true;
}

void TopicKeeper::look_again() {
    interval_ = {};
    next_look_ = Countdown();
}

std::optional<Duration> TopicKeeper::next_look() const {
    return looking_ || state_targets_.empty() ? std::nullopt : std::optional(next_look_.left());
}

void TopicKeeper::take(rd_kafka_event_t* event) {
    if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_CREATETOPICS_RESULT) {
        take_creation(event);
    } else if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_DESCRIBECONFIGS_RESULT) {
        take_configs(event);
    }
}

void TopicKeeper::take_creation(rd_kafka_event_t* event) {
    auto& outcome = *static_cast<std::optional<std::string>*>(rd_kafka_event_opaque(event));
    if (rd_kafka_event_error(event) != RD_KAFKA_RESP_ERR_NO_ERROR) {
        outcome = printable(rd_kafka_event_error_string(event));
        return;
    }
    size_t count = 0;
    const rd_kafka_topic_result_t** topics =
        rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(event), &count);
    const rd_kafka_resp_err_t error =
        count > 0 ? rd_kafka_topic_result_error(topics[0]) : RD_KAFKA_RESP_ERR_NO_ERROR;
    const bool there = error == RD_KAFKA_RESP_ERR_NO_ERROR || error == RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS;
    const char* reason = there ? "" : rd_kafka_topic_result_error_string(topics[0]);
    outcome = printable(reason != nullptr ? reason : rd_kafka_err2str(error));
}

// A topic that is absent, or that we may not describe, has no settings, and so gives no warning.
void TopicKeeper::take_configs(rd_kafka_event_t* event) {
    looking_ = false;
    interval_ = std::clamp(interval_ * 2, first_interval, longest_interval);
    next_look_ = Countdown(interval_);
    if (rd_kafka_event_error(event) != RD_KAFKA_RESP_ERR_NO_ERROR) {
        return;
    }
    size_t count = 0;
    const rd_kafka_ConfigResource_t** topics =
        rd_kafka_DescribeConfigs_result_resources(rd_kafka_event_DescribeConfigs_result(event), &count);
    std::vector<std::string> expiring;
    for (const rd_kafka_ConfigResource_t* topic : std::span(topics, count)) {
        if (drops_old_messages(topic)) {
            expiring.push_back(printable(rd_kafka_ConfigResource_name(topic)));
        }
    }
    note_expiring_(expiring);
}

}  // namespace mdm::sink::kafka
