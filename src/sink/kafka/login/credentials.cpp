#include "sink/kafka/login/credentials.h"

#include <sys/socket.h>

#include <array>
#include <condition_variable>
#include <map>
#include <mutex>

#include "core/backoff.h"
#include "core/error.h"
#include "core/text.h"
#include "sink/net/peer_text.h"

namespace mdm::sink::kafka::login {

using namespace std::chrono_literals;

struct Credentials::State {
    enum class Phase : uint8_t { first_attempt, granted, failed };

    State(std::shared_ptr<Method> used, Duration limit)
        : method(std::move(used)), timeout(limit), first_attempt_due(limit) {}

    void renew_until_stopped();
    Duration attempt();
    Duration take_failure(const Error& failure);
    void give_token(rd_kafka_t* handle) const;
    static int on_connect(int socket, const sockaddr* address, int size, const char* broker,
                          void* opaque) noexcept;

    const std::shared_ptr<Method> method;
    const Duration timeout;
    const Countdown first_attempt_due;

    std::mutex mutex;  // guards the rest, and is never held over anything that waits
    std::condition_variable changed;
    Phase phase = Phase::first_attempt;
    bool stopped = false;
    std::string token;
    std::optional<Error> error;  // of the last attempt
    bool error_logged = false;
    int failures = 0;  // in a row
    std::map<rd_kafka_t*, const Bell*> subscribers;
};

void Credentials::State::renew_until_stopped() {
    for (;;) {
        const Duration pause = attempt();
        std::unique_lock lock(mutex);
        changed.notify_all();
        if (phase == Phase::failed || changed.wait_for(lock, pause, [this] { return stopped; })) {
            return;
        }
    }
}

// Returns the time until the next. Renewing at half-life leaves the other half for retries.
Duration Credentials::State::attempt() {
    try {
        Grant grant = method->obtain(timeout);
        const std::lock_guard lock(mutex);
        token = std::move(grant.token);
        for (const auto& [handle, bell] : subscribers) {
            give_token(handle);
        }
        phase = Phase::granted;
        error.reset();
        failures = 0;
        return std::clamp<Duration>(grant.life / 2, 1s, 12h);
    } catch (const Error& failure) {
        return take_failure(failure);
    } catch (const std::exception& failure) {
        return take_failure(Error(sqlstate::internal_error, failure.what()));
    }
}

Duration Credentials::State::take_failure(const Error& failure) {
    const std::lock_guard lock(mutex);
    error_logged = error_logged && error && error->message() == failure.message();
    error = failure;
    if (phase == Phase::first_attempt) {
        phase = Phase::failed;
    }
    for (const auto& [handle, bell] : subscribers) {
        if (bell != nullptr) {
            bell->ring();
        }
    }
    return std::max<Duration>(backoff(++failures, 0), 1s);
}

void Credentials::State::give_token(rd_kafka_t* handle) const {
    if (token.empty()) {
        return;
    }
    const std::vector<std::string> extensions = method->extensions();
    std::vector<const char*> texts(extensions.size());
    std::ranges::transform(extensions, texts.begin(), [](const std::string& each) { return each.c_str(); });
    // librdkafka needs an expiry in the future, and uses it only to time the event that we ignore.
    const int64_t expiry = (now() + 24h).time_since_epoch() / 1ms;
    std::array<char, 256> problem{};
    if (rd_kafka_oauthbearer_set_token(handle, token.c_str(), expiry, "mdm_events", texts.data(),
                                       texts.size(), problem.data(),
                                       problem.size()) != RD_KAFKA_RESP_ERR_NO_ERROR) {
        throw Error(sqlstate::io_error,
                    concat("librdkafka refused the token: ", excerpt(problem.data(), {token})));
    }
}

// Runs on the thread that will log in over this socket. Without a ticket of ours, Kerberos would look for
// the server's own, so the thread waits for the first attempt.
int Credentials::State::on_connect(int socket, const sockaddr* address, int size, const char* /*broker*/,
                                   void* opaque) noexcept {
    State& state = *static_cast<State*>(opaque);
    {
        std::unique_lock lock(state.mutex);
        state.changed.wait_for(lock, state.first_attempt_due.left(),
                               [&] { return state.phase != Phase::first_attempt; });
        if (state.phase != Phase::granted) {
            return EACCES;
        }
    }
    if (!state.method->prepare_thread()) {
        return ENOMEM;
    }
    const bool started =
        ::connect(socket, address, static_cast<socklen_t>(size)) == 0 || errno == EINPROGRESS;
    return started ? 0 : errno;
}

Credentials::Credentials(std::shared_ptr<Method> method, Duration timeout)
    : state_(std::make_shared<State>(std::move(method), timeout)) {
    run_detached([state = state_] {
        try {
            state->renew_until_stopped();
        } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
            // No memory even for an error. The sink fails when its grant is overdue or has expired.
        }
    });
}

Credentials::~Credentials() {
    const std::lock_guard lock(state_->mutex);
    state_->stopped = true;
    state_->changed.notify_all();
}

void Credentials::configure(rd_kafka_conf_t* conf) const {
    rd_kafka_conf_set_opaque(conf, state_.get());
    rd_kafka_conf_set_connect_cb(conf, State::on_connect);
}

Credentials::Subscription::Subscription(const Credentials& credentials, rd_kafka_t* handle, const Bell* bell)
    : state_(*credentials.state_), handle_(handle) {
    const std::lock_guard lock(state_.mutex);
    state_.give_token(handle);
    state_.subscribers[handle] = bell;
    if (state_.error && bell != nullptr) {
        bell->ring();
    }
}

Credentials::Subscription::~Subscription() {
    const std::lock_guard lock(state_.mutex);
    state_.subscribers.erase(handle_);
}

void Credentials::check(const Host& host) const {
    std::unique_lock lock(state_->mutex);
    if (state_->phase == State::Phase::first_attempt && state_->first_attempt_due.passed()) {
        const Source source = state_->method->source();
        throw Error(sqlstate::io_error,
                    concat(source.name, " did not answer within ", state_->timeout / 1ms, " ms"),
                    source.silence_hint);
    }
    if (!state_->error) {
        return;
    }
    if (state_->phase == State::Phase::failed) {
        throw Error(*state_->error);
    }
    if (!std::exchange(state_->error_logged, true)) {
        const std::string line = "could not renew the login to Kafka: " + state_->error->message();
        lock.unlock();
        host.log(line);
    }
}

std::string Credentials::refusal_hint(std::string_view cause) const {
    return state_->method->refusal_hint(cause);
}

}  // namespace mdm::sink::kafka::login
