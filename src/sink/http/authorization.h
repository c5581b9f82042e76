// How a request says who is sending: by a token, or by a user name and a password.
#pragma once

#include "sink/http/fetch.h"
#include "sink/net/options.h"

namespace mdm::sink::http {

// Whether it is in the alphabet of RFC 6750.
bool is_bearer_token(std::string_view text);
// Throws unless what the file holds is such a token. `file` is its name in a message.
void check_token_file(std::string_view file, std::string_view token);

class Authorization {
  public:
    // Reads "token_file", "username" and "password_file", each after `prefix`, and no file. With a
    // `token_header`, the token goes there, and may be given beside a password.
    Authorization(const Options& options, const Host& host, std::string_view prefix = {},
                  std::string token_header = {});
    void read_secrets(const Host& host);

    bool is_given() const { return !token_file_.empty() || !login_.username.empty(); }
    // These need the secrets. Without the first, any line is a token, as some web services want.
    void require_bearer_token() const;
    const Headers& headers() const { return headers_; }
    // Part of an answer, fit for an error: a peer may echo our credentials.
    std::string excerpt(std::string_view answer) const;

  private:
    Login login_;
    std::string token_file_;
    std::string token_header_;
    Headers headers_;
    std::vector<std::string> secrets_;
};

// A header cannot hold these.
inline bool is_control(char c) {
    return static_cast<unsigned char>(c) < 0x20 || c == 0x7F;
}

}  // namespace mdm::sink::http
