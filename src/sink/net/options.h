// Options that several network sinks share.
#pragma once

#include "core/secret_file.h"
#include "sink/sink.h"

namespace mdm::sink {

// Refuses a secret that is given in the options themselves, pointing to "<key>_file".
void refuse_inline_secret(const Options& options, std::string_view key);
// Whether a fixed header of this name is likely to hold one.
bool names_a_secret(std::string_view header);
// The name in a "_file" option, checked; empty if the option is absent.
std::string secret_name(const Options& options, std::string_view key, const Host& host);
// The file that a required "_file" option names.
SecretFile secret_file(const Options& options, std::string_view key, const Host& host);

struct Login {
    std::string username;  // empty for none
    std::string password_file;
};
// Options "username" and "password_file", each after `prefix`, such as "schema.registry.".
Login read_login(const Options& options, const Host& host, std::string_view prefix = {});

Duration read_timeout(const Options& options);

struct Url {
    std::string text;
    bool tls = false;
    std::string host;
    std::string port;   // empty where it is not given
    bool bare = false;  // has neither a path nor a query

    // For messages: a path or a query can be a secret in itself.
    std::string peer() const { return port.empty() ? host : host + ':' + port; }
};
// Option "url" after `prefix`. Its scheme is `plain_scheme`, or that with an "s" for TLS, without which
// "ca_file" is refused. `login_hint` says where credentials belong, if not in read_login's options.
Url read_url(const Options& options, const std::string& plain_scheme, std::string_view prefix = {},
             std::string login_hint = {});

}  // namespace mdm::sink
