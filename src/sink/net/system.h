// Descriptors, timeouts and errors of system calls.
#pragma once

#include <unistd.h>
#include <cerrno>
#include <utility>

#include "sink/sink.h"

namespace mdm::sink {

class Descriptor {
  public:
    explicit Descriptor(int fd = -1) : fd_(fd) {}
    Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Descriptor& operator=(Descriptor&& other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Descriptor() {
        if (fd_ >= 0) {
            ::close(fd_);
        }
    }

    int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }

  private:
    int fd_;
};

// Counts down on a clock that is never set.
class Countdown {
  public:
    explicit Countdown(Duration span = {}) : end_(steady_now() + span) {}
    Duration left() const { return std::max(Duration(), end_ - steady_now()); }
    int milliseconds_left() const {
        return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left()).count());
    }
    bool passed() const { return left() == Duration(); }

  private:
    Tick end_;
};

// For probes, which may block: returns when a socket is ready or the time is up.
void wait_for(std::span<const Socket> sockets, Duration timeout);

// Throws "<action>: <the text of errno>".
[[noreturn]] void throw_system_error(std::string_view action, int number = errno);

}  // namespace mdm::sink
