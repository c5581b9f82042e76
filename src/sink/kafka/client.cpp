#include "sink/kafka/client.h"

#include <sys/socket.h>

#include <array>
#include <cstring>

#include "core/error.h"
#include "core/text.h"
#include "sink/descriptors.h"
#include "sink/kafka/publishing.h"
#include "sink/net/peer_text.h"

namespace mdm::sink::kafka {
namespace {

using namespace std::chrono_literals;
using Queue = Owned<rd_kafka_queue_t, rd_kafka_queue_destroy>;

[[noreturn]] void fail(std::string_view action, std::string_view cause) {
    throw Error(sqlstate::io_error, concat("could not ", action, ": ", printable(cause)));
}

void check(std::string_view action, rd_kafka_error_t* result) {
    if (const Owned<rd_kafka_error_t, rd_kafka_error_destroy> error{result}) {
        fail(action, rd_kafka_error_string(error.get()));
    }
}

// librdkafka calls this from any of its threads.
int32_t partitioner(const rd_kafka_topic_t* handle, const void* key, size_t size, int32_t partitions,
                    void* topic, void* item) {
    static_cast<Topic*>(topic)->partitions.store(partitions, std::memory_order_relaxed);
    if (key == nullptr) {
        return rd_kafka_msg_partitioner_random(handle, key, size, partitions, topic, item);
    }
    return partition_of(*static_cast<const Ledger::Item*>(item), {static_cast<const char*>(key), size},
                        partitions);
}

// While a broker waits for its followers, it leaves a connection's later requests unread. After an orderly
// close it would still append them, behind what our successor has sent. A reset makes it drop them, and the
// kernel sends one even if the worker is killed.
int resetting_socket(int domain, int type, int protocol, void* /*opaque*/) {
    const int descriptor = socket(domain, type | SOCK_CLOEXEC, protocol);
    // The lowest free number is given out, so a high one means that few are left.
    if (descriptor >= descriptor_limit() - descriptors_kept_for_server) {
        close(descriptor);
        errno = EMFILE;
        return -1;
    }
    if (descriptor >= 0) {
        const linger none{.l_onoff = 1, .l_linger = 0};
        setsockopt(descriptor, SOL_SOCKET, SO_LINGER, &none, sizeof none);
    }
    return descriptor;
}

// Tokens are stored in hex, since an offset's metadata is text.
Mark latest_mark(const rd_kafka_topic_partition_list_t* offsets) {
    Mark mark;
    for (int i = 0; offsets != nullptr && i < offsets->cnt; ++i) {
        const rd_kafka_topic_partition_t& each = offsets->elems[i];
        if (each.err != RD_KAFKA_RESP_ERR_NO_ERROR) {
            fail("read the position stored in Kafka", rd_kafka_err2str(each.err));
        }
        if (each.offset > mark.serial) {
            mark = {each.offset, from_hex({static_cast<const char*>(each.metadata), each.metadata_size})};
        }
    }
    return mark;
}

using Conf = Owned<rd_kafka_conf_t, rd_kafka_conf_destroy>;

Conf configure(const Properties& properties, const login::Credentials* credentials) {
    Conf conf(rd_kafka_conf_new());
    std::array<char, 512> error{};
    const auto set = [&](const char* name, const char* value) {
        return rd_kafka_conf_set(conf.get(), name, value, error.data(), error.size()) == RD_KAFKA_CONF_OK;
    };
    for (const auto& [name, value] : properties) {
        if (!set(name.c_str(), value.c_str())) {
            fail("configure the Kafka producer", error.data());
        }
    }
    set("enable.metrics.push", "false");  // unknown to older versions, which push none
    // Its default reseeds the C library's generator, which is the server's too.
    set("enable.random.seed", "false");
    if (credentials != nullptr) {
        credentials->configure(conf.get());
    }
    return conf;
}

rd_kafka_t* create(rd_kafka_type_t type, Conf conf) {
    std::array<char, 512> error{};
    const SignalsBlocked blocked;
    rd_kafka_t* handle = rd_kafka_new(type, conf.get(), error.data(), error.size());
    if (handle == nullptr) {
        fail("create the Kafka producer", error.data());
    }
    std::ignore = conf.release();
    return handle;
}

void destroy_consumer(rd_kafka_t* handle) {
    rd_kafka_destroy_flags(handle, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
}
using Consumer = Owned<rd_kafka_t, destroy_consumer>;

// It never joins the group. A producer could ask for the offsets too, but librdkafka then follows a null
// pointer if the broker answers that the group's coordinator has moved.
Consumer open_offset_reader(Properties properties, const login::Credentials* credentials,
                            const std::string& group) {
    properties["group.id"] = group;
    properties["enable.auto.commit"] = "false";
    Conf conf = configure(properties, credentials);
    rd_kafka_conf_set_log_cb(conf.get(), nullptr);
    return Consumer(create(RD_KAFKA_CONSUMER, std::move(conf)));
}

}  // namespace

int32_t partition_of(const Ledger::Item& item, std::string_view key, int32_t partitions) {
    if (!item.message().key) {
        return keyless_partition;
    }
    key = item.message().partition_key ? item.ordering_key() : key;
    return rd_kafka_msg_partitioner_murmur2(nullptr, key.data(), key.size(), partitions, nullptr, nullptr);
}

std::shared_ptr<Client> Client::open(const Settings& settings, std::shared_ptr<Ledger> ledger,
                                     rd_kafka_type_t type) {
    // rd_kafka_destroy joins threads that may be waiting for a name server.
    return destroyed_in_background(std::make_unique<Client>(settings, std::move(ledger), type));
}

Client::Client(const Settings& settings, std::shared_ptr<Ledger> ledger, rd_kafka_type_t type)
    : ledger_(std::move(ledger)), properties_(settings.properties), credentials_(settings.credentials) {
    Properties own = properties_;
    own["log.queue"] = "true";
    own["log_level"] = "4";
    Conf conf = configure(own, credentials_.get());
    rd_kafka_conf_set_events(conf.get(), RD_KAFKA_EVENT_DR | RD_KAFKA_EVENT_ERROR | RD_KAFKA_EVENT_LOG);
    rd_kafka_conf_set_socket_cb(conf.get(), resetting_socket);
    handle_.reset(create(type, std::move(conf)));
    queue_.reset(rd_kafka_queue_get_main(handle()));
    rd_kafka_set_log_queue(handle(), queue_.get());
    rd_kafka_queue_io_event_enable(queue_.get(), bell_.writer(), "!", 1);
    if (credentials_) {
        subscription_.emplace(*credentials_, handle(), &bell_);
    }
}

Client::~Client() {
    stop_sending();
    if (properties_.contains("transactional.id")) {
        // An open transaction holds up read_committed consumers. Aborting waits until every report is taken.
        const Countdown deadline(2s);
        while (rd_kafka_outq_len(handle()) > 0 && !deadline.passed()) {
            const Event ignored(rd_kafka_queue_poll(queue_.get(), 10));
        }
        const Owned<rd_kafka_error_t, rd_kafka_error_destroy> ignored(
            rd_kafka_abort_transaction(handle(), deadline.milliseconds_left()));
    }
    rd_kafka_queue_io_event_enable(queue_.get(), -1, nullptr, 0);
    for (auto& [target, topic] : topics_) {
        topic.handle.reset();
    }
}

Topic& Client::topic(const std::string& target) {
    Topic& topic = topics_[target];
    if (!topic.handle) {
        rd_kafka_topic_conf_t* conf = rd_kafka_default_topic_conf_dup(handle());
        rd_kafka_topic_conf_set_partitioner_cb(conf, partitioner);
        rd_kafka_topic_conf_set_opaque(conf, &topic);
        const std::string name = topic_name(target);
        topic.handle.reset(rd_kafka_topic_new(handle(), name.c_str(), conf));
        if (!topic.handle) {
            fail(concat("open topic ", in_quotes(name)), rd_kafka_err2str(rd_kafka_last_error()));
        }
    }
    return topic;
}

void Client::stop_sending() const {
    rd_kafka_purge(handle(),
                   RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT | RD_KAFKA_PURGE_F_NON_BLOCKING);
}

void Client::begin_transaction() const {
    check("begin a Kafka transaction", rd_kafka_begin_transaction(handle()));
}

Mark Client::recover(const std::string& name, Duration timeout) const {
    const Countdown deadline(timeout);
    check("start Kafka transactions", rd_kafka_init_transactions(handle(), deadline.milliseconds_left()));

    const Consumer reader = open_offset_reader(properties_, credentials_.get(), name);
    std::optional<login::Credentials::Subscription> subscription;
    if (credentials_) {
        subscription.emplace(*credentials_, reader.get(), nullptr);
    }
    const Queue answers(rd_kafka_queue_new(reader.get()));
    const AdminOptions options =
        admin_options(reader.get(), RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS, deadline);
    check("read the position stored in Kafka",
          rd_kafka_AdminOptions_set_require_stable_offsets(options.get(), 1));
    const Owned<rd_kafka_ListConsumerGroupOffsets_t, rd_kafka_ListConsumerGroupOffsets_destroy> request(
        rd_kafka_ListConsumerGroupOffsets_new(name.c_str(), nullptr));
    rd_kafka_ListConsumerGroupOffsets_t* requests = request.get();
    rd_kafka_ListConsumerGroupOffsets(reader.get(), &requests, 1, options.get(), answers.get());

    const Event answer(rd_kafka_queue_poll(answers.get(), deadline.milliseconds_left() + 1000));
    if (!answer || rd_kafka_event_error(answer.get()) != RD_KAFKA_RESP_ERR_NO_ERROR) {
        fail("read the position stored in Kafka",
             answer ? rd_kafka_event_error_string(answer.get()) : "timed out");
    }
    size_t count = 0;
    const rd_kafka_group_result_t** groups = rd_kafka_ListConsumerGroupOffsets_result_groups(
        rd_kafka_event_ListConsumerGroupOffsets_result(answer.get()), &count);
    if (count != 1) {
        fail("read the position stored in Kafka", "the answer is empty");
    }
    if (const rd_kafka_error_t* error = rd_kafka_group_result_error(groups[0])) {
        fail("read the position stored in Kafka", rd_kafka_error_string(error));
    }
    return latest_mark(rd_kafka_group_result_partitions(groups[0]));
}

void Client::commit(const std::string& name, const std::string& topic, const Mark& mark,
                    Duration timeout) const {
    const Countdown deadline(timeout);
    const Owned<rd_kafka_topic_partition_list_t, rd_kafka_topic_partition_list_destroy> offsets(
        rd_kafka_topic_partition_list_new(1));
    rd_kafka_topic_partition_t* offset = rd_kafka_topic_partition_list_add(offsets.get(), topic.c_str(), 0);
    const std::string metadata = to_hex(mark.token);
    offset->offset = mark.serial;
    offset->metadata = rd_kafka_mem_malloc(nullptr, metadata.size() + 1);  // the list frees it
    offset->metadata_size = metadata.size();
    std::memcpy(offset->metadata, metadata.c_str(), metadata.size() + 1);

    const Owned<rd_kafka_consumer_group_metadata_t, rd_kafka_consumer_group_metadata_destroy> group(
        rd_kafka_consumer_group_metadata_new(name.c_str()));
    check("store the position in Kafka",
          rd_kafka_send_offsets_to_transaction(handle(), offsets.get(), group.get(),
                                               deadline.milliseconds_left()));
    check("commit the Kafka transaction",
          rd_kafka_commit_transaction(handle(), deadline.milliseconds_left()));
}

std::optional<std::string> Client::size_limit(const std::string& topic) const {
    const Countdown deadline(5s);
    const Queue answers(rd_kafka_queue_new(handle()));
    const AdminOptions options = admin_options(handle(), RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, deadline);
    const Owned<rd_kafka_ConfigResource_t, rd_kafka_ConfigResource_destroy> request(
        rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic.c_str()));
    rd_kafka_ConfigResource_t* requests = request.get();
    rd_kafka_DescribeConfigs(handle(), &requests, 1, options.get(), answers.get());

    const Event answer(rd_kafka_queue_poll(answers.get(), deadline.milliseconds_left()));
    if (!answer || rd_kafka_event_error(answer.get()) != RD_KAFKA_RESP_ERR_NO_ERROR) {
        return std::nullopt;
    }
    size_t count = 0;
    const rd_kafka_ConfigResource_t** resources = rd_kafka_DescribeConfigs_result_resources(
        rd_kafka_event_DescribeConfigs_result(answer.get()), &count);
    return count == 0 ? std::nullopt : config_value(resources[0], "max.message.bytes");
}

AdminOptions admin_options(rd_kafka_t* handle, rd_kafka_admin_op_t operation, const Countdown& deadline) {
    AdminOptions options(rd_kafka_AdminOptions_new(handle, operation));
    std::array<char, 256> ignored{};
    rd_kafka_AdminOptions_set_request_timeout(options.get(), std::max(1, deadline.milliseconds_left()),
                                              ignored.data(), ignored.size());
    return options;
}

std::optional<std::string> config_value(const rd_kafka_ConfigResource_t* resource, std::string_view name) {
    size_t count = 0;
    const rd_kafka_ConfigEntry_t** entries = rd_kafka_ConfigResource_configs(resource, &count);
    for (const rd_kafka_ConfigEntry_t* entry : std::span(entries, count)) {
        const char* value = rd_kafka_ConfigEntry_value(entry);
        if (value != nullptr && rd_kafka_ConfigEntry_name(entry) == name) {
            return printable(value);
        }
    }
    return std::nullopt;
}

std::string explain(rd_kafka_event_t* error, const Properties& properties) {
    constexpr int first_with_right_nonce = 0x02060100;
    std::string text = printable(rd_kafka_event_error_string(error));
    // Its timings would make each repeat of an error look new, and be logged again.
    text.erase(std::min(text.rfind(" (after "), text.size()));
    constexpr std::string_view their_name = "ssl.ca.location";
    if (const size_t at = text.find(their_name); at != std::string::npos) {
        text.replace(at, their_name.size(), "ssl.ca_file");
    }
    const auto mechanism = properties.find("sasl.mechanism");
    if (rd_kafka_event_error(error) == RD_KAFKA_RESP_ERR__AUTHENTICATION && mechanism != properties.end() &&
        mechanism->second.starts_with("SCRAM") && rd_kafka_version() < first_with_right_nonce) {
        text += concat(
            "; librdkafka before 2.6.1 fails SCRAM against Kafka 4 whatever the password, and this is ",
            rd_kafka_version_str());
    }
    return text;
}

}  // namespace mdm::sink::kafka
