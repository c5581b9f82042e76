// Findings about a publisher: its state and its sink.
#include "api/access.h"
#include "api/diagnose/findings.h"
#include "api/operate/heavy_changes.h"
#include "api/operate/verify.h"
#include "catalog/load.h"
#include "store/repairs.h"
#include "worker/runtime/expiring_topics.h"

namespace mdm::api {

using catalog::Config;
using catalog::Publisher;

namespace {

std::string way_to_repair(const Config& config, const Publisher& publisher) {
    if (refusal_to_verify(config, publisher)) {
        return concat(
            "Its messages cannot be read back. Backfill it, have consumers remove the keys that they do not "
            "get again, "
            "and then run ",
            sql_call("dismiss_repair", publisher.name));
    }
    return sql_call("verify", publisher.name, ", repair => true");
}

}  // namespace

void diagnose_publisher(Findings& findings, const Config& config, const PublisherHealth& health) {
    const Publisher& publisher = *health.publisher;
    const std::string title = titled("publisher", publisher.name);
    if (health.state == State::disabled) {
        return;
    }
    if (publisher.damage != catalog::Damage::none) {
        const bool root = publisher.damage == catalog::Damage::lost_root;
        findings.emplace(Severity::error, catalog::damage_error(publisher).message(),
                         sql_call(root ? "drop_publisher" : "alter_publisher", publisher.name));
    } else if (health.state == State::gap) {
        findings.emplace(Severity::error, concat(title, " has a gap: ", health.gap), health.hint);
    } else if (health.state == State::paused) {
        findings.emplace(Severity::warning, concat(title, " is paused"), health.hint);
    } else if (health.own_fault) {
        findings.emplace(Severity::error, concat(title, " is ", name_of(health.state), ": ", health.error),
                         health.hint);
    }
    if (health.dead_letters > 0) {
        findings.emplace(Severity::warning, concat(title, " has dead letters: ", health.dead_letters),
                         concat("See mdm_events.dead_letters, fix the cause, then run ",
                                sql_call("redrive", publisher.name)));
    }
    if (!health.stale.empty() && health.gap.empty() && !health.backfilling) {
        findings.emplace(Severity::warning, concat(title, " needs a backfill: ", health.stale),
                         sql_call("backfill", publisher.name));
    }
    if (const std::string reason = store::reason_for_repair(publisher.id);
        !reason.empty() && health.gap.empty() && publisher.damage == catalog::Damage::none) {
        findings.emplace(Severity::warning,
                         concat("consumers of ", title, " may still hold rows that are gone: ", reason),
                         way_to_repair(config, publisher));
    }
    const catalog::Sink* sink = config.find_sink(publisher.sink);
    if (sink != nullptr && !catalog::may_use(*sink, health.handler->owner)) {
        findings.emplace(Severity::error, concat(title, " may not use ", titled("sink", sink->name)),
                         "An administrator grants it to the handler's owner with mdm_events.grant_sink.");
    }
    if (const std::string topics = worker::expiring_topics_of(publisher.id); !topics.empty()) {
        findings.emplace(
            Severity::warning,
            concat(title, " sends documents to ", topics, ", where one that does not change will expire"),
            "In Kafka, set cleanup.policy to compact alone. Then run " +
                sql_call("backfill", publisher.name) +
                " if any have expired. This warning goes within five minutes.");
    }
    if (const std::optional<Problem> heavy = heavy_changes(publisher)) {
        findings.emplace(Severity::notice, heavy->problem, heavy->fix);
    }
    diagnose_links(findings, config, publisher);
}

}  // namespace mdm::api
