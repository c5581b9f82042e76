// The soap sink: one envelope per message, in SOAP 1.1 or 1.2.
#include "core/text.h"
#include "sink/http/poster.h"
#include "sink/net/payload_checks.h"

namespace mdm::sink {
namespace {

constexpr std::string_view namespace_1_1 = "http://schemas.xmlsoap.org/soap/envelope/";
constexpr std::string_view namespace_1_2 = "http://www.w3.org/2003/05/soap-envelope";
constexpr std::string_view blanks = " \t\r\n";
constexpr size_t none = std::string_view::npos;

// What follows the first `mark`; nothing if there is none.
std::string_view after(std::string_view text, std::string_view mark) {
    const size_t at = text.find(mark);
    return at == none ? std::string_view() : text.substr(at + mark.size());
}

std::string_view without_blanks(std::string_view text) {
    return text.substr(std::min(text.find_first_not_of(blanks), text.size()));
}

std::string_view local_name(std::string_view name) {
    return name.substr(name.find(':') + 1);
}

// Walks over a document's start tags. It resolves no entity, and needs no more than the start of a document.
class Tags {
  public:
    explicit Tags(std::string_view xml) : rest_(xml) {}

    bool next() {
        while (!(rest_ = after(rest_, "<")).empty()) {
            if (rest_.starts_with("!--")) {
                rest_ = after(rest_, "-->");
            } else if (rest_.starts_with("![CDATA[")) {
                rest_ = after(rest_, "]]>");
            } else if (rest_.substr(0, 1).find_first_of("/?!") == none) {
                return true;
            }
        }
        return false;
    }
    bool find(std::string_view wanted) {
        while (next()) {
            if (name() == wanted) {
                return true;
            }
        }
        return false;
    }

    std::string_view name() const { return local_name(rest_.substr(0, rest_.find_first_of(" \t\r\n/>"))); }
    bool mentions(std::string_view words) const {
        return rest_.substr(0, rest_.find('>')).find(words) != none;
    }
    std::string_view text() const {
        const std::string_view content = without_blanks(after(rest_, ">"));
        if (content.starts_with("<![CDATA[")) {
            const std::string_view data = after(content, "<![CDATA[");
            return data.substr(0, data.find("]]>"));
        }
        return content.substr(0, content.find('<'));
    }

  private:
    std::string_view rest_;
};

std::string envelope(std::string_view xml, std::string_view name_space) {
    xml = without_blanks(xml.starts_with("\xEF\xBB\xBF") ? xml.substr(3) : xml);
    Tags root(xml);
    if (root.next() && root.name() == "Envelope" &&
        (root.mentions(namespace_1_1) || root.mentions(namespace_1_2))) {
        return std::string(xml);
    }
    return concat(R"(<?xml version="1.0" encoding="UTF-8"?><soap:Envelope xmlns:soap=")", name_space,
                  R"("><soap:Body>)", xml.starts_with("<?xml") ? after(xml, "?>") : xml,
                  "</soap:Body></soap:Envelope>");
}

// A fault of the sender that is about who it is, and not about what it sent: the codes of WS-Security, and
// what services write after "Client.".
bool is_about_credentials(std::string_view code) {
    constexpr auto marks = std::to_array<std::string_view>(
        {"authenticat", "authoriz", "authoris", "credential", "accessdenied", "security", "failedcheck",
         "messageexpired", "unsupportedalgorithm"});
    const std::string name = to_lower(local_name(code));
    return std::ranges::any_of(marks, [&](std::string_view mark) { return name.find(mark) != none; });
}

http::Judgement judge(const http::Answer& answer) {
    http::Judgement by_status = http::judge_status(answer);
    // Credentials and rate limits are no fault of the message, whatever the body says.
    const bool status_decides = by_status.verdict == http::Verdict::retry && answer.status < 500;
    Tags fault(answer.body);
    if (status_decides || !fault.find("Body") || !fault.next() || fault.name() != "Fault") {
        return by_status;
    }
    const auto text_of = [&fault](std::string_view in_1_1, std::string_view in_1_2) {
        Tags tags = fault;
        return tags.find(in_1_1) || (tags = fault).find(in_1_2) ? tags.text() : std::string_view();
    };
    const std::string_view code = text_of("faultcode", "Value");
    const std::string_view kind = local_name(code).substr(0, local_name(code).find_first_of(". \t\r\n"));
    bool blames_message = (kind == "Client" || kind == "Sender") && !is_about_credentials(code);
    std::string codes(code);
    for (Tags tags = fault; tags.find("Subcode") && tags.find("Value");) {
        blames_message = blames_message && !is_about_credentials(tags.text());
        codes += concat(", ", tags.text());
    }
    return {blames_message ? http::Verdict::never : http::Verdict::retry,
            concat("SOAP fault ", codes, ": ", text_of("faultstring", "Text"))};
}

struct Settings {
    http::Endpoint endpoint;
    http::Dialect dialect;
};

Settings read_settings(const Options& options, const Host& host) {
    Settings settings{http::Endpoint(options, host), {}};
    const std::string action = options.text("action").value_or("");
    if (http::header_value(action, "\"\\") != action) {
        options.refuse("action", "must be a URI, without quotes", "Percent-encode any other character.");
    }
    const bool is_1_2 = options.keyword("version", {"1.1", "1.2"}) == "1.2";
    options.refuse_unknown();

    http::Dialect& dialect = settings.dialect;
    if (is_1_2) {
        dialect.content_type = concat("application/soap+xml; charset=utf-8",
                                      action.empty() ? "" : concat("; action=\"", action, '"'));
    } else {
        dialect.content_type = "text/xml; charset=utf-8";
        dialect.headers.push_back(concat("SOAPAction: \"", action, '"'));
    }
    dialect.body = [is_1_2](std::string_view xml) {
        return envelope(xml, is_1_2 ? namespace_1_2 : namespace_1_1);
    };
    dialect.judge = judge;
    return settings;
}

}  // namespace

extern const SinkType soap_sink = {
    .name = "soap",
    .carrier = {.xml_only = true},
    .check_sink = [](const Options& options, const Host& host) { read_settings(options, host); },
    .set_up = [](const Spec& spec) -> std::optional<ResolvedTarget> {
        require_xml(spec);
        return std::nullopt;
    },
    .open_network = [](const Spec& spec) -> std::unique_ptr<NetworkSink> {
        Settings settings = read_settings(spec.sink_options, spec.host);
        return std::make_unique<http::Poster>(std::move(settings.endpoint), std::move(settings.dialect),
                                              spec.host);
    },
    .probe =
        [](const Options& options, const Host& host, Duration timeout) {
            return http::probe(read_settings(options, host).endpoint, host, timeout);
        },
};

}  // namespace mdm::sink
