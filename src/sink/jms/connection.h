// An AMQP 1.0 connection with one session: Qpid Proton's protocol engine on a non-blocking socket.
#pragma once
#ifdef MDM_HAVE_PROTON

#include <proton/connection_driver.h>
#include <proton/engine.h>

#include <map>

#include "sink/net/options.h"
#include "sink/net/tcp_connection.h"

namespace mdm::sink::jms {

struct Broker {
    Url url;
    std::string username;
    std::string password;
    std::string ca_path;
};

class Connection {
  public:
    explicit Connection(const Broker& broker);
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection() = default;

    // Moves bytes both ways, and calls `on_outcome` for each delivery that the broker has spoken of. Throws
    // once the connection, its session or a link has ended.
    void exchange(const std::function<void(pn_delivery_t*)>& on_outcome);
    std::optional<Duration> waits(std::vector<Socket>& sockets);

    bool open() const { return (pn_connection_state(driver_.connection) & PN_REMOTE_ACTIVE) != 0; }
    const std::string& peer() const { return tcp_.peer(); }
    // `kind` is "queue" or "topic".
    pn_link_t* sender(const std::string& address, const std::string& kind);

  private:
    struct Driver : pn_connection_driver_t {
        Driver();
        Driver(const Driver&) = delete;
        Driver& operator=(const Driver&) = delete;
        ~Driver() { pn_connection_driver_destroy(this); }
    };
    void secure(const Broker& broker) const;
    void take_events(const std::function<void(pn_delivery_t*)>& on_outcome);
    bool read();
    void write();
    [[noreturn]] void ended(std::string_view what, pn_condition_t* condition) const;

    TcpConnection tcp_;
    Driver driver_;
    pn_session_t* session_ = nullptr;
    std::map<std::string, pn_link_t*> senders_;
    std::optional<Countdown> heartbeat_;
    bool bound_ =
        false;  // the first event gives the transport the credentials; until then it must write nothing
};

// "name: description", or nothing.
std::string describe(pn_condition_t* condition);

}  // namespace mdm::sink::jms
#endif
