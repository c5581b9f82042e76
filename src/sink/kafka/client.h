// One librdkafka producer, or a consumer with no group. Its methods may block, and are for background threads
// and probes.
#pragma once

#include <librdkafka/rdkafka.h>

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/owned.h"
#include "sink/kafka/settings.h"
#include "sink/net/background.h"
#include "sink/sink.h"

namespace mdm::sink::kafka {

using Event = Owned<rd_kafka_event_t, rd_kafka_event_destroy>;
using AdminOptions = Owned<rd_kafka_AdminOptions_t, rd_kafka_AdminOptions_destroy>;

struct Topic {
    Owned<rd_kafka_topic_t, rd_kafka_topic_destroy> handle;
    std::atomic<int32_t> partitions = 0;  // as the partitioner last saw; 0 before that
    // For the worker's thread: whether a partition's leader knows this producer, and so checks its sequence.
    struct Contact {
        Tick known_until;
        bool awaited = false;  // a message is on its way to make it known
    };
    std::vector<Contact> contacts;
    Contact first_contact;
};

// For messages that have an order but no key, which librdkafka would spread without asking the partitioner.
inline constexpr int32_t keyless_partition = 0;

// Where a Java producer would put this message or, if it has no key, keyless_partition. `key` is as it is
// sent.
int32_t partition_of(const Ledger::Item& item, std::string_view key, int32_t partitions);

// What a transaction leaves in the offsets of a consumer group that is named as the producer is.
struct Mark {
    int64_t serial = 0;  // the offset: tells the latest among several topics
    std::string token;
};

class Client {
  public:
    // Does not block. `ledger` holds the values, which librdkafka reads in place for as long as it lives.
    // The last reference may be dropped on any thread, and never waits.
    static std::shared_ptr<Client> open(const Settings& settings, std::shared_ptr<Ledger> ledger,
                                        rd_kafka_type_t type = RD_KAFKA_PRODUCER);
    Client(const Settings& settings, std::shared_ptr<Ledger> ledger, rd_kafka_type_t type);
    Client(const Client&) = delete;
    Client& operator=(const Client&) = delete;
    ~Client();

    // These do not block, and are for the worker's thread.
    rd_kafka_t* handle() const { return handle_.get(); }
    rd_kafka_queue_t* queue() const { return queue_.get(); }
    const Bell& bell() const { return bell_; }
    Event next_event() const { return Event(rd_kafka_queue_poll(queue_.get(), 0)); }
    Topic& topic(const std::string& target);
    void stop_sending() const;
    void begin_transaction() const;

    // Fences earlier producers of this name, ends their transaction, and reads the last mark.
    Mark recover(const std::string& name, Duration timeout) const;
    void commit(const std::string& name, const std::string& topic, const Mark& mark, Duration timeout) const;
    // The topic's max.message.bytes, if the broker will tell.
    std::optional<std::string> size_limit(const std::string& topic) const;

  private:
    std::shared_ptr<Ledger> ledger_;
    Bell bell_;
    Properties properties_;
    std::shared_ptr<login::Credentials> credentials_;
    std::map<std::string, Topic> topics_;  // by target; the partitioner uses them until the handle has gone
    Owned<rd_kafka_t, rd_kafka_destroy> handle_;
    Owned<rd_kafka_queue_t, rd_kafka_queue_destroy> queue_;
    std::optional<login::Credentials::Subscription> subscription_;
};

AdminOptions admin_options(rd_kafka_t* handle, rd_kafka_admin_op_t operation, const Countdown& deadline);
std::optional<std::string> config_value(const rd_kafka_ConfigResource_t* resource, std::string_view name);

// The text of an error event, with the cause where librdkafka's own words hide it.
std::string explain(rd_kafka_event_t* error, const Properties& properties);

}  // namespace mdm::sink::kafka
