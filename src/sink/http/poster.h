// Posts a ledger to an endpoint. The http and soap sinks differ only in their Dialect.
#pragma once

#include "sink/http/transport.h"
#include "sink/sink.h"

namespace mdm::sink::http {

enum class Verdict : uint8_t { delivered, retry, never };

struct Judgement {
    Verdict verdict = Verdict::delivered;
    std::string reason;  // the peer's own words
};

// By the status alone.
Judgement judge_status(const Answer& answer);

struct Dialect {
    std::string content_type;
    Headers headers;
    size_t batch_bytes = 0;  // the size of a JSON array of messages; 0 for a request per message
    std::function<std::string(std::string_view value)> body = [](std::string_view value) {
        return std::string(value);
    };
    Judgement (*judge)(const Answer& answer) = judge_status;
};

class Poster final : public NetworkSink {
  public:
    Poster(Endpoint endpoint, Dialect dialect, const Host& host);
    std::optional<Duration> waits(std::vector<Socket>& sockets) override;
    std::string trouble() const override;

  private:
    using Batch = std::vector<Ledger::Item*>;

    void advance() override;
    Batch next_batch();
    void post(Batch batch);
    void settle(const Answer& answer);

    Endpoint endpoint_;
    Dialect dialect_;
    std::shared_ptr<Transport> transport_ = destroyed_in_background(std::make_unique<Transport>());
    std::map<uint64_t, Batch> in_flight_;
    BusyKeys busy_keys_;                 // kept only with several connections
    size_t largest_batch_ = UINT32_MAX;  // halved when a batch is refused, to find the message at fault
    Countdown slow_;
};

// Sends a HEAD request with the endpoint's credentials.
std::string probe(Endpoint endpoint, const Host& host, Duration timeout);

}  // namespace mdm::sink::http
