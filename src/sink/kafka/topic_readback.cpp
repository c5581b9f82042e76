#include "sink/kafka/topic_readback.h"

#include <array>

#include "core/error.h"
#include "core/text.h"
#include "sink/kafka/client.h"
#include "sink/kafka/publishing.h"

namespace mdm::sink::kafka {
namespace {

using namespace std::chrono_literals;

constexpr Duration time_to_answer = 15s;
// Above the time after which a broker aborts another producer's transaction, by default.
constexpr Duration longest_standstill = 90s;

// Once its queue has been full, librdkafka stops fetching for a second. Since 2.2 that can be shortened.
bool can_shorten_pause() {
    constexpr int first_that_can = 0x02020000;
    return rd_kafka_version() >= first_that_can;
}

std::shared_ptr<Client> open_reader(Settings settings, std::string_view isolation) {
    Properties& properties = settings.properties;
    properties["isolation.level"] = isolation;
    properties["allow.auto.create.topics"] = "false";
    properties["auto.offset.reset"] = "earliest";
    properties["enable.auto.commit"] = "false";
    properties["enable.partition.eof"] = "true";
    properties["fetch.wait.max.ms"] = "20";
    // These bound the memory. A larger message still comes, alone.
    properties["message.max.bytes"] = "1000000";
    properties["fetch.max.bytes"] = "1000000";
    properties["queued.max.messages.kbytes"] = "24576";
    properties["queued.min.messages"] = "60000";
    properties["receive.message.max.bytes"] = "1100000000";
    if (can_shorten_pause()) {
        properties["fetch.queue.backoff.ms"] = "10";
    }
    return Client::open(settings, nullptr, RD_KAFKA_CONSUMER);
}

struct Span {
    int64_t first = 0;
    int64_t end = 0;
};

using Survey = std::variant<std::vector<Span>, rd_kafka_resp_err_t>;

// Of each partition. It blocks.
Survey spans_of(const Client& client, rd_kafka_topic_t* topic) {
    const int timeout = Countdown(time_to_answer).milliseconds_left();
    const rd_kafka_metadata_t* answer = nullptr;
    rd_kafka_resp_err_t error = rd_kafka_metadata(client.handle(), 0, topic, &answer, timeout);
    const Owned<const rd_kafka_metadata_t, rd_kafka_metadata_destroy> metadata(answer);
    if (!metadata || metadata->topic_cnt != 1) {
        return error;
    }
    error = metadata->topics[0].err;
    std::vector<Span> spans(metadata->topics[0].partition_cnt);
    for (int32_t i = 0; error == RD_KAFKA_RESP_ERR_NO_ERROR && std::cmp_less(i, spans.size()); ++i) {
        error = rd_kafka_query_watermark_offsets(client.handle(), rd_kafka_topic_name(topic), i,
                                                 &spans[i].first, &spans[i].end, timeout);
    }
    if (error != RD_KAFKA_RESP_ERR_NO_ERROR) {
        return error;
    }
    return spans;
}

std::optional<std::string_view> bytes_at(const void* data, size_t size) {
    return data == nullptr ? std::nullopt
                           : std::optional(std::string_view(static_cast<const char*>(data), size));
}

std::string_view header_of(const rd_kafka_headers_t* headers, const char* name) {
    const void* value = nullptr;
    size_t size = 0;
    if (headers != nullptr) {
        rd_kafka_header_get_last(headers, name, &value, &size);
    }
    return bytes_at(value, size).value_or("");
}

class TopicReadback final : public Readback {
  public:
    TopicReadback(Settings settings, const Spec& spec, Wait wait)
        : settings_(std::move(settings)),
          host_(spec.host),
          wait_(std::move(wait)),
          target_(spec.payload.state_targets.at(0)),
          reader_(open_reader(settings_, "read_committed")),
          surveyor_(open_reader(settings_, "read_uncommitted")) {
        if (settings_.registry) {
            settings_.registry->read_secrets(host_);
        }
    }
    TopicReadback(const TopicReadback&) = delete;
    TopicReadback& operator=(const TopicReadback&) = delete;
    ~TopicReadback() override {
        for (size_t partition = 0; partition < partitions_.size(); ++partition) {
            rd_kafka_consume_stop(reader_->topic(target_).handle.get(), static_cast<int32_t>(partition));
        }
    }

    std::string title() const override { return "topic " + in_quotes(topic_name(target_)); }

    void mark() override { marks_ = survey(); }

    void aim() override {
        const std::vector<Span> spans = survey();
        for (size_t index = 0; index < spans.size(); ++index) {
            if (index == partitions_.size()) {
                if (rd_kafka_consume_start_queue(reader_->topic(target_).handle.get(),
                                                 static_cast<int32_t>(index), RD_KAFKA_OFFSET_BEGINNING,
                                                 reader_->queue()) != 0) {
                    fail(rd_kafka_last_error());
                }
                partitions_.push_back({spans[index].first});
            }
            partitions_[index].end = spans[index].end;
        }
        standstill_ = Countdown(longest_standstill);
    }

    bool read(const Visit& visit) override {
        constexpr int most_events = 4096;
        int events = 0;
        reader_->bell().clear();
        for (; events < most_events; ++events) {
            const Event event = reader_->next_event();
            if (!event) {
                break;
            }
            take(event.get(), visit);
        }
        if (std::ranges::all_of(partitions_, [](const Span& left) { return left.first >= left.end; })) {
            return false;
        }
        if (std::exchange(advanced_, false)) {
            standstill_ = Countdown(longest_standstill);
        } else if (standstill_.passed()) {
            throw Error(sqlstate::io_error, concat("could not read ", title(), " to its end: ", holdup()));
        }
        if (events == 0) {
            await_messages();
        } else {
            dry_spells_ = 0;
        }
        return true;
    }

    std::string holdup() const override {
        if (standstill_.left() > longest_standstill - 1s) {
            return {};
        }
        return last_error_.empty() ? "a producer's transaction stays open, or Kafka does not answer"
                                   : last_error_;
    }

    std::optional<std::string> schema(int32_t id) override {
        if (!settings_.registry) {
            return std::nullopt;
        }
        Background<std::optional<std::string>> answer(
            [registry = *settings_.registry, id] { return registry.schema_of(id); });
        while (!answer.done()) {
            wait_(std::array{answer.socket()}, 1s);
        }
        return answer.take();
    }

  private:
    Background<Survey> start_survey(const std::shared_ptr<Client>& client) const {
        return Background<Survey>(
            [client, topic = client->topic(target_).handle.get()] { return spans_of(*client, topic); });
    }

    // Before 2.2, librdkafka stops fetching for a second once its queue was full. Any request to the
    // partition's leader ends that.
    void await_messages() {
        if (!can_shorten_pause() && ++dry_spells_ == 2 && (!wake_up_ || wake_up_->done())) {
            wake_up_ = start_survey(reader_);
        }
        wait_(std::array{reader_->bell().socket()}, dry_spells_ == 1 ? 5ms : 100ms);
    }

    // A transaction's commit returns before its messages are visible. So the end that counts is the one that
    // takes in open transactions, and reading waits for them.
    std::vector<Span> survey() {
        Background<Survey> answer = start_survey(surveyor_);
        while (!answer.done()) {
            wait_(std::array{answer.socket(), surveyor_->bell().socket()}, 1s);
            surveyor_->bell().clear();
            if (settings_.credentials) {
                settings_.credentials->check(host_);
            }
            while (const Event event = surveyor_->next_event()) {
                take_error(event.get());
            }
        }
        const auto spans = answer.take();
        if (const auto* error = std::get_if<rd_kafka_resp_err_t>(&spans)) {
            fail(*error);
        }
        return std::get<std::vector<Span>>(spans);
    }

    void take(rd_kafka_event_t* event, const Visit& visit) {
        if (rd_kafka_event_type(event) != RD_KAFKA_EVENT_FETCH) {
            take_error(event);
            return;
        }
        const rd_kafka_message_t* message = rd_kafka_event_message_next(event);
        rd_kafka_headers_t* headers = nullptr;
        rd_kafka_message_headers(message, &headers);
        const auto partition = static_cast<size_t>(message->partition);
        const int32_t home =
            rd_kafka_msg_partitioner_murmur2(nullptr, message->key, message->key_len,
                                             static_cast<int32_t>(partitions_.size()), nullptr, nullptr);
        visit({.key = bytes_at(message->key, message->key_len),
               .value = bytes_at(message->payload, message->len),
               .id = header_of(headers, "id"),
               .entity = header_of(headers, "entity"),
               .partition = message->partition,
               .timestamp = rd_kafka_message_timestamp(message, nullptr),
               .after_mark = partition >= marks_.size() || message->offset >= marks_[partition].end,
               .misplaced = message->partition != home});
        advance(message->partition, message->offset + 1);
    }

    void take_error(rd_kafka_event_t* event) {
        if (rd_kafka_event_type(event) != RD_KAFKA_EVENT_ERROR) {
            return;
        }
        const rd_kafka_resp_err_t error = rd_kafka_event_error(event);
        if (error == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
            // The last offsets may hold only the marks that end transactions.
            const Owned<rd_kafka_topic_partition_t, rd_kafka_topic_partition_destroy> place(
                rd_kafka_event_topic_partition(event));
            advance(place->partition, place->offset);
        } else if (error != RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN) {
            last_error_ = explain(event, settings_.properties);
        }
        if (error == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
            error == RD_KAFKA_RESP_ERR__AUTHENTICATION) {
            fail(error);
        }
    }

    void advance(int32_t partition, int64_t offset) {
        Span& left = partitions_.at(partition);
        advanced_ = advanced_ || left.first < left.end;
        left.first = std::max(left.first, offset);
    }

    [[noreturn]] void fail(rd_kafka_resp_err_t error) const {
        if (error == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART) {
            throw Error(sqlstate::undefined_object, concat(title(), " does not exist"),
                        "If it has been deleted, make it again and run mdm_events.backfill.");
        }
        if (error == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED) {
            throw Error(sqlstate::insufficient_privilege,
                        concat("Kafka does not let the sink's user read ", title()),
                        "Grant it Read on the topic. It needs no consumer group.");
        }
        throw Error(sqlstate::io_error,
                    concat("could not read ", title(), ": ",
                           last_error_.empty() ? rd_kafka_err2str(error) : last_error_),
                    "Try mdm_events.test_sink.");
    }

    Settings settings_;
    const Host& host_;
    Wait wait_;
    std::string target_;
    std::shared_ptr<Client> reader_;
    std::shared_ptr<Client> surveyor_;
    std::vector<Span> marks_;
    std::vector<Span> partitions_;  // what is left to read of each
    bool advanced_ = false;
    int dry_spells_ = 0;  // in a row
    std::optional<Background<Survey>> wake_up_;
    Countdown standstill_;
    std::string last_error_;
};

}  // namespace

std::unique_ptr<Readback> read_topic_back(Settings settings, const Spec& spec, const Wait& wait) {
    return std::make_unique<TopicReadback>(std::move(settings), spec, wait);
}

}  // namespace mdm::sink::kafka
