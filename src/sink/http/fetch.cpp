#include "sink/http/fetch.h"

#include <array>

#include "sink/http/curl_setup.h"

namespace mdm::sink::http {
namespace {

constexpr size_t longest_reply = size_t{1} << 20;

struct Download {
    std::string body;
    bool too_long = false;
};

// Taking less than it is given ends the request.
size_t on_download(char* bytes, size_t /*one*/, size_t size, void* target) noexcept {
    Download& download = *static_cast<Download*>(target);
    if (size > longest_reply - download.body.size()) {
        download.too_long = true;
        return 0;
    }
    try {
        download.body.append(bytes, size);
        return size;
    } catch (const std::bad_alloc&) {
        return 0;
    }
}

}  // namespace

Reply fetch(const Request& request, std::string_view what) {
    HeaderList headers;
    Download download;
    std::array<char, CURL_ERROR_SIZE> error{};
    const EasyHandle handle = new_request(request.url, request.ca_path, request.timeout);
    add_headers(handle.get(), headers, request.headers);
    set_option(handle.get(), CURLOPT_ERRORBUFFER, error.data());
    set_option(handle.get(), CURLOPT_WRITEFUNCTION, on_download);
    set_option(handle.get(), CURLOPT_WRITEDATA, &download);
    if (request.body) {
        set_body(handle.get(), *request.body);
    }

    const CURLcode result = curl_easy_perform(handle.get());
    if (download.too_long) {
        throw Error(sqlstate::io_error, concat(what, " sent a reply of over 1 MB"));
    }
    if (result == CURLE_OPERATION_TIMEDOUT) {
        throw Error(sqlstate::io_error, concat(what, " did not answer within ",
                                               request.timeout / std::chrono::milliseconds(1), " ms"));
    }
    if (result != CURLE_OK) {
        throw Error(sqlstate::io_error,
                    concat(what, " did not answer: ", failure_text(result, error.data())));
    }
    Reply reply{.body = std::move(download.body)};
    curl_easy_getinfo(handle.get(), CURLINFO_RESPONSE_CODE, &reply.status);
    return reply;
}

}  // namespace mdm::sink::http
