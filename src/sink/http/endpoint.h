// Where an http or soap sink sends, and the headers that say who is sending.
#pragma once

#include "sink/http/authorization.h"
#include "sink/http/fetch.h"
#include "sink/net/options.h"

namespace mdm::sink::http {

class Endpoint {
  public:
    // Reads the options that both sinks take, and no file.
    Endpoint(const Options& options, const Host& host);
    void read_secrets(const Host& host);

    const Url& url() const { return url_; }
    std::string peer() const { return url_.peer(); }
    const std::string& ca_path() const { return ca_path_; }
    Duration timeout() const { return timeout_; }
    size_t connections() const { return connections_; }

    const Headers& headers() const { return headers_; }
    bool has_header(std::string_view name) const;
    // Adds the headers of the Standard Webhooks convention.
    void sign(std::string_view id, std::string_view body, Headers& headers) const;
    std::string excerpt(std::string_view answer) const { return authorization_.excerpt(answer); }

  private:
    void read_headers(const Options& options);

    Url url_;
    Duration timeout_;
    size_t connections_;
    Authorization authorization_;
    std::string signing_key_file_;
    std::string ca_path_;
    Headers headers_;
    std::vector<std::string> signing_keys_;
};

// Percent-encodes what a header cannot hold, and the characters in `also`.
std::string header_value(std::string_view text, std::string_view also = "%");

}  // namespace mdm::sink::http
