// The jms sink: durable AMQP 1.0 messages, marked so that a JMS client gets each as a TextMessage.
#include "core/error.h"
#include "core/text.h"
#include "sink/sink.h"

#ifdef MDM_HAVE_PROTON
#include <proton/message.h>

#include <algorithm>

#include "sink/jms/connection.h"
#include "sink/net/payload_checks.h"
#include "sink/net/peer_text.h"

namespace mdm::sink {
namespace {

using namespace std::chrono_literals;
using Item = Ledger::Item;

// Proton copies what it is given, so this bounds our memory whatever credit the broker grants.
constexpr size_t most_bytes_in_flight = size_t{8} << 20;
// From the AMQP JMS mapping.
constexpr int8_t text_message = 5;

struct Settings {
    jms::Broker broker;
    std::string password_file;
    std::map<std::string, std::string> properties;
    Duration timeout{};
};

bool is_word_character(char c) {
    return is_alphanumeric(c) || c == '_';
}

Settings read_settings(const Options& options, const Host& host) {
    Settings settings;
    settings.broker.url = read_url(options, "amqp");
    if (!settings.broker.url.bare) {
        options.refuse("url", "must have neither a path nor a query",
                       "The publisher's target names the queue or topic.");
    }
    Login login = read_login(options, host);
    settings.broker.username = std::move(login.username);
    settings.password_file = std::move(login.password_file);
    if (const std::optional<std::string> name = options.text("ca_file")) {
        settings.broker.ca_path = host.secret_path(*name);
    }
    settings.properties = options.text_map("headers");
    for (const auto& [name, value] : settings.properties) {
        if (name.empty() || name.front() <= '9' || name.starts_with("JMS") ||
            !std::ranges::all_of(name, is_word_character)) {
            options.refuse("headers",
                           concat("has ", in_quotes(printable(name)), ", which cannot name a JMS property"),
                           "Use letters, digits and underscores, and start with neither a digit nor JMS.");
        }
    }
    settings.timeout = read_timeout(options);
    options.refuse_unknown();
    return settings;
}

Settings settings_with_secrets(const Options& options, const Host& host) {
    Settings settings = read_settings(options, host);
    if (!settings.password_file.empty()) {
        settings.broker.password = host.read_secret(settings.password_file);
    }
    return settings;
}

std::string destination_type(const Spec& spec) {
    return spec.publisher_options.keyword("destination_type", {"queue", "topic"}).value_or("queue");
}

pn_bytes_t bytes_of(std::string_view text) {
    return pn_bytes(text.size(), text.data());
}

// A broker also rejects messages while it is full or unwell, and need not say why. Those must come again.
bool blames_message(pn_condition_t* condition) {
    if (!pn_condition_is_set(condition)) {
        return false;
    }
    const std::string_view name = pn_condition_get_name(condition);
    return name == "amqp:decode-error" || name == "amqp:invalid-field" ||
           name == "amqp:link:message-size-exceeded";
}

class JmsSink final : public NetworkSink {
  public:
    JmsSink(Settings settings, std::string destination_type)
        : settings_(std::move(settings)), destination_type_(std::move(destination_type)) {}

    std::optional<Duration> waits(std::vector<Socket>& sockets) override {
        if (!connection_ || ledger().failure()) {
            return std::nullopt;
        }
        const std::optional<Duration> heartbeat = connection_->waits(sockets);
        return busy_ ? std::min({heartbeat.value_or(1s), patience_.left(), Duration(1s)}) : heartbeat;
    }

    std::string trouble() const override {
        const bool slow = busy_ && connection_ && settings_.timeout - patience_.left() > 5s;
        return slow ? concat("waiting for AMQP broker ", connection_->peer()) : "";
    }

  private:
    void advance() override {
        if (!busy_) {
            patience_ = Countdown(settings_.timeout);
        }
        if (connection_) {
            receive();
        }
        if (!connection_ && ledger().next() != nullptr) {
            connection_.emplace(settings_.broker);
        }
        // Writing also reads, and what it reads may let more go.
        for (int turn = 0; connection_ && !ledger().failure(); ++turn) {
            if (!transfer() && turn > 0) {
                break;
            }
            receive();
        }
        busy_ = bytes_in_flight_ > 0 || ledger().next() != nullptr;
        if (busy_ && patience_.passed()) {
            throw Error(sqlstate::io_error, concat("AMQP broker ", connection_->peer(),
                                                   " accepted nothing for ", settings_.timeout / 1ms, " ms"));
        }
    }

    void receive() {
        const bool idle = !busy_ && bytes_in_flight_ == 0 && connection_->open();
        try {
            connection_->exchange([this](pn_delivery_t* delivery) { settle(delivery); });
        } catch (const Error&) {
            if (!idle) {
                throw;
            }
            connection_.reset();  // no failure, since nothing was on its way
        }
    }

    // Hands Proton what the broker has room for. False if that is nothing.
    bool transfer() {
        bool any = false;
        while (Item* item = ledger().next()) {
            pn_link_t* link = connection_->sender(item->target(), destination_type_);
            busy_ = true;
            if (pn_link_credit(link) <= 0 || bytes_in_flight_ >= most_bytes_in_flight ||
                busy_keys_.has(*item)) {
                break;
            }
            const std::string_view encoded = encode(*item);
            if (const uint64_t limit = pn_link_remote_max_message_size(link);
                limit > 0 && encoded.size() > limit) {
                ledger().refuse(*item, concat("message of ", encoded.size(),
                                              " bytes is over the broker's limit of ", limit, " bytes"));
                continue;
            }
            const std::string tag = std::to_string(++deliveries_);
            pn_delivery_set_context(pn_delivery(link, pn_dtag(tag.data(), tag.size())), item);
            if (pn_link_send(link, encoded.data(), encoded.size()) < 0) {
                throw std::bad_alloc();
            }
            pn_link_advance(link);
            Ledger::mark_sent(*item);
            busy_keys_.add(*item);
            bytes_in_flight_ += weight(*item);
            any = true;
        }
        return any;
    }

    static size_t weight(const Item& item) { return item.value().size() + 1024; }

    std::string_view encode(const Item& item) {
        pn_message_t* message = message_.get();
        pn_message_clear(message);
        pn_message_set_durable(message, true);
        pn_message_set_creation_time(message, now().time_since_epoch() / 1ms);
        pn_message_set_address(message, item.target().c_str());
        const std::string id = concat("ID:", item.text(item.message().id));
        pn_msgid_t message_id{};
        message_id.type = PN_STRING;
        message_id.u.as_bytes = bytes_of(id);
        pn_message_set_id(message, message_id);

        pn_data_t* annotations = pn_message_annotations(message);
        pn_data_put_map(annotations);
        pn_data_enter(annotations);
        pn_data_put_symbol(annotations, bytes_of("x-opt-jms-msg-type"));
        pn_data_put_byte(annotations, text_message);
        pn_data_put_symbol(annotations, bytes_of("x-opt-jms-dest"));
        pn_data_put_byte(annotations, destination_type_ == "topic" ? 1 : 0);
        pn_data_exit(annotations);

        put_properties(item, pn_message_properties(message));
        pn_data_put_string(pn_message_body(message), bytes_of(item.value()));

        for (size_t room = item.value().size() + 4096;; room *= 2) {
            size_t size = room;
            const int result = pn_message_encode(message, encoded_.room(room), &size);
            if (result == 0) {
                return {encoded_.data(), size};
            }
            if (result != PN_OVERFLOW) {
                throw Error(sqlstate::io_error,
                            concat("could not encode an AMQP message: ", pn_code(result)));
            }
        }
    }

    void put_properties(const Item& item, pn_data_t* data) const {
        std::map<std::string, std::string_view> properties(settings_.properties.begin(),
                                                           settings_.properties.end());
        if (item.message().key) {
            properties["key"] = item.text(*item.message().key);
        }
        for (const Header& header : item.headers()) {
            std::string name(header.name);
            std::ranges::replace_if(
                name, [](char c) { return c == '-' || c == '.'; }, '_');
            properties[name] = item.text(header.value);
        }
        pn_data_put_map(data);
        pn_data_enter(data);
        for (const auto& [name, value] : properties) {
            pn_data_put_string(data, bytes_of(name));
            pn_data_put_string(data, bytes_of(value));
        }
        pn_data_exit(data);
    }

    void settle(pn_delivery_t* delivery) {
        const uint64_t state = pn_delivery_remote_state(delivery);
        auto* item = static_cast<Item*>(pn_delivery_get_context(delivery));
        if (item == nullptr || ((state == 0 || state == PN_RECEIVED) && !pn_delivery_settled(delivery))) {
            return;
        }
        busy_keys_.remove(*item);
        bytes_in_flight_ -= weight(*item);
        patience_ = Countdown(settings_.timeout);
        if (state == PN_ACCEPTED) {
            Ledger::deliver(*item);
        } else {
            pn_condition_t* condition = pn_disposition_condition(pn_delivery_remote(delivery));
            const std::string cause = jms::describe(condition);
            std::string error = concat("AMQP broker ", connection_->peer(), " did not accept a message for ",
                                       in_quotes(item->target()), cause.empty() ? "" : ": ", cause);
            if (state == PN_REJECTED && blames_message(condition)) {
                ledger().refuse(*item, std::move(error));
            } else {
                ledger().fail(std::move(error));
            }
        }
        pn_delivery_set_context(delivery, nullptr);
        pn_delivery_settle(delivery);
    }

    Settings settings_;
    std::string destination_type_;
    std::optional<jms::Connection> connection_;
    Owned<pn_message_t, pn_message_free> message_{pn_message()};
    Buffer encoded_;
    BusyKeys busy_keys_;
    size_t bytes_in_flight_ = 0;
    uint64_t deliveries_ = 0;
    bool busy_ = false;
    Countdown patience_;
};

std::string probe(const Options& options, const Host& host, Duration timeout) {
    const Countdown deadline(timeout);
    jms::Connection connection(settings_with_secrets(options, host).broker);
    while (!deadline.passed()) {
        connection.exchange([](pn_delivery_t*) {});
        if (connection.open()) {
            return concat("opened an AMQP 1.0 connection to ", connection.peer());
        }
        std::vector<Socket> sockets;
        connection.waits(sockets);
        wait_for(sockets, deadline.left());
    }
    throw Error(
        sqlstate::io_error, concat("AMQP broker ", connection.peer(), " did not answer"),
        "Check that the port speaks AMQP 1.0, and that the URL starts with amqps:// if it needs TLS.");
}

}  // namespace

extern const SinkType jms_sink = {
    .name = "jms",
    .check_sink = [](const Options& options, const Host& host) { read_settings(options, host); },
    .set_up = [](const Spec& spec) -> std::optional<ResolvedTarget> {
        require_values(spec);
        destination_type(spec);
        return std::nullopt;
    },
    .open_network = [](const Spec& spec) -> std::unique_ptr<NetworkSink> {
        return std::make_unique<JmsSink>(settings_with_secrets(spec.sink_options, spec.host),
                                         destination_type(spec));
    },
    .probe = probe,
};

}  // namespace mdm::sink

#else

namespace mdm::sink {
namespace {

[[noreturn]] void unavailable() {
    throw Error(sqlstate::feature_not_supported,
                "the jms sink needs Qpid Proton, and mdm_events was built without it",
                "Install it (on Debian, libqpid-proton11-dev), then build and install mdm_events again.");
}

}  // namespace

extern const SinkType jms_sink = {
    .name = "jms",
    .check_sink = [](const Options&, const Host&) { unavailable(); },
    .set_up = [](const Spec&) -> std::optional<ResolvedTarget> { unavailable(); },
    .open_network = [](const Spec&) -> std::unique_ptr<NetworkSink> { unavailable(); },
    .probe = [](const Options&, const Host&, Duration) -> std::string { unavailable(); },
};

}  // namespace mdm::sink
#endif
