// A schema registry with Confluent's API. Its requests block, and are for background threads and probes.
#pragma once

#include <variant>

#include "sink/http/authorization.h"
#include "sink/http/fetch.h"
#include "sink/net/options.h"

namespace mdm::sink::kafka {

class Registry {
  public:
    struct Question {
        std::string subject;
        std::string schema;
        bool of_keys = false;  // in a subject that is one topic's alone
        auto operator<=>(const Question&) const = default;
    };
    struct Id {
        int32_t number = 0;
        bool changes_keys = false;  // it was just registered, after another schema of the topic's keys
    };
    // The registry works, and has no id for the schema until someone acts.
    struct Refusal {
        std::string reason;  // with the next step
    };
    using Answer = std::variant<Id, Refusal>;

    // Empty where the options name none. Reads no file.
    static std::optional<Registry> from(const Options& options, const Host& host);
    void read_secrets(const Host& host) {
        authorization_.read_secrets(host);
        authorization_.require_bearer_token();
    }

    // These throw where the registry fails, or will not let us in.
    Answer id_of(const Question& question, bool may_register) const;
    std::optional<std::string> schema_of(int32_t id) const;
    std::string probe(Duration timeout) const;

  private:
    explicit Registry(http::Authorization authorization) : authorization_(std::move(authorization)) {}
    http::Reply ask(const std::string& path, std::optional<std::string> body, Duration timeout) const;
    int32_t id_in(const http::Reply& reply) const;
    std::string reason_in(const http::Reply& reply) const;
    [[noreturn]] void fail(const http::Reply& reply) const;
    std::string title() const { return "the schema registry at " + url_.peer(); }

    Url url_;
    std::string ca_path_;
    http::Authorization authorization_;
};

}  // namespace mdm::sink::kafka
