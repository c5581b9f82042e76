#include "sink/http/authorization.h"

#include <algorithm>

#include "core/base64.h"
#include "core/error.h"
#include "core/text.h"
#include "sink/net/peer_text.h"

namespace mdm::sink::http {

bool is_bearer_token(std::string_view text) {
    return !text.empty() && std::ranges::all_of(text, [](char c) {
        return is_alphanumeric(c) || std::string_view("-._~+/=").find(c) != std::string_view::npos;
    });
}

void check_token_file(std::string_view file, std::string_view token) {
    if (!is_bearer_token(token)) {
        throw Error(sqlstate::not_in_prerequisite_state,
                    concat(file, " must hold the token alone, on one line"),
                    R"(Leave out "Bearer", quotes and any JSON around it.)");
    }
}

Authorization::Authorization(const Options& options, const Host& host, std::string_view prefix,
                             std::string token_header)
    : login_(read_login(options, host, prefix)),
      token_file_(secret_name(options, concat(prefix, "token_file"), host)),
      token_header_(std::move(token_header)) {
    refuse_inline_secret(options, concat(prefix, "token"));
    if (token_header_.empty() && !token_file_.empty() && !login_.username.empty()) {
        options.refuse(concat(prefix, "token_file"),
                       concat("and option ", in_quotes(concat(prefix, "username")),
                              " would both set the Authorization header"));
    }
}

void Authorization::read_secrets(const Host& host) {
    headers_.clear();
    secrets_.clear();
    if (!token_file_.empty()) {
        const std::string token = secrets_.emplace_back(trimmed(host.read_secret(token_file_)));
        if (token.empty() || std::ranges::any_of(token, is_control)) {
            throw Error(sqlstate::not_in_prerequisite_state,
                        concat("secret file ", in_quotes(token_file_), " must hold the token, on one line"));
        }
        headers_.push_back(token_header_.empty() ? "Authorization: Bearer " + token
                                                 : concat(token_header_, ": ", token));
    }
    if (!login_.username.empty()) {
        const std::string password = secrets_.emplace_back(host.read_secret(login_.password_file));
        headers_.push_back("Authorization: Basic " +
                           secrets_.emplace_back(to_base64(concat(login_.username, ':', password))));
    }
}

void Authorization::require_bearer_token() const {
    if (!token_file_.empty()) {
        check_token_file(concat("secret file ", in_quotes(token_file_)), secrets_.front());
    }
}

std::string Authorization::excerpt(std::string_view answer) const {
    return sink::excerpt(answer, secrets_);
}

}  // namespace mdm::sink::http
