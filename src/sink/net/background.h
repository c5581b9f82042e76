// Blocking calls, kept off the worker's thread. The threads here take no signal and never call PostgreSQL.
#pragma once

#include <atomic>
#include <csignal>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "sink/net/system.h"

namespace mdm::sink {

// A pipe through which another thread wakes the worker.
class Bell {
  public:
    Bell();
    void ring() const;
    void clear() const;
    Socket socket() const { return {.fd = reader_.get(), .read = true}; }
    int writer() const { return writer_.get(); }

  private:
    Descriptor reader_;
    Descriptor writer_;
};

// A thread started while this lives inherits a mask that blocks every signal.
class SignalsBlocked {
  public:
    SignalsBlocked();
    SignalsBlocked(const SignalsBlocked&) = delete;
    SignalsBlocked& operator=(const SignalsBlocked&) = delete;
    ~SignalsBlocked();

  private:
    sigset_t before_{};
};

// Runs `work`, which must not throw, and destroys it, on a thread that nothing waits for.
void run_detached(std::function<void()> work);

// Shares an object whose destructor may block: the last reference hands it to a thread of its own.
template <typename Object>
std::shared_ptr<Object> destroyed_in_background(std::unique_ptr<Object> object) {
    return {object.release(), [](Object* last) {
                try {
                    run_detached([last] { delete last; });
                } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
                    // With no thread to be had, a leak is the lesser harm.
                }
            }};
}

// A result that is being worked out on another thread. Destroying it abandons the work, which therefore must
// own all that it uses.
template <typename Result>
class Background {
  public:
    explicit Background(std::function<Result()> work) : state_(std::make_shared<State>()) {
        run_detached([state = state_, work = std::move(work)] {
            try {
                state->result = work();
            } catch (...) {
                state->error = std::current_exception();
            }
            state->done = true;
            state->bell.ring();
        });
    }

    bool done() const { return state_->done; }
    // Once done(). Throws what the work threw.
    Result take() {
        if (!state_->result) {
            std::rethrow_exception(state_->error);
        }
        return std::move(*state_->result);
    }
    Socket socket() const { return state_->bell.socket(); }

  private:
    struct State {
        Bell bell;
        std::optional<Result> result;
        std::exception_ptr error;
        std::atomic<bool> done = false;
    };
    std::shared_ptr<State> state_;
};

}  // namespace mdm::sink
