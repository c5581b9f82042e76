#include "sink/kafka/producer.h"

#include "core/text.h"
#include "sink/net/peer_text.h"

namespace mdm::sink::kafka {
namespace {

using namespace std::chrono_literals;
using Item = Ledger::Item;

// An error is no trouble until it has held messages up for this long, nor mere silence until this long.
constexpr Duration error_grace = 500ms;
constexpr Duration silence_grace = 5s;
// A new producer must connect, log in and get an id. Were it cut short each time, none would ever send.
constexpr Duration time_to_start = 15s;
// A broker forgets an idle producer after producer.id.expiration.ms, which it does not tell us. A day is
// usual.
constexpr Duration surely_remembered = 2s;
constexpr Duration linger_time = 5ms;

size_t size_of(const Item& item) {
    size_t size = item.value().size() + item.message().key.value_or(Slice()).size;
    for (const Header& header : item.headers()) {
        size += header.name.size() + header.value.size;
    }
    return size;
}

std::string topic_of(const Item& item) {
    return topic_name(item.target());
}

bool is_too_large(rd_kafka_resp_err_t error) {
    return error == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE || error == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE;
}

// How far the producer has come with this message's partition, or with its topic while the partitions are
// not known. Null for a message that has no order to keep.
Topic::Contact* contact_for(const Item& item, std::string_view key, Topic& topic) {
    if (!item.ordered()) {
        return nullptr;
    }
    const int32_t partitions = topic.partitions.load(std::memory_order_relaxed);
    if (partitions == 0 || topic.first_contact.awaited) {
        return &topic.first_contact;
    }
    topic.contacts.resize(std::max<size_t>(topic.contacts.size(), partitions));
    return &topic.contacts[partition_of(item, key, partitions)];
}

void note_contact(const rd_kafka_message_t& message) {
    Topic& topic = *static_cast<Topic*>(rd_kafka_topic_opaque(message.rkt));
    const auto partition = static_cast<size_t>(message.partition);
    topic.contacts.resize(std::max(topic.contacts.size(), partition + 1));
    topic.contacts[partition] = {.known_until = steady_now() + surely_remembered};
    topic.first_contact = {};
}

void log(rd_kafka_event_t* event, const Host& host) {
    const char* facility = nullptr;
    const char* text = nullptr;
    int level = 0;
    rd_kafka_event_log(event, &facility, &text, &level);
    // A failed connection is an error event too, and is shown if it holds anything up. The warning that the
    // gapless guarantee is experimental is about our choice, and nothing that an operator can act on.
    const std::string_view kind = facility;
    if (kind != "FAIL" &&
        !(kind == "CONFWARN" && std::string_view(text).find("gapless") != std::string_view::npos)) {
        host.log(concat("librdkafka: ", printable(text)));
    }
}

}  // namespace

Producer::Producer(Settings settings, const Spec& spec)
    : settings_(std::move(settings)),
      publishing_(read_publishing(spec.publisher_options)),
      transactional_id_(publishing_.exactly_once && !spec.repaired_partition
                            ? concat("mdm_events-", spec.stream_id, '-', spec.publisher.id)
                            : ""),
      host_(spec.host),
      only_partition_(spec.repaired_partition),
      topics_(publishing_.new_topic, spec) {
    if (spec.payload.syntax == Payload::Syntax::avro) {
        settings_.registry.value().read_secrets(host_);
        schema_ids_.emplace(settings_.registry.value(), spec);
    }
    Properties& properties = settings_.properties;
    // Lingering makes requests larger and fewer. It is for events that may wait far longer anyway, and not
    // for a transaction, which takes no more until these are acknowledged.
    const bool lingers = !transactional() && catalog::gathering_time(spec.config.handler_of(spec.publisher),
                                                                     spec.publisher) >= 20 * linger_time;
    properties.try_emplace("linger.ms", std::to_string(lingers ? linger_time / 1ms : 0));
    if (publishing_.new_topic) {
        properties["allow.auto.create.topics"] = "false";  // the broker would make it otherwise than is asked
    }
    if (transactional()) {
        // Here any failure aborts the transaction, so it leaves no gap.
        properties["transactional.id"] = transactional_id_;
        properties["transaction.timeout.ms"] = std::to_string(settings_.transaction_timeout / 1ms);
    } else {
        properties["enable.gapless.guarantee"] = "true";
        properties["message.timeout.ms"] = "0";
    }
    connect();
}

Producer::~Producer() {
    client_->stop_sending();
}

void Producer::connect() {
    settings_.properties["batch.size"] = std::to_string(singly_ ? 1 : settings_.batch_bytes);
    client_ = Client::open(settings_, shared_ledger());
    acknowledged_any_ = false;
    spent_.reset();
    replacing_ = false;
    topics_.start_over();
    ledger().rewind();
    if (transactional()) {
        transaction_topic_.clear();
        transaction_step_.emplace(
            [client = client_, name = transactional_id_, timeout = settings_.transaction_timeout] {
                return client->recover(name, timeout);
            });
    }
}

void Producer::before_send() {
    if (!busy()) {
        last_progress_ = steady_now();
    }
}

void Producer::advance() {
    if (singly_ && ledger().empty() && !transaction_step_) {
        singly_ = false;
        connect();
    }
    take_events();
    if (spent_ && in_flight_ > 0) {
        // A request that fails now goes back to the queue, where a stopped producer would leave it.
        rd_kafka_purge(client_->handle(), RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_NON_BLOCKING);
    }
    if (spent_ && in_flight_ == 0 && !ledger().failure()) {
        if (replacing_) {
            connect();
        } else {
            ledger().fail(spent_->empty() ? "the Kafka producer dropped its messages" : *spent_);
        }
    }
    if (!spent_ && !ledger().failure() && finish_transaction_step() && settle_refusals()) {
        produce_all();
        start_commit();
    }
    topics_.watch(*client_);
    // The registry has a timeout of its own, and its time is not Kafka's silence.
    if (awaited_registry()) {
        last_progress_ = steady_now();
    }
    const bool starting = !acknowledged_any_ && last_error_.empty();
    const Duration patience = std::max(settings_.patience, starting ? time_to_start : Duration());
    if (busy() && settings_.patience > 0s && silence() >= patience) {
        ledger().fail(concat("Kafka acknowledged nothing for ", patience / 1ms, " ms",
                             last_error_.empty() ? "" : ": ", last_error_));
    }
}

void Producer::take_events() {
    client_->bell().clear();
    if (settings_.credentials) {
        settings_.credentials->check(host_);
    }
    while (const Event event = client_->next_event()) {
        const rd_kafka_event_type_t type = rd_kafka_event_type(event.get());
        if (type == RD_KAFKA_EVENT_DR) {
            take_reports(event.get());
        } else if (type == RD_KAFKA_EVENT_ERROR) {
            take_error(event.get());
        } else if (type == RD_KAFKA_EVENT_LOG) {
            log(event.get(), host_);
        } else {
            topics_.take(event.get());
        }
    }
}

void Producer::take_error(rd_kafka_event_t* event) {
    const rd_kafka_resp_err_t error = rd_kafka_event_error(event);
    std::string text = explain(event, settings_.properties);
    if (rd_kafka_event_error_is_fatal(event) != 0) {
        retire(std::move(text));
    } else if (error == RD_KAFKA_RESP_ERR__AUTHENTICATION) {
        ledger().fail(std::move(text));  // the next sink reads the password again
    } else if (error != RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN || last_error_.empty()) {
        last_error_ = std::move(text);
    }
}

// One event is one batch: its messages share a partition and a fate.
void Producer::take_reports(rd_kafka_event_t* event) {
    std::vector<Item*> failed;
    rd_kafka_resp_err_t error = RD_KAFKA_RESP_ERR_NO_ERROR;
    const rd_kafka_message_t* acknowledged = nullptr;
    const bool settles = !transactional();
    while (const rd_kafka_message_t* message = rd_kafka_event_message_next(event)) {
        Item& item = *static_cast<Item*>(message->_private);
        --in_flight_;
        if (message->err != RD_KAFKA_RESP_ERR_NO_ERROR) {
            error = message->err;
            failed.push_back(&item);
            continue;
        }
        acknowledged = message;
        if (settles) {
            Ledger::deliver(item);
        }
    }
    if (acknowledged != nullptr) {
        note_contact(*acknowledged);
        if (!std::exchange(acknowledged_any_, true)) {
            topics_.look_again();
        }
        last_progress_ = steady_now();
        last_error_.clear();
    }
    if (!failed.empty()) {
        take_failed_batch(error, failed);
    }
}

void Producer::take_failed_batch(rd_kafka_resp_err_t error, const std::vector<Item*>& items) {
    if (!is_too_large(error) && error != RD_KAFKA_RESP_ERR_INVALID_RECORD) {
        // A producer that stops drops its queue, and may say so before it says why.
        const bool dropped =
            error == RD_KAFKA_RESP_ERR__PURGE_QUEUE || error == RD_KAFKA_RESP_ERR__PURGE_INFLIGHT;
        retire(dropped ? "" : describe_failure(*items.front(), error));
        return;
    }
    retire("");
    replacing_ = true;
    last_progress_ = steady_now();
    if (items.size() == 1) {
        refusals_.push_back({items.front(), error, std::nullopt});
    } else if (is_too_large(error)) {
        size_t size = 0;
        for (const Item* item : items) {
            size += size_of(*item);
        }
        settings_.batch_bytes = std::clamp<size_t>(size / 2, 1, settings_.batch_bytes);
    } else {
        singly_ = true;
    }
}

void Producer::retire(std::string reason) {
    if (!spent_ || spent_->empty()) {
        spent_ = std::move(reason);
    }
}

// False while it waits to hear a topic's limit.
bool Producer::settle_refusals() {
    for (; !refusals_.empty(); refusals_.pop_back()) {
        Refusal& refusal = refusals_.back();
        Item& item = *refusal.item;
        if (!is_too_large(refusal.error)) {
            refuse(item,
                   concat(describe_failure(item, refusal.error),
                          item.message().key ? "" : " (a compacted topic takes no message without a key)"));
            continue;
        }
        if (!refusal.limit) {
            refusal.limit.emplace(
                [client = client_, topic = topic_of(item)] { return client->size_limit(topic); });
        }
        if (!refusal.limit->done()) {
            return false;
        }
        const std::optional<std::string> limit = refusal.limit->take();
        refuse(item, concat("message of ", size_of(item), " bytes is over the broker's limit",
                            limit ? concat(" of ", *limit, " bytes") : "", " (max.message.bytes of topic ",
                            in_quotes(topic_of(item)), ')'));
        last_progress_ = steady_now();
    }
    return true;
}

void Producer::refuse(Item& item, std::string error) {
    if (transactional()) {
        ledger().fail(concat("the Kafka transaction was aborted: ", error));
    }
    ledger().refuse(item, std::move(error));
}

void Producer::produce_all() {
    const std::string* target = nullptr;
    Topic* topic = nullptr;
    const Tick now = steady_now();
    while (Item* item = ledger().next()) {
        if (&item->target() != target) {
            target = &item->target();
            if (!topics_.is_ready(*client_, *target)) {
                return;
            }
            topic = &client_->topic(*target);
        }
        if (item->message().schemas != nullptr && !prepare(*item)) {
            return;
        }
        if (transactional() && transaction_topic_.empty()) {
            client_->begin_transaction();
            transaction_topic_ = topic_of(*item);
        }
        if (!produce(*item, *topic, now)) {
            return;
        }
    }
}

// Frames a message in Avro. False while its schemas have no ids. What is in flight comes first, so that the
// registry's failure repeats no message.
bool Producer::prepare(const Item& item) {
    SchemaIds& schema_ids = schema_ids_.value();
    if (schema_ids.socket() && in_flight_ > 0) {
        return false;
    }
    const std::optional<SchemaIds::Ids> ids = schema_ids.find(item);
    if (!ids) {
        if (const auto& refusal = schema_ids.refusal()) {
            ledger().hold(refusal->reason);
        }
        return false;
    }
    frame(ids->key, item.text(item.message().key.value_or(Slice())), framed_key_);
    frame(ids->value, item.value(), framed_value_);
    return true;
}

Owned<rd_kafka_headers_t, rd_kafka_headers_destroy> Producer::headers_for(const Item& item) const {
    const size_t count = item.headers().size() + publishing_.fixed_headers.size();
    if (count == 0 || !publishing_.own_headers) {
        return {};
    }
    Owned<rd_kafka_headers_t, rd_kafka_headers_destroy> headers(rd_kafka_headers_new(count));
    const auto add = [&](std::string_view name, std::string_view value) {
        rd_kafka_header_add(headers.get(), name.data(), static_cast<ssize_t>(name.size()), value.data(),
                            static_cast<ssize_t>(value.size()));
    };
    for (const Header& header : item.headers()) {
        add(header.name, item.text(header.value));
    }
    for (const auto& [name, value] : publishing_.fixed_headers) {
        add(name, value);
    }
    return headers;
}

std::string Producer::describe_failure(const Item& item, rd_kafka_resp_err_t error) const {
    const bool missing =
        error == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART || error == RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC;
    return concat("could not send to topic ", in_quotes(topic_of(item)), ": ", rd_kafka_err2str(error),
                  missing ? topics_.why_missing(item.target()) : "");
}

// False if the client can take no more for now.
bool Producer::produce(Item& item, Topic& topic, Tick now) {
    const Message& message = item.message();
    const AvroSchemas* schemas = message.schemas;
    std::string_view key;
    std::string_view value;
    if (message.key) {
        key = schemas != nullptr && schemas->key ? framed_key_ : item.text(*message.key);
    }
    if (message.value) {
        value = schemas != nullptr ? framed_value_ : item.value();
    }
    Topic::Contact* contact = only_partition_ ? nullptr : contact_for(item, key, topic);
    if (contact != nullptr && contact->awaited && in_flight_ > 0) {
        return false;
    }
    auto headers = headers_for(item);
    const int flags = schemas != nullptr ? RD_KAFKA_MSG_F_COPY : 0;
    const int32_t partition =
        only_partition_.value_or(item.ordered() && !message.key ? keyless_partition : RD_KAFKA_PARTITION_UA);
    const rd_kafka_resp_err_t error = rd_kafka_producev(
        client_->handle(), RD_KAFKA_V_RKT(topic.handle.get()), RD_KAFKA_V_PARTITION(partition),
        RD_KAFKA_V_KEY(key.data(), key.size()),
        RD_KAFKA_V_VALUE(const_cast<char*>(value.data()), value.size()), RD_KAFKA_V_MSGFLAGS(flags),
        RD_KAFKA_V_HEADERS(headers.get()), RD_KAFKA_V_OPAQUE(&item), RD_KAFKA_V_END);
    if (error == RD_KAFKA_RESP_ERR_NO_ERROR) [[likely]] {
        std::ignore = headers.release();
        Ledger::mark_sent(item);
        ++in_flight_;
        if (contact != nullptr && contact->known_until < now) {
            contact->awaited = true;
        }
        return true;
    }
    if (error == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE) {
        refuse(item, concat("message of ", size_of(item),
                            " bytes, with Kafka's framing, is over the sink's limit of ",
                            settings_.largest_message, " bytes (message.max.bytes)"));
        return true;
    }
    // With messages in flight, their reports make room in a full queue, or tell why the client has stopped.
    if (in_flight_ == 0) {
        ledger().fail(describe_failure(item, error));
    }
    return false;
}

// False while the transaction is being recovered or committed.
bool Producer::finish_transaction_step() {
    if (!transaction_step_) {
        return true;
    }
    if (!transaction_step_->done()) {
        return false;
    }
    Background<Mark> step = std::move(*transaction_step_);
    transaction_step_.reset();
    mark_ = step.take();
    last_progress_ = steady_now();
    last_error_.clear();
    if (std::exchange(committing_, false)) {
        ledger().deliver_all_sent();
    }
    return true;
}

void Producer::start_commit() {
    if (!token_ || !mark_ || in_flight_ > 0 || ledger().next() != nullptr || ledger().failure()) {
        return;
    }
    Mark mark{mark_->serial + 1, std::move(*token_)};
    token_.reset();
    if (transaction_topic_.empty()) {
        return;  // the batch had no message, so repeating it repeats nothing
    }
    committing_ = true;
    transaction_step_.emplace([client = client_, name = transactional_id_, mark = std::move(mark),
                               topic = std::exchange(transaction_topic_, {}),
                               timeout = settings_.transaction_timeout]() mutable {
        client->commit(name, topic, mark, timeout);
        return std::move(mark);
    });
}

std::optional<std::string> Producer::recovered() const {
    return mark_ ? std::optional(mark_->token) : std::nullopt;
}

Duration Producer::silence() const {
    return steady_now() - last_progress_;
}

std::optional<Socket> Producer::awaited_registry() const {
    return schema_ids_ && in_flight_ == 0 ? schema_ids_->socket() : std::nullopt;
}

std::optional<Duration> Producer::waits(std::vector<Socket>& sockets) {
    if (ledger().failure()) {
        return std::nullopt;
    }
    sockets.push_back(client_->bell().socket());
    if (spent_) {
        return 20ms;
    }
    if (transaction_step_) {
        sockets.push_back(transaction_step_->socket());
    } else if (!refusals_.empty() && refusals_.back().limit) {
        sockets.push_back(refusals_.back().limit->socket());
    }
    if (const std::optional<Socket> socket = awaited_registry()) {
        sockets.push_back(*socket);
    }
    return busy() ? std::optional(error_grace) : topics_.next_look();
}

std::string Producer::trouble() const {
    if (!busy() || silence() < (last_error_.empty() ? silence_grace : error_grace)) {
        return {};
    }
    return last_error_.empty() ? "Kafka does not answer" : last_error_;
}

}  // namespace mdm::sink::kafka
