// Sends a ledger to Kafka, so that no message overtakes an earlier one of its key.
//
// An idempotent producer keeps order only while nothing fails for good, so three gaps are closed here:
// - librdkafka never times a message out, which would let the next one pass. The sink gives up as a whole.
// - A batch that the broker refuses stops the producer. Another takes over, with smaller batches, until the
//   message at fault is alone.
// - A broker checks sequence numbers only while it remembers something from the producer. So the first
//   message to each partition travels alone, and so does the first after a pause.
#pragma once

#include "sink/kafka/client.h"
#include "sink/kafka/schema_ids.h"
#include "sink/kafka/topic_keeper.h"

namespace mdm::sink::kafka {

class Producer final : public NetworkSink {
  public:
    Producer(Settings settings, const Spec& spec);
    Producer(const Producer&) = delete;
    Producer& operator=(const Producer&) = delete;
    ~Producer() override;

    std::optional<Duration> waits(std::vector<Socket>& sockets) override;
    std::string trouble() const override;
    bool may_yet_answer() const override {
        return trouble().empty() || (last_error_.empty() && settings_.patience > Duration());
    }

    bool transactional() const override { return !transactional_id_.empty(); }
    void commit(std::string token) override { token_ = std::move(token); }
    std::optional<std::string> recovered() const override;

  private:
    // A message that the broker has refused by itself.
    struct Refusal {
        Ledger::Item* item;
        rd_kafka_resp_err_t error;
        std::optional<Background<std::optional<std::string>>> limit;
    };

    void before_send() override;
    void advance() override;
    void connect();
    void take_events();
    void take_error(rd_kafka_event_t* event);
    void take_reports(rd_kafka_event_t* event);
    void take_failed_batch(rd_kafka_resp_err_t error, const std::vector<Ledger::Item*>& items);
    void retire(std::string reason);
    bool settle_refusals();
    void refuse(Ledger::Item& item, std::string error);
    void produce_all();
    bool prepare(const Ledger::Item& item);
    Owned<rd_kafka_headers_t, rd_kafka_headers_destroy> headers_for(const Ledger::Item& item) const;
    bool produce(Ledger::Item& item, Topic& topic, Tick now);
    std::string describe_failure(const Ledger::Item& item, rd_kafka_resp_err_t error) const;
    bool finish_transaction_step();
    void start_commit();
    bool busy() const { return !ledger().empty() || transaction_step_.has_value(); }
    Duration silence() const;
    std::optional<Socket> awaited_registry() const;

    Settings settings_;
    Publishing publishing_;
    std::string transactional_id_;  // empty unless it delivers exactly once
    const Host& host_;
    std::optional<int32_t> only_partition_;
    TopicKeeper topics_;
    std::optional<SchemaIds> schema_ids_;  // for Avro
    // The next message's key and value with their schemas' ids, of which librdkafka takes a copy.
    std::string framed_key_;
    std::string framed_value_;
    std::shared_ptr<Client> client_;

    size_t in_flight_ = 0;
    bool acknowledged_any_ = false;
    // Why the client takes no more. It goes once it has reported on every message, so that none is repeated.
    std::optional<std::string> spent_;
    bool replacing_ = false;  // a batch was refused: another client follows, and the worker need not know
    bool singly_ = false;     // batches of one message, to find an invalid one
    std::vector<Refusal> refusals_;
    std::string last_error_;
    Tick last_progress_ = steady_now();

    std::optional<Background<Mark>> transaction_step_;  // recovering, or else committing
    bool committing_ = false;
    std::optional<Mark> mark_;
    std::optional<std::string> token_;
    std::string transaction_topic_;  // one that the open transaction has written to; empty if none is open
};

}  // namespace mdm::sink::kafka
