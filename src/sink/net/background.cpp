#include "sink/net/background.h"

#include <fcntl.h>

#include <array>
#include <thread>

namespace mdm::sink {

Bell::Bell() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC) != 0) {
        throw_system_error("could not create a pipe");
    }
    reader_ = Descriptor(ends[0]);
    writer_ = Descriptor(ends[1]);
}

void Bell::ring() const {
    // It fails only when the pipe is full, and so is ringing already.
    [[maybe_unused]] const ssize_t written = ::write(writer_.get(), "!", 1);
}

void Bell::clear() const {
    std::array<char, 64> rings{};
    while (::read(reader_.get(), rings.data(), rings.size()) == static_cast<ssize_t>(rings.size())) {
    }
}

SignalsBlocked::SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
}

SignalsBlocked::~SignalsBlocked() {
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

void run_detached(std::function<void()> work) {
    const SignalsBlocked blocked;
    std::thread(std::move(work)).detach();
}

}  // namespace mdm::sink
