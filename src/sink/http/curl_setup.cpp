#include "sink/http/curl_setup.h"

#include <algorithm>

#include "sink/net/peer_text.h"

namespace mdm::sink::http {

void initialise_curl() {
    static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (initialised != CURLE_OK) {
        throw Error(sqlstate::io_error, "could not initialise libcurl");
    }
}

// libcurl follows no redirect and verifies certificates unless it is told otherwise.
EasyHandle new_request(const std::string& url, const std::string& ca_path, Duration timeout) {
    initialise_curl();
    EasyHandle request(curl_easy_init());
    if (!request) {
        throw std::bad_alloc();
    }
    CURL* handle = request.get();
    set_option(handle, CURLOPT_URL, url.c_str());
#if LIBCURL_VERSION_NUM >= 0x075500
    set_option(handle, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    set_option(handle, CURLOPT_PROTOCOLS, long{CURLPROTO_HTTP | CURLPROTO_HTTPS});
#endif
    set_option(handle, CURLOPT_PROXY, "");  // and none from the environment
    set_option(handle, CURLOPT_NOSIGNAL, 1L);
    set_option(handle, CURLOPT_TCP_KEEPALIVE, 1L);
    set_option(handle, CURLOPT_TIMEOUT_MS, std::max<long>(1, timeout / std::chrono::milliseconds(1)));
    set_option(handle, CURLOPT_SSLVERSION, long{CURL_SSLVERSION_TLSv1_2});
    set_option(handle, CURLOPT_USERAGENT, "mdm_events/" MDM_VERSION);
    if (!ca_path.empty()) {
        set_option(handle, CURLOPT_CAINFO, ca_path.c_str());
        set_option(handle, CURLOPT_CAPATH, nullptr);
    }
    return request;
}

void add_headers(CURL* handle, HeaderList& list, const Headers& headers) {
    if (!list) {
        list.reset(curl_slist_append(nullptr, "Expect:"));  // saves a round trip on large bodies
    }
    const auto append = [&](const std::string& header) {
        return curl_slist_append(list.get(), header.c_str()) != nullptr;
    };
    if (!list || !std::ranges::all_of(headers, append)) {
        throw std::bad_alloc();
    }
    set_option(handle, CURLOPT_HTTPHEADER, list.get());
}

void set_body(CURL* handle, const std::string& body) {
    set_option(handle, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
    set_option(handle, CURLOPT_POSTFIELDS, body.data());
}

std::string failure_text(CURLcode result, std::string_view error_buffer) {
    const bool has_timings = result == CURLE_OPERATION_TIMEDOUT || result == CURLE_COULDNT_CONNECT;
    return printable(has_timings || error_buffer.empty() ? curl_easy_strerror(result) : error_buffer);
}

}  // namespace mdm::sink::http
