// The ism sink: each message over TCP, after its length in bytes as a 4-byte big-endian integer.
// The protocol has no acknowledgement, so a message counts as delivered once the peer's kernel has it.
#include <array>

#include "core/error.h"
#include "core/text.h"
#include "sink/net/options.h"
#include "sink/net/payload_checks.h"
#include "sink/net/tcp_connection.h"
#include "sink/sink.h"

namespace mdm::sink {
namespace {

using namespace std::chrono_literals;

constexpr size_t write_size = size_t{256} * 1024;

struct Settings {
    std::string host;
    std::string port;
    Duration timeout;
};

Settings read_settings(const Options& options) {
    options.required_text("port");
    Settings settings{options.required_text("host"), std::to_string(options.integer("port", 0, 1, 65535)),
                      read_timeout(options)};
    if (settings.host.find_first_of("/@ \t\r\n") != std::string::npos) {
        options.refuse("host", "must be a host's name or address, and nothing more");
    }
    options.refuse_unknown();
    return settings;
}

class IsmSink final : public NetworkSink {
  public:
    explicit IsmSink(Settings settings) : settings_(std::move(settings)) {}

    std::optional<Duration> waits(std::vector<Socket>& sockets) override {
        if (!connection_ || ledger().failure()) {
            return std::nullopt;
        }
        const bool writing = !frames_.empty() || ledger().next() != nullptr;
        sockets.push_back(connection_->socket(writing));
        if (ledger().empty()) {
            return std::nullopt;
        }
        // No event tells that the peer's kernel has acknowledged. The longer it takes, the less often we
        // look.
        return std::clamp<Duration>((settings_.timeout - patience_.left()) / 2, 1ms, 500ms);
    }

  private:
    struct Sent {
        Ledger::Item* item;
        uint64_t end;  // in the connection's bytes
    };

    void advance() override {
        if (connection_ && connection_->connected() && !discard_answers()) {
            // A peer that closes in order has read all that its kernel took.
            settle();
            if (!sent_.empty()) {
                throw Error(sqlstate::io_error, concat(connection_->peer(), " closed the connection"));
            }
            connection_.reset();
        }
        if (!busy_ && ledger().next() != nullptr) {
            patience_ = Countdown(settings_.timeout);
        }
        if (!connection_ && ledger().next() != nullptr) {
            connection_.emplace(settings_.host, settings_.port);
        }
        if (connection_ && connection_->connected()) {
            write();
            settle();
        }
        busy_ = !sent_.empty() || ledger().next() != nullptr;
        if (busy_ && patience_.passed()) {
            throw Error(sqlstate::io_error, concat(settings_.host, ':', settings_.port, " took nothing for ",
                                                   settings_.timeout / 1ms, " ms"));
        }
    }

    // False once the peer has closed.
    bool discard_answers() {
        std::array<char, 16384> room;  // NOLINT(cppcoreguidelines-pro-type-member-init)
        return connection_->read(room).has_value();
    }

    void write() {
        if (frames_.empty()) {
            for (Ledger::Item* item = ledger().next(); item != nullptr && frames_.size() < write_size;
                 item = ledger().next()) {
                add_frame(*item);
            }
        }
        if (!frames_.empty()) {
            const size_t size = connection_->write(frames_.view(frames_written_));
            written_ += size;
            frames_written_ += size;
        }
        if (frames_written_ == frames_.size()) {
            frames_.clear();
            frames_written_ = 0;
        }
    }

    void add_frame(Ledger::Item& item) {
        const std::string_view value = item.value();
        if (value.size() > INT32_MAX) {
            ledger().refuse(item,
                            concat("message of ", value.size(), " bytes is over the limit of ", INT32_MAX));
            return;
        }
        for (int shift = 24; shift >= 0; shift -= 8) {
            frames_.append(static_cast<char>(value.size() >> shift));
        }
        frames_.append(value);
        Ledger::mark_sent(item);
        sent_.push_back({&item, written_ + frames_.size()});
    }

    void settle() {
        const uint64_t acknowledged = written_ - connection_->unacknowledged();
        if (std::exchange(acknowledged_, acknowledged) != acknowledged) {
            patience_ = Countdown(settings_.timeout);
        }
        for (; !sent_.empty() && sent_.front().end <= acknowledged; sent_.pop_front()) {
            Ledger::deliver(*sent_.front().item);
        }
    }

    Settings settings_;
    std::optional<TcpConnection> connection_;
    Buffer frames_;
    size_t frames_written_ = 0;
    uint64_t written_ = 0;
    uint64_t acknowledged_ = 0;
    std::deque<Sent> sent_;
    bool busy_ = false;
    Countdown patience_;
};

std::string probe(const Options& options, const Host& /*host*/, Duration timeout) {
    const Settings settings = read_settings(options);
    const Countdown deadline(timeout);
    TcpConnection connection(settings.host, settings.port);
    while (!connection.connected()) {
        if (deadline.passed()) {
            throw Error(sqlstate::io_error,
                        concat("could not connect to ", connection.peer(), ": timed out"));
        }
        wait_for(std::array{connection.socket(false)}, deadline.left());
    }
    return concat("connected to ", connection.peer());
}

}  // namespace

extern const SinkType ism_sink = {
    .name = "ism",
    .carrier = {.xml_only = true},
    .check_sink = [](const Options& options, const Host&) { read_settings(options); },
    .set_up = [](const Spec& spec) -> std::optional<ResolvedTarget> {
        require_xml(spec);
        return std::nullopt;
    },
    .open_network = [](const Spec& spec) -> std::unique_ptr<NetworkSink> {
        return std::make_unique<IsmSink>(read_settings(spec.sink_options));
    },
    .probe = probe,
};

}  // namespace mdm::sink
