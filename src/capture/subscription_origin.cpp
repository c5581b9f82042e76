#include "capture/subscription_origin.h"

#include <charconv>

#include "pg/scan.h"
#include "pg/text.h"

extern "C" {
#include <access/htup_details.h>
#include <catalog/pg_db_role_setting.h>
#include <catalog/pg_inherits.h>
#include <catalog/pg_subscription.h>
#include <catalog/pg_type.h>
#include <replication/origin.h>
#include <utils/array.h>
#include <utils/builtins.h>
#include <utils/syscache.h>
}

namespace mdm::capture {

namespace {

// PostgreSQL names the apply worker's origin pg_<subscription>, and that of a worker which copies a table
// pg_<subscription>_<table>. Users cannot make a name with this prefix.
std::pair<Oid, Oid> subscription_and_table_of(std::string_view origin_name) {
    constexpr std::string_view prefix = "pg_";
    Oid subscription = InvalidOid;
    Oid table = InvalidOid;
    if (origin_name.starts_with(prefix)) {
        const char* end = origin_name.data() + origin_name.size();
        const char* rest = std::from_chars(origin_name.data() + prefix.size(), end, subscription).ptr;
        if (rest != end) {
            std::from_chars(rest + 1, end, table);
        }
    }
    return {subscription, table};
}

void assign_setting(Context& context, std::string_view assignment) {
    const size_t equals = assignment.find('=');
    const std::string name = to_lower(assignment.substr(0, equals));
    // A role's settings are shared by all databases, so they may be in another encoding.
    const auto value = [&] { return pg::to_utf8_lossy(assignment.substr(equals + 1)); };
    if (name == "mdm_events.scope") {
        context.scope = parse_keyword<Scope>(scope_names, value()).value_or(context.scope);
    } else if (name == "mdm_events.linkage") {
        context.linkage = parse_keyword<Linkage>(linkage_names, value()).value_or(context.linkage);
    } else if (name == "mdm_events.correlation_id") {
        context.correlation_id = value();
    } else if (name == "mdm_events.modified_by") {
        context.modified_by = value();
    } else if (name == "mdm_events.source_system") {
        context.source_system = value();
    } else if (name == "mdm_events.origin") {
        context.origin = value();
    }
}

// As at a login, the role's own come before the database's, and those for both before either.
Context settings_of(Oid role) {
    std::array<std::vector<std::string>, 4> by_precedence;
    pg::scan_table(DbRoleSettingRelationId, nullptr, [&](const pg::Tuple& row) {
        const Oid for_role = row.oid("setrole");
        const Oid for_database = row.oid("setdatabase");
        const std::optional<Datum> assignments = row.find("setconfig");
        if (assignments && (for_role == role || for_role == InvalidOid) &&
            (for_database == MyDatabaseId || for_database == InvalidOid)) {
            by_precedence.at((for_role == role ? 2 : 0) + (for_database == MyDatabaseId ? 1 : 0)) =
                pg::raw_texts_of(*assignments);
        }
    });
    Context context;
    for (const std::vector<std::string>& assignments : by_precedence) {
        for (const std::string& assignment : assignments) {
            assign_setting(context, assignment);
        }
    }
    return context;
}

}  // namespace

Context SubscriptionOrigin::under(Context own) const {
    own.scope = own.scope == Context().scope ? context.scope : own.scope;
    own.linkage = own.linkage == Linkage::unset ? context.linkage : own.linkage;
    for (const auto text :
         {&Context::correlation_id, &Context::modified_by, &Context::source_system, &Context::origin}) {
        if ((own.*text).empty()) {
            own.*text = context.*text;
        }
    }
    return own;
}

SubscriptionOrigin subscription_origin(ReplicationOrigin origin) {
    char* origin_name = nullptr;
    if (origin.id == InvalidRepOriginId ||
        !pg::call([&] { return replorigin_by_oid(origin.id, true, &origin_name); })) {
        return {};
    }
    const std::pair<Oid, Oid> named = subscription_and_table_of(origin_name);
    NameData name{};
    const Oid owner = pg::call([&] {
        Oid found = InvalidOid;
        if (HeapTuple tuple = SearchSysCache1(SUBSCRIPTIONOID, ObjectIdGetDatum(named.first))) {
            const auto* row = reinterpret_cast<Form_pg_subscription>(GETSTRUCT(tuple));
            name = row->subname;
            found = row->subowner;
            ReleaseSysCache(tuple);
        }
        return found;
    });
    if (owner == InvalidOid) {
        return {};
    }
    SubscriptionOrigin subscription{settings_of(owner)};
    if (subscription.context.origin.empty()) {
        subscription.context.origin = pg::to_utf8_lossy(NameStr(name));
    }
    // The same worker goes on to apply what has changed during the copy, and those have a position upstream.
    if (named.second != InvalidOid && origin.upstream_lsn == 0) {
        const List* tables = pg::call([&] { return find_all_inheritors(named.second, NoLock, nullptr); });
        for (int i = 0; i < list_length(tables); ++i) {
            subscription.copied_tables.insert(list_nth_oid(tables, i));
        }
    }
    return subscription;
}

}  // namespace mdm::capture
