// Names to objects, and the rights on them.
#include "api/access.h"

#include "catalog/load.h"
#include "core/text.h"
#include "pg/extension.h"
#include "pg/rights.h"
#include "pg/text.h"
#include "sink/sink.h"

extern "C" {
#include <catalog/pg_authid.h>
#include <utils/acl.h>
}

namespace mdm::api {
namespace {

Error unknown(std::string_view kind, std::string_view name) {
    return {sqlstate::undefined_object, concat(titled(kind, name), " does not exist"),
            concat("The view mdm_events.", kind, "s lists them. Letter case matters.")};
}

void require_manager(const catalog::Handler& handler, std::string_view what) {
    if (!may_manage(handler)) {
        throw Error(sqlstate::insufficient_privilege, concat("permission denied for ", what),
                    concat("It takes a member of ", titled("role", pg::role_name(handler.owner)),
                           ", or an administrator."));
    }
}

}  // namespace

bool is_administrator() {
    return pg::is_administrator(GetUserId());
}

void require_administrator(std::string_view action) {
    if (!is_administrator()) {
        throw Error(sqlstate::insufficient_privilege, concat("permission denied to ", action),
                    "It takes a superuser, or a member of the role that owns the extension.");
    }
}

bool may_manage(const catalog::Handler& handler) {
    return pg::acts_as(GetUserId(), handler.owner) || is_administrator();
}

bool may_monitor(const catalog::Handler& handler) {
    return may_manage(handler) || pg::acts_as(GetUserId(), ROLE_PG_MONITOR);
}

void require_table_owner(Oid relid) {
    if (!pg::acts_as(GetUserId(), pg::relation_owner(relid)) && !is_administrator()) {
        throw Error(sqlstate::insufficient_privilege,
                    concat("must be owner of table ", pg::relation_name(relid)),
                    "A table's definition applies to every handler, so its owner makes it.");
    }
}

void require_table_reader(Oid relid) {
    if (pg::call([&] { return pg_class_aclcheck(relid, GetUserId(), ACL_SELECT); }) != ACLCHECK_OK &&
        !is_administrator()) {
        throw Error(sqlstate::insufficient_privilege,
                    concat("permission denied for table ", pg::relation_name(relid)),
                    "It takes SELECT on a table to refer to it in a definition.");
    }
}

const catalog::Handler& handler_named(const catalog::Config& config, std::string_view name) {
    const catalog::Handler* handler = config.find_handler(name);
    if (handler == nullptr) {
        throw unknown("handler", name);
    }
    require_manager(*handler, titled("handler", name));
    return *handler;
}

const catalog::Publisher& publisher_named(const catalog::Config& config, std::string_view name) {
    const catalog::Publisher* publisher = config.find_publisher(name);
    if (publisher == nullptr) {
        throw unknown("publisher", name);
    }
    require_manager(config.handler_of(*publisher), titled("publisher", name));
    return *publisher;
}

const catalog::Sink& sink_named(const catalog::Config& config, std::string_view name) {
    const catalog::Sink* sink = config.find_sink(name);
    if (sink == nullptr) {
        throw unknown("sink", name);
    }
    if (!catalog::may_use(*sink, GetUserId())) {
        throw Error(sqlstate::insufficient_privilege, concat("permission denied for ", titled("sink", name)),
                    "An administrator grants it with mdm_events.grant_sink.");
    }
    return *sink;
}

const catalog::Handler* handler_to_change(const Call& call, const catalog::Config& config,
                                          const char* argument) {
    const std::string name = call.text(argument);
    return skip_missing(config.find_handler(name) != nullptr, call.flag("if_exists"), titled("handler", name))
               ? nullptr
               : &handler_named(config, name);
}

const catalog::Publisher* publisher_to_change(const Call& call, const catalog::Config& config,
                                              const char* argument) {
    const std::string name = call.text(argument);
    return skip_missing(config.find_publisher(name) != nullptr, call.flag("if_exists"),
                        titled("publisher", name))
               ? nullptr
               : &publisher_named(config, name);
}

bool is_built_in_sink(std::string_view name) {
    return std::ranges::any_of(sink::all_types(), [&](const sink::SinkType* type) {
        return type->built_in && type->name == to_lower(name);
    });
}

bool skip_missing(bool exists, bool if_exists, std::string_view what) {
    if (exists || !if_exists) {
        return false;
    }
    pg::report(NOTICE, concat(what, " does not exist, skipping"));
    return true;
}

bool skip_existing(bool exists, bool if_not_exists, std::string_view what) {
    if (exists && !if_not_exists) {
        throw Error(sqlstate::duplicate_object, concat(what, " already exists"), "Choose another name.");
    }
    if (exists) {
        pg::report(NOTICE, concat(what, " already exists, skipping"));
    }
    return exists;
}

std::string titled(std::string_view kind, std::string_view name) {
    return concat(kind, " ", in_quotes(name));
}

}  // namespace mdm::api
