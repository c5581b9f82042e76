#include "sink/http/transport.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace mdm::sink::http {
namespace {

using namespace std::chrono_literals;

constexpr size_t longest_answer = size_t{64} * 1024;
constexpr std::chrono::seconds longest_retry_after = 1h;

void check(CURLMcode code) {
    if (code != CURLM_OK) {
        throw Error(sqlstate::io_error, concat("libcurl failed: ", curl_multi_strerror(code)));
    }
}

size_t on_answer(char* bytes, size_t /*one*/, size_t size, void* answer) noexcept {
    try {
        std::string& body = static_cast<Answer*>(answer)->body;
        body.append(bytes, std::min(size, longest_answer - body.size()));
        return size;
    } catch (const std::bad_alloc&) {
        return 0;
    }
}

}  // namespace

Transport::Transport() {
    initialise_curl();
    multi_.reset(curl_multi_init());
    if (!multi_) {
        throw Error(sqlstate::io_error, "could not initialise libcurl");
    }
    check(curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETFUNCTION, on_socket));
    check(curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETDATA, this));
    // By default the cache shrinks with the number of requests, and would close connections between bursts.
    check(curl_multi_setopt(multi_.get(), CURLMOPT_MAXCONNECTS, 32L));
}

Transport::~Transport() {
    for (const Exchange& exchange : exchanges_) {
        curl_multi_remove_handle(multi_.get(), exchange.handle.get());
    }
}

int Transport::on_socket(CURL* /*handle*/, curl_socket_t fd, int what, void* transport,
                         void* /*unused*/) noexcept {
    std::map<int, Socket>& sockets = static_cast<Transport*>(transport)->sockets_;
    try {
        if ((what & CURL_POLL_INOUT) == 0) {
            sockets.erase(fd);
        } else {
            sockets[fd] = {fd, (what & CURL_POLL_IN) != 0, (what & CURL_POLL_OUT) != 0};
        }
        return 0;
    } catch (const std::bad_alloc&) {
        return -1;
    }
}

uint64_t Transport::start(const Endpoint& endpoint, const Headers& headers, std::optional<std::string> body,
                          Duration timeout) {
    Exchange& exchange = exchanges_.emplace_back();
    exchange.answer.request = ++requests_;
    exchange.body = std::move(body);
    exchange.handle = new_request(endpoint.url().text, endpoint.ca_path(), timeout);
    CURL* handle = exchange.handle.get();
    add_headers(handle, exchange.headers, endpoint.headers());
    add_headers(handle, exchange.headers, headers);
    set_option(handle, CURLOPT_ERRORBUFFER, exchange.error.data());
    set_option(handle, CURLOPT_WRITEFUNCTION, on_answer);
    set_option(handle, CURLOPT_WRITEDATA, &exchange.answer);
    if (exchange.body) {
        set_body(handle, *exchange.body);
    } else {
        set_option(handle, CURLOPT_NOBODY, 1L);
    }
    check(curl_multi_add_handle(multi_.get(), handle));
    return requests_;
}

std::vector<Answer> Transport::poll() {
    std::vector<Answer> answers;
    if (sockets_.empty() && exchanges_.empty()) {
        return answers;
    }
    {
        const SignalsBlocked blocked;  // libcurl starts a thread for each name lookup
        int running = 0;
        for (const auto& [fd, socket] : std::map(sockets_)) {
            check(curl_multi_socket_action(multi_.get(), fd, 0, &running));
        }
        check(curl_multi_socket_action(multi_.get(), CURL_SOCKET_TIMEOUT, 0, &running));
    }
    int left = 0;
    while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &left)) {
        answers.push_back(finish(message->easy_handle, message->data.result));
    }
    return answers;
}

Answer Transport::finish(CURL* handle, CURLcode result) {
    const auto exchange =
        std::ranges::find(exchanges_, handle, [](const Exchange& each) { return each.handle.get(); });
    Answer answer = std::move(exchange->answer);
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &answer.status);
    // A server that turns a request away may close before it has read all of it.
    const bool turned_away = result == CURLE_SEND_ERROR && answer.status >= 400;
    if (result != CURLE_OK && !turned_away) {
        answer.failure = failure_text(result, exchange->error.data());
    }
    curl_off_t seconds = 0;
    curl_easy_getinfo(handle, CURLINFO_RETRY_AFTER, &seconds);
    answer.retry_after = std::clamp(std::chrono::seconds(seconds), 0s, longest_retry_after);
    check(curl_multi_remove_handle(multi_.get(), handle));
    exchanges_.erase(exchange);
    return answer;
}

std::optional<Duration> Transport::waits(std::vector<Socket>& sockets) const {
    for (const auto& [fd, socket] : sockets_) {
        sockets.push_back(socket);
    }
    long milliseconds = -1;
    curl_multi_timeout(multi_.get(), &milliseconds);
    return milliseconds < 0 ? std::nullopt : std::optional<Duration>(milliseconds * 1ms);
}

}  // namespace mdm::sink::http
