#include "sink/net/system.h"

#include <poll.h>
#include <system_error>

#include "core/error.h"
#include "core/text.h"

namespace mdm::sink {

void wait_for(std::span<const Socket> sockets, Duration timeout) {
    std::vector<pollfd> polled;
    for (const Socket& socket : sockets) {
        const auto events = static_cast<short>((socket.read ? POLLIN : 0) | (socket.write ? POLLOUT : 0));
        polled.push_back({socket.fd, events, 0});
    }
    ::poll(polled.data(), polled.size(), Countdown(timeout).milliseconds_left());
}

void throw_system_error(std::string_view action, int number) {
    throw Error(sqlstate::io_error, concat(action, ": ", std::generic_category().message(number)));
}

}  // namespace mdm::sink
