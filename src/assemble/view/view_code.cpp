#include "assemble/view/view_code.h"

#include <array>

#include "assemble/view/hidden_reads.h"
#include "assemble/view/refusal.h"
#include "pg/backend.h"
#include "pg/transaction.h"
#include "pg/user_code.h"

extern "C" {
#include <access/htup_details.h>
#include <catalog/pg_class.h>
#include <catalog/pg_proc.h>
#include <utils/acl.h>
#include <utils/lsyscache.h>
#include <utils/regproc.h>
#include <utils/rls.h>
#include <utils/syscache.h>
}

namespace mdm::assemble::view {

namespace {

Oid owner_in_cache(int cache, AttrNumber owner_column, Oid object) {
    const Oid owner =
        pg::call([&] { return GetSysCacheOid1(cache, owner_column, ObjectIdGetDatum(object)); });
    if (!OidIsValid(owner)) {
        throw Error(sqlstate::not_in_prerequisite_state, "a view was altered just as it was to be read",
                    "Try again. A publisher does that by itself.");
    }
    return owner;
}

Oid owner_of_view(Oid view) {
    return owner_in_cache(RELOID, Anum_pg_class_relowner, view);
}

}  // namespace

bool is_fault_of_a_row(const Error& error) {
    constexpr auto other_faults = std::to_array<std::string_view>(
        {"08", "0A", "25", "3F", "40", "42", "53", "55", "57", "58", "72", "F0", "XX001", "XX002"});
    return std::ranges::none_of(other_faults,
                                [&](std::string_view code) { return error.code().starts_with(code); });
}

ViewCode::ViewCode(const Plan& plan, const catalog::Handler& handler, const catalog::Publisher& publisher,
                   const Options& options)
    : plan_(plan),
      handler_owner_(handler.owner),
      has_masks_(!publisher.masks.empty()),
      timeout_(pg::read_timeout(options)) {
    role();
}

// Owners and policies can change with no change to the configuration, so this is asked for each run.
Oid ViewCode::role() const {
    Oid role = handler_owner_;
    for (const Oid view : plan_.views) {
        if (const Oid owner = owner_of_view(view); owner != role) {
            role = pg::role_to_run(role, owner, "view " + pg::relation_name(view));
        }
    }
    for (const Oid function : plan_.user_functions) {
        if (const Oid owner = owner_in_cache(PROCOID, Anum_pg_proc_proowner, function); owner != role) {
            const std::string name = pg::to_utf8(pg::call([&] { return format_procedure(function); }));
            role = pg::role_to_run(role, owner, "function " + name);
        }
    }
    if (pg::call([&] { return pg_class_aclcheck(plan_.view, role, ACL_SELECT); }) != ACLCHECK_OK) {
        throw Error(sqlstate::insufficient_privilege,
                    concat("role ", in_quotes(pg::role_name(role)), " may not read view ",
                           pg::relation_name(plan_.view)),
                    concat("GRANT SELECT ON ", pg::qualified_name(plan_.view), " TO ",
                           pg::quote_name(pg::role_name(role)), ";"),
                    "A view runs as the least privileged among the owners of the handler, its views and its "
                    "functions.");
    }
    // A policy is a condition, perhaps on other tables or on the clock, that the plan knows nothing of.
    for (const auto& read : plan_.reads) {
        for (const Oid reader : {owner_of_view(read.first), role}) {
            if (pg::call([&] { return check_enable_rls(read.second, reader, true); }) == RLS_ENABLED) {
                refuse_view(
                    plan_.view,
                    concat("row-level security on table ", pg::relation_name(read.second),
                           " applies to role ", in_quotes(pg::role_name(reader))),
                    "Give the view an owner that may read every row, and write the condition into it.",
                    sqlstate::insufficient_privilege);
            }
        }
    }
    return role;
}

void ViewCode::run(const std::function<void()>& body) const {
    const Oid runner = role();
    const std::string schema =
        pg::to_utf8(pg::call([&] { return get_namespace_name(get_rel_namespace(plan_.view)); }));
    const auto as_runner = [&] {
        pg::run_user_code(handler_owner_, runner, schema, [&] {
            HiddenReadGuard guard(plan_);
            run_built_in(body);
            guard.check();
        });
    };
    if (!pg::in_worker()) {
        as_runner();  // a session has its statement_timeout
        return;
    }
    pg::run_within(timeout_, as_runner, [&] {
        return TimedOut(
            sqlstate::data_exception,
            concat("view ", pg::relation_name(plan_.view), " took longer than the publisher's timeout"),
            "See mdm_events.diagnose() for missing indexes, or raise the option \"timeout\".");
    });
}

void ViewCode::run_built_in(const std::function<void()>& body) const {
    const pg::LocalSettings settings;
    // Each batch is planned anew, so compiling it or starting workers for it would seldom pay.
    settings.set("jit", "off");
    settings.set("max_parallel_workers_per_gather", "0");
    try {
        body();
    } catch (const Error& error) {
        if (!is_fault_of_a_row(error) || error.code() == sqlstate::program_limit_exceeded) {
            throw;
        }
        const std::string failure = concat("view ", pg::relation_name(plan_.view), " failed");
        if (has_masks_) {
            throw Error(
                sqlstate::data_exception, concat(failure, " with SQLSTATE ", error.code()),
                "The message is left out because it could quote a masked value. Query the view to see it.");
        }
        throw Error(sqlstate::data_exception, concat(failure, ": ", error.message()), error.hint(),
                    error.detail());
    }
}

}  // namespace mdm::assemble::view
