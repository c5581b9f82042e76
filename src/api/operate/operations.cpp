// The calls that steer delivery: pause, resume, backfill, republish, replay, redrive, discard and resync.
#include "api/access.h"
#include "api/capturable.h"
#include "api/operate/health.h"
#include "api/row_change.h"
#include "api/subscribed_tables.h"
#include "api/table_keys.h"
#include "catalog/load.h"
#include "core/text.h"
#include "pg/extension.h"
#include "pg/text.h"
#include "pg/transaction.h"
#include "store/cursor.h"
#include "worker/control/flush.h"
#include "worker/control/publisher.h"
#include "worker/control/stream.h"
#include "worker/runtime/commit_hook.h"

extern "C" {
#include <tcop/utility.h>
}

namespace mdm::api {
namespace {

using catalog::Config;
using catalog::ConfigPtr;
using catalog::Publisher;

// Under the configuration lock, so that what the call names is not dropped meanwhile.
ConfigPtr locked_config(const char* function) {
    pg::call([&] { PreventCommandIfReadOnly(function); });
    pg::lock_configuration();
    return catalog::current_config();
}

// The publisher that a call acts on.
class Subject {
  public:
    Subject(const Call& call, const char* function)
        : config_(locked_config(function)), publisher_(&publisher_named(*config_, call.text("publisher"))) {}

    const Config& config() const { return *config_; }
    const Publisher& publisher() const { return *publisher_; }
    std::string title() const { return titled("publisher", publisher_->name); }

    // Refuses work that would never be done. A paused or stopped publisher does it after resume.
    void require_stream() const {
        for (const PublisherHealth& health : publisher_health(*config_, capture_health(*config_))) {
            if (health.publisher == publisher_ &&
                (health.state == State::gap || health.state == State::disabled)) {
                throw Error(sqlstate::not_in_prerequisite_state,
                            concat(title(), health.state == State::gap ? " has a gap" : " is disabled"),
                            health.hint);
            }
        }
    }

  private:
    ConfigPtr config_;
    const Publisher* publisher_;
};

void pause(const Call& call) {
    const Subject subject(call, "pause()");
    pg::query("UPDATE mdm_events.publisher SET paused = true WHERE id = $1", {subject.publisher().id});
}

void resume(const Call& call) {
    const Subject subject(call, "resume()");
    const int32_t id = subject.publisher().id;
    if (subject.publisher().paused) {
        pg::query("UPDATE mdm_events.publisher SET paused = false WHERE id = $1", {id});
    }
    store::resume_cursor(id);
    worker::notify_workers_at_commit();
}

void backfill(const Call& call) {
    const Subject subject(call, "backfill()");
    check_range(call, "rows_per_second", 1, INT32_MAX, concat("the backfill of ", subject.title()));
    subject.require_stream();
    check_all_readable(subject.config(), subject.publisher());
    std::optional<std::string> filter = call.optional_text("filter");
    if (filter && trimmed(*filter).empty()) {
        filter.reset();
    }
    worker::start_backfill(
        subject.config(), subject.publisher(), filter,
        call.has("rows_per_second") ? std::optional(call.integer("rows_per_second")) : std::nullopt);
}

void republish(const Call& call) {
    const Subject subject(call, "republish()");
    const Publisher& publisher = subject.publisher();
    if (!publisher.traits().documents) {
        throw Error(sqlstate::wrong_object_type,
                    concat(subject.title(), " has no documents to republish, since its format is ",
                           in_quotes(publisher.format)),
                    "To send some rows again, call mdm_events.backfill with a filter.");
    }
    subject.require_stream();
    check_all_readable(subject.config(), catalog::undamaged(publisher));
    const catalog::Entity& root = subject.config().entity(publisher.root_id);
    const std::string key = packed_key_of(root, call.datum("key"));
    if (!std::ranges::all_of(unpack_values(key), &Value::present)) {
        throw Error(sqlstate::null_value_not_allowed,
                    concat("a key of ", titled("entity", root.name), " cannot hold a null"),
                    "Give a value for each of its columns.");
    }
    worker::republish(publisher, {&key, 1});
}

void replay(const Call& call) {
    const Subject subject(call, "replay()");
    const Instant since = pg::instant_of(DatumGetInt64(call.datum("since")));
    subject.require_stream();
    worker::replay(subject.publisher(), since);
}

// Runs `change` on the dead letters in the argument `ids`, each of which must be the publisher's.
Datum change_dead_letters(const Call& call, const Subject& subject, std::string_view change) {
    const std::vector<pg::Param> params{subject.publisher().id, call.param("ids")};
    const pg::Result unknown = pg::query(
        R"(
        SELECT coalesce(given::text, 'null') FROM unnest($2) given
        WHERE NOT EXISTS (SELECT FROM mdm_events.dead_letter WHERE publisher_id = $1 AND id = given) LIMIT 1)",
        params);
    if (!unknown.rows.empty()) {
        throw Error(sqlstate::undefined_object,
                    concat(subject.title(), " has no dead letter with id ", unknown.rows[0].text(0)),
                    "The view mdm_events.dead_letters lists them.");
    }
    const pg::Result changed =
        pg::query(concat(change, " WHERE publisher_id = $1 AND ($2 IS NULL OR id = ANY ($2))"), params);
    worker::notify_workers_at_commit();
    return Int64GetDatum(static_cast<int64_t>(changed.processed));
}

// A publisher that cannot be backfilled, such as one of a table with no key, must not keep the gap open.
void try_backfill(const Config& config, const Publisher& publisher) {
    const std::optional<Error> error = pg::attempt([&] {
        check_all_readable(config, publisher);
        worker::start_backfill(config, publisher, std::nullopt, std::nullopt);
    });
    if (error) {
        pg::report(WARNING,
                   concat(titled("publisher", publisher.name), " is not backfilled: ", error->message()),
                   error->hint());
    }
}

void resync(const Call& call) {
    call.require({"backfill"});
    const ConfigPtr config = locked_config("resync()");
    const catalog::Handler& handler = handler_named(*config, call.text("handler"));
    const CaptureHealth capture = capture_health(*config);
    std::vector<PublisherHealth> behind = publisher_health(*config, capture);
    std::erase_if(behind,
                  [&](const auto& health) { return health.handler != &handler || health.gap.empty(); });
    if (behind.empty() && handler.started && capture.gap.empty()) {
        pg::report(NOTICE, concat(titled("handler", handler.name), " has no gap, skipping"),
                   "To publish the present rows, call mdm_events.backfill.");
        return;
    }
    worker::resync(*config, handler);
    place_truncate_triggers();  // pg_upgrade keeps subscriptions, and not these
    for (const PublisherHealth& health : behind) {
        if (call.flag("backfill") && health.state != State::disabled) {
            try_backfill(*config, *health.publisher);
        }
    }
}

void flush(const Call& call) {
    call.require({"timeout", "backfills"});
    check_interval(call, "timeout", "0", "10 years", "flush");
    const catalog::ConfigPtr config = catalog::current_config();
    const catalog::Handler* only =
        call.has("handler") ? &handler_named(*config, call.text("handler")) : nullptr;
    std::vector<int32_t> ids;
    for (const auto& [id, publisher] : config->publishers) {
        const catalog::Handler& handler = config->handler_of(publisher);
        if (publisher.enabled && (only != nullptr ? only == &handler : may_manage(handler))) {
            ids.push_back(id);
        }
    }
    if (!config->handlers.empty()) {
        worker::flush(ids, call.duration("timeout"), call.flag("backfills"));
    }
}

}  // namespace

MDM_SQL_COMMAND(flush)
MDM_SQL_COMMAND(pause)
MDM_SQL_COMMAND(resume)
MDM_SQL_COMMAND(backfill)
MDM_SQL_COMMAND(republish)
MDM_SQL_COMMAND(replay)
MDM_SQL_COMMAND(resync)

MDM_SQL_FUNCTION(cancel_backfill) {
    const Subject subject(Call(fcinfo), "cancel_backfill()");
    const pg::Result cancelled =
        pg::query("DELETE FROM mdm_events.backfill_job WHERE publisher_id = $1 AND finished_at IS NULL",
                  {subject.publisher().id});
    worker::notify_workers_at_commit();
    return Int64GetDatum(static_cast<int64_t>(cancelled.processed));
}

MDM_SQL_FUNCTION(redrive) {
    const Call call(fcinfo);
    const Subject subject(call, "redrive()");
    subject.require_stream();
    return change_dead_letters(call, subject,
                               "UPDATE mdm_events.dead_letter SET redrive = true, redriven_at = now()");
}

MDM_SQL_FUNCTION(discard) {
    const Call call(fcinfo);
    return change_dead_letters(call, Subject(call, "discard()"), "DELETE FROM mdm_events.dead_letter");
}

MDM_SQL_FUNCTION(jsonb_or_string) {
    return jsonb_or_string(pg::text_of(PG_GETARG_DATUM(0))).value;
}

}  // namespace mdm::api
