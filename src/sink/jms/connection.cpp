#include "sink/jms/connection.h"
#ifdef MDM_HAVE_PROTON

#include <proton/sasl.h>
#include <proton/ssl.h>

#include <random>

#include "core/error.h"
#include "core/text.h"
#include "sink/net/peer_text.h"

namespace mdm::sink::jms {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t largest_frame = 128 * 1024;  // bounds what a peer can make us buffer
constexpr int reads_per_turn = 64;

std::string port_of(const Url& url) {
    if (!url.port.empty()) {
        return url.port;
    }
    return url.tls ? "5671" : "5672";
}

}  // namespace

std::string describe(pn_condition_t* condition) {
    if (!pn_condition_is_set(condition)) {
        return {};
    }
    const char* description = pn_condition_get_description(condition);
    return printable(
        concat(pn_condition_get_name(condition), description == nullptr ? "" : concat(": ", description)));
}

Connection::Driver::Driver() : pn_connection_driver_t() {
    if (pn_connection_driver_init(this, nullptr, nullptr) != 0) {
        throw std::bad_alloc();
    }
}

Connection::Connection(const Broker& broker) : tcp_(broker.url.host, port_of(broker.url)) {
    pn_connection_t* connection = driver_.connection;
    // Brokers take the container for a JMS client id, which must be unique.
    std::random_device random;
    pn_connection_set_container(connection, concat("mdm_events-", random(), '-', random()).c_str());
    pn_connection_set_hostname(connection, broker.url.host.c_str());
    pn_transport_set_max_frame(driver_.transport, largest_frame);
    pn_sasl_t* sasl = pn_sasl(driver_.transport);
    pn_sasl_allowed_mechs(sasl, broker.username.empty() ? "ANONYMOUS" : "PLAIN");
    if (!broker.username.empty()) {
        pn_sasl_set_allow_insecure_mechs(sasl, true);
        pn_connection_set_user(connection, broker.username.c_str());
        pn_connection_set_password(connection, broker.password.c_str());
    }
    if (broker.url.tls) {
        secure(broker);
    }
    pn_connection_open(connection);
    session_ = pn_session(connection);
    pn_session_open(session_);
}

void Connection::secure(const Broker& broker) const {
    const Owned<pn_ssl_domain_t, pn_ssl_domain_free> domain(pn_ssl_domain(PN_SSL_MODE_CLIENT));
    if (domain && !broker.ca_path.empty() &&
        pn_ssl_domain_set_trusted_ca_db(domain.get(), broker.ca_path.c_str()) != 0) {
        throw Error(sqlstate::io_error,
                    concat("could not read certificates from ", in_quotes(broker.ca_path)));
    }
    pn_ssl_t* ssl = pn_ssl(driver_.transport);
    if (!domain ||
        pn_ssl_domain_set_peer_authentication(domain.get(), PN_SSL_VERIFY_PEER_NAME, nullptr) != 0 ||
        pn_ssl_init(ssl, domain.get(), nullptr) != 0 ||
        pn_ssl_set_peer_hostname(ssl, broker.url.host.c_str()) != 0) {
        throw Error(sqlstate::io_error, "Qpid Proton could not set up TLS");
    }
}

pn_link_t* Connection::sender(const std::string& address, const std::string& kind) {
    pn_link_t*& link = senders_[address];
    if (link == nullptr) {
        link = pn_sender(session_, concat("mdm_events-", senders_.size()).c_str());
        pn_terminus_t* target = pn_link_target(link);
        pn_terminus_set_address(target, address.c_str());
        pn_data_put_symbol(pn_terminus_capabilities(target), pn_bytes(kind.size(), kind.data()));
        pn_link_set_snd_settle_mode(link, PN_SND_UNSETTLED);
        pn_link_open(link);
    }
    return link;
}

void Connection::exchange(const std::function<void(pn_delivery_t*)>& on_outcome) {
    if (!tcp_.connected()) {
        return;
    }
    take_events(on_outcome);
    bound_ = true;
    for (int turn = 0; turn < reads_per_turn && read(); ++turn) {
        take_events(on_outcome);
    }
    const int64_t time = std::chrono::steady_clock::now().time_since_epoch() / 1ms;
    const int64_t next = pn_transport_tick(driver_.transport, time);
    heartbeat_ = next == 0 ? std::nullopt : std::optional(Countdown((next - time) * 1ms));
    write();
    take_events(on_outcome);
}

bool Connection::read() {
    const pn_rwbytes_t room = pn_connection_driver_read_buffer(&driver_);
    if (room.size == 0) {
        return false;
    }
    const std::optional<size_t> size = tcp_.read({room.start, room.size});
    if (!size) {
        ended("closed the connection", pn_transport_condition(driver_.transport));
    }
    if (*size > 0) {
        pn_connection_driver_read_done(&driver_, *size);
    }
    return *size > 0;
}

void Connection::write() {
    for (;;) {
        const pn_bytes_t bytes = pn_connection_driver_write_buffer(&driver_);
        const size_t size = bytes.size == 0 ? 0 : tcp_.write({bytes.start, bytes.size});
        if (size == 0) {
            return;
        }
        pn_connection_driver_write_done(&driver_, size);
    }
}

void Connection::take_events(const std::function<void(pn_delivery_t*)>& on_outcome) {
    while (pn_event_t* event = pn_connection_driver_next_event(&driver_)) {
        switch (pn_event_type(event)) {
            case PN_DELIVERY:
                on_outcome(pn_event_delivery(event));
                break;
            case PN_LINK_REMOTE_CLOSE:
            case PN_LINK_REMOTE_DETACH: {
                const char* address = pn_terminus_get_address(pn_link_target(pn_event_link(event)));
                ended(concat("takes no messages for ", in_quotes(address == nullptr ? "" : address)),
                      pn_link_remote_condition(pn_event_link(event)));
            }
            case PN_SESSION_REMOTE_CLOSE:
                ended("ended the session", pn_session_remote_condition(pn_event_session(event)));
            case PN_CONNECTION_REMOTE_CLOSE:
                ended("closed the connection", pn_connection_remote_condition(driver_.connection));
            case PN_TRANSPORT_ERROR:
            case PN_TRANSPORT_TAIL_CLOSED:
            case PN_TRANSPORT_CLOSED:
                ended("failed", pn_transport_condition(driver_.transport));
            default:
                break;
        }
    }
}

void Connection::ended(std::string_view what, pn_condition_t* condition) const {
    const std::string cause = describe(condition);
    throw Error(
        sqlstate::io_error, concat("AMQP broker ", peer(), ' ', what, cause.empty() ? "" : ": ", cause),
        R"(Check "url", "username" and "password_file". With TLS, the certificate must name the host, )"
        R"(and a private authority needs "ca_file".)");
}

std::optional<Duration> Connection::waits(std::vector<Socket>& sockets) {
    sockets.push_back(tcp_.socket(bound_ && pn_connection_driver_write_buffer(&driver_).size > 0));
    return heartbeat_ ? std::optional(heartbeat_->left()) : std::nullopt;
}

}  // namespace mdm::sink::jms
#endif
