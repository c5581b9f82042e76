#include "sink/http/poster.h"

#include "core/digest.h"
#include "core/error.h"
#include "core/text.h"

namespace mdm::sink::http {
namespace {

using namespace std::chrono_literals;
using Item = Ledger::Item;

constexpr Duration slow_answer = 5s;

bool is_denial(long status) {
    return status == 401 || status == 403;
}

bool is_redirect(long status) {
    return status / 100 == 3;
}

// These are about the account, the proxy, the connection or the moment, and would meet any other message too.
bool spares_the_message(long status) {
    constexpr std::array statuses{401, 402, 403, 405, 407, 408, 421, 423, 425, 426, 429};
    return std::ranges::count(statuses, status) > 0;
}

std::string describe(const Endpoint& endpoint, const Answer& answer, std::string_view reason) {
    if (!answer.failure.empty()) {
        return concat("request to ", endpoint.peer(), " failed: ", endpoint.excerpt(answer.failure));
    }
    const std::string start = concat(endpoint.peer(), " answered HTTP ", answer.status);
    if (is_denial(answer.status)) {
        return start + ": it does not accept the sink's credentials";
    }
    if (is_redirect(answer.status)) {
        return start + ": redirects are not followed, so the sink needs the final URL";
    }
    const std::string words = endpoint.excerpt(reason);
    return words.empty() ? start : concat(start, ": ", words);
}

void add_message_headers(const Item& item, Headers& headers) {
    if (item.message().key) {
        headers.push_back("mdm-key: " + header_value(item.text(*item.message().key)));
    }
    for (const Header& header : item.headers()) {
        // CloudEvents attributes come encoded already.
        headers.push_back(
            concat(header.name, ": ",
                   header_value(item.text(header.value), header.name.starts_with("ce-") ? "" : "%")));
    }
}

std::string json_array(const std::vector<Item*>& batch) {
    size_t size = 1;
    for (const Item* item : batch) {
        size += item->value().size() + 1;
    }
    std::string body;
    body.reserve(size);
    for (const Item* item : batch) {
        body.append(1, body.empty() ? '[' : ',').append(item->value());
    }
    body.push_back(']');
    return body;
}

// The same for the same messages.
std::string batch_id(const std::vector<Item*>& batch) {
    std::string ids;
    for (const Item* item : batch) {
        ids.append(item->text(item->message().id)).push_back('\n');
    }
    return "batch_" + to_hex({sha256(ids).data(), 16});
}

}  // namespace

Judgement judge_status(const Answer& answer) {
    const long status = answer.status;
    if (status / 100 == 2) {
        return {};
    }
    const bool our_fault = status / 100 == 4 && !spares_the_message(status);
    return {our_fault ? Verdict::never : Verdict::retry, answer.body};
}

Poster::Poster(Endpoint endpoint, Dialect dialect, const Host& host)
    : endpoint_(std::move(endpoint)), dialect_(std::move(dialect)) {
    endpoint_.read_secrets(host);
    if (!endpoint_.has_header("Content-Type")) {
        dialect_.headers.push_back("Content-Type: " + dialect_.content_type);
    }
}

void Poster::advance() {
    for (const Answer& answer : transport_->poll()) {
        settle(answer);
    }
    while (in_flight_.size() < endpoint_.connections()) {
        Batch batch = next_batch();
        if (batch.empty()) {
            break;
        }
        post(std::move(batch));
    }
}

Poster::Batch Poster::next_batch() {
    Batch batch;
    size_t size = 1;
    while (Item* item = ledger().next()) {
        size += item->value().size() + 1;
        const bool fits = batch.empty() || (batch.size() < largest_batch_ && size <= dialect_.batch_bytes &&
                                            &item->parcel() == &batch.front()->parcel() &&
                                            item->message().target == batch.front()->message().target);
        if (!fits || (!in_flight_.empty() && busy_keys_.has(*item))) {
            break;
        }
        Ledger::mark_sent(*item);
        batch.push_back(item);
    }
    return batch;
}

void Poster::post(Batch batch) {
    const Item& first = *batch.front();
    Headers headers = dialect_.headers;
    headers.push_back("mdm-target: " + header_value(first.target()));
    std::string body;
    if (dialect_.batch_bytes > 0) {
        body = json_array(batch);
        endpoint_.sign(batch_id(batch), body, headers);
    } else {
        body = dialect_.body(first.value());
        add_message_headers(first, headers);
        endpoint_.sign(first.text(first.message().id), body, headers);
    }
    if (endpoint_.connections() > 1) {
        std::ranges::for_each(batch, [this](const Item* item) { busy_keys_.add(*item); });
    }
    in_flight_[transport_->start(endpoint_, headers, std::move(body), endpoint_.timeout())] =
        std::move(batch);
    slow_ = Countdown(slow_answer);
}

void Poster::settle(const Answer& answer) {
    const Batch batch = std::move(in_flight_.extract(answer.request).mapped());
    if (endpoint_.connections() > 1) {
        std::ranges::for_each(batch, [this](const Item* item) { busy_keys_.remove(*item); });
    }
    const Judgement judgement =
        answer.failure.empty() ? dialect_.judge(answer) : Judgement{Verdict::retry, {}};
    if (judgement.verdict == Verdict::delivered) {
        std::ranges::for_each(batch, [](Item* item) { Ledger::deliver(*item); });
        largest_batch_ = std::max(largest_batch_, batch.size() * 2);
    } else if (judgement.verdict == Verdict::retry) {
        ledger().fail(describe(endpoint_, answer, judgement.reason), answer.retry_after);
    } else if (batch.size() == 1) {
        ledger().refuse(*batch.front(), describe(endpoint_, answer, judgement.reason));
    } else {
        std::ranges::for_each(batch, [this](Item* item) { ledger().send_again(*item); });
        largest_batch_ = batch.size() / 2;
    }
}

std::optional<Duration> Poster::waits(std::vector<Socket>& sockets) {
    if (ledger().failure()) {
        return std::nullopt;
    }
    const std::optional<Duration> wait = transport_->waits(sockets);
    return in_flight_.empty() || slow_.passed() ? wait : std::min(wait.value_or(slow_answer), slow_.left());
}

std::string Poster::trouble() const {
    return !in_flight_.empty() && slow_.passed() ? concat("waiting for ", endpoint_.peer(), " to answer")
                                                 : "";
}

std::string probe(Endpoint endpoint, const Host& host, Duration timeout) {
    endpoint.read_secrets(host);
    const std::shared_ptr<Transport> transport = destroyed_in_background(std::make_unique<Transport>());
    transport->start(endpoint, {}, std::nullopt, timeout);
    std::vector<Answer> answers;
    while ((answers = transport->poll()).empty()) {
        std::vector<Socket> sockets;
        const Duration wait = transport->waits(sockets).value_or(timeout);
        wait_for(sockets, wait);
    }
    const Answer& answer = answers.front();
    if (!answer.failure.empty() || is_denial(answer.status) || is_redirect(answer.status)) {
        throw Error(sqlstate::io_error, describe(endpoint, answer, {}),
                    is_denial(answer.status)
                        ? R"(Check "token_file", or "username" and "password_file".)"
                        : R"(Check "url", and for a private authority's certificate, "ca_file".)");
    }
    return concat(endpoint.peer(), " answered a HEAD request with HTTP ", answer.status);
}

}  // namespace mdm::sink::http
