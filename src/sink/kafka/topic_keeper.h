// Makes the topics that a publisher asks for, and watches whether those that hold documents will keep them.
//
// Requests are answered on the client's own queue. A thread that waited for one would keep the client, and
// its connections, alive after the producer had given it up.
#pragma once

#include <map>

#include "sink/kafka/client.h"
#include "sink/kafka/publishing.h"

namespace mdm::sink::kafka {

class TopicKeeper {
  public:
    TopicKeeper(std::optional<NewTopic> new_topic, const Spec& spec);

    // A new client has not been asked anything.
    void start_over();
    // False while the topic is being made. A refusal may only mean that it is there and that we may not make
    // topics, so the message goes all the same, and why_missing() has the reason should it fail.
    bool is_ready(const Client& client, const std::string& target);
    std::string why_missing(const std::string& target) const;

    // Asks about the documents' topics if that is due.
    void watch(const Client& client);
    // The broker may have just made the topic for a message.
    void look_again();
    std::optional<Duration> next_look() const;
    // Takes the answer to any request of ours, and ignores other events.
    void take(rd_kafka_event_t* event);

  private:
    void take_creation(rd_kafka_event_t* event);
    void take_configs(rd_kafka_event_t* event);

    std::optional<NewTopic> new_topic_;
    // By target: empty until the broker has answered, and then its error, if any.
    std::map<std::string, std::optional<std::string>> creations_;
    std::vector<std::string> state_targets_;
    std::function<void(const std::vector<std::string>&)> note_expiring_;
    bool looking_ = false;
    Duration interval_{};
    Countdown next_look_;
};

}  // namespace mdm::sink::kafka
