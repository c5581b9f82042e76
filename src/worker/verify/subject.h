// The publisher that is being verified, and the short transactions in which that is done.
#pragma once

#include "sink/readback.h"
#include "worker/delivery/renderer.h"

namespace mdm::worker::verify {

// Takes what the worker is doing, in words that complete "verify is ...".
using Progress = std::function<void(const std::string&)>;

class Subject {
  public:
    Subject(int32_t publisher_id, Progress progress);

    // Runs `body` with a new snapshot, once the owner's rights are checked and the tables are locked. It
    // gives way to whoever holds a lock, and then runs `body` again, so that must bear being repeated. Throws
    // if the publisher has been given another target, format or options.
    void transact(const std::function<void(Renderer&)>& body);
    // Until the publisher has delivered all that has committed.
    void flush();
    uint64_t reserve_versions(size_t count);
    void show(const std::string& doing) const { progress_(doing); }

    uint64_t stream_id() const { return stream_id_; }
    const std::string& title() const { return title_; }

  private:
    bool renew_renderer(const catalog::ConfigPtr& config);

    int32_t publisher_id_;
    Progress progress_;
    uint64_t stream_id_ = 0;
    std::string identity_;
    std::string title_;
    std::optional<Renderer> renderer_;
};

// A sink::Wait.
void wait_or_stop(std::span<const sink::Socket> sockets, Duration longest);

}  // namespace mdm::worker::verify
