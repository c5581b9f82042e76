// How every HTTP request is set up in libcurl: no proxy, no redirects, and certificates verified.
#pragma once

#include <curl/curl.h>

#include "core/error.h"
#include "core/owned.h"
#include "core/text.h"
#include "sink/http/fetch.h"

namespace mdm::sink::http {

using EasyHandle = Owned<CURL, curl_easy_cleanup>;
using HeaderList = Owned<curl_slist, curl_slist_free_all>;

// Comes before any handle is made. Any thread may call it, any number of times.
void initialise_curl();

template <typename Value>
void set_option(CURL* handle, CURLoption option, Value value) {
    if (const CURLcode code = curl_easy_setopt(handle, option, value); code != CURLE_OK) {
        throw Error(sqlstate::io_error, concat("libcurl refused an option: ", curl_easy_strerror(code)));
    }
}

// An empty `ca_path` trusts the system's authorities.
EasyHandle new_request(const std::string& url, const std::string& ca_path, Duration timeout);
// libcurl copies neither the list nor the body, so both must outlive the request.
void add_headers(CURL* handle, HeaderList& list, const Headers& headers);
void set_body(CURL* handle, const std::string& body);

// Why a request failed, from libcurl's result and its error buffer. It leaves out timings, which would make
// each repeat of an error look new, and be logged again.
std::string failure_text(CURLcode result, std::string_view error_buffer);

}  // namespace mdm::sink::http
