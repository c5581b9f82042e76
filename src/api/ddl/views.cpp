// A published view has changed, or a view or a function under it has.
//
// Unlike other DDL, this is a change to the configuration, since it can bring in new tables. So it takes the
// configuration lock, and is checked as create_publisher is.
#include "api/access.h"
#include "api/ddl/notes.h"
#include "api/ddl/shared_rows.h"
#include "api/ddl/table_facts.h"
#include "api/reconfiguration.h"
#include "api/view_tables.h"
#include "catalog/load.h"
#include "catalog/started.h"

namespace mdm::api {
namespace {

using Objects = std::vector<int64_t>;

// The views that are made of these objects, at any depth. A view is made of its rule.
pg::Result views_made_of(const Objects& views, const Objects& rules, const Objects& functions,
                         const Objects& types) {
    return pg::query(R"(
        WITH RECURSIVE changed(class, id) AS (
            SELECT 'pg_class'::regclass::oid, unnest($1)::oid
            UNION SELECT 'pg_rewrite'::regclass, unnest($2)::oid
            UNION SELECT 'pg_proc'::regclass, unnest($3)::oid
            UNION SELECT 'pg_type'::regclass, unnest($4)::oid
            UNION
            SELECT above.* FROM changed, LATERAL (
                SELECT classid, objid FROM pg_depend
                WHERE (refclassid, refobjid) = (class, id)
                  AND classid IN ('pg_rewrite'::regclass, 'pg_proc'::regclass, 'pg_operator'::regclass,
                                  'pg_type'::regclass)
                UNION ALL
                SELECT 'pg_class'::regclass, ev_class FROM pg_rewrite
                WHERE class = 'pg_rewrite'::regclass AND oid = id AND ev_type = '1') above)
        SELECT id FROM changed WHERE class = 'pg_class'::regclass ORDER BY id)",
                     {views, rules, functions, types});
}

// A view can use a type that none of its tables has, as in a cast. Its links stay the same.
void follow_type_in_views(Oid type) {
    for (const pg::ResultRow& view : views_made_of({}, {}, {}, {type}).rows) {
        const int32_t entity_id = entity_id_of(view.oid(0));
        if (entity_id == 0 || !catalog::any_handler_started()) {
            continue;
        }
        const catalog::ConfigPtr config = catalog::current_config();
        for (const auto& [id, publisher] : config->publishers) {
            if (publisher.root_id == entity_id) {
                mark_reshaped_at_commit(id, "a type that its view uses was changed");
                pg::report(WARNING,
                           concat("the view of ", titled("publisher", publisher.name),
                                  " uses a type that was changed"),
                           "Publish the present rows with mdm_events.backfill.");
            }
        }
    }
}

}  // namespace

void follow_view_changes(const Ddl& ddl) {
    if (ddl.respelled_type != InvalidOid) {
        follow_type_in_views(ddl.respelled_type);
    }
    if (ddl.changed_views.empty() && ddl.replaced_rules.empty() && ddl.replaced_functions.empty()) {
        return;
    }
    std::set<int32_t> entities;
    for (const pg::ResultRow& view :
         views_made_of(ddl.changed_views, ddl.replaced_rules, ddl.replaced_functions, {}).rows) {
        // A restore replaces views that it first made as stubs, while the configuration may be half loaded.
        if (const int32_t id = entity_id_of(view.oid(0)); id != 0 && catalog::any_handler_started()) {
            entities.insert(id);
            lock_view_ahead(view.oid(0));
        }
    }
    if (entities.empty()) {
        return;
    }
    Reconfiguration change;
    std::erase_if(entities, [&](int32_t id) {
        return std::ranges::none_of(change.before().publishers,
                                    [&](const auto& entry) { return entry.second.root_id == id; });
    });
    for (const int32_t id : entities) {
        follow_view(id);
        change.touch_entity(id);
    }
    change.finish();
    for (const int32_t id : entities) {
        mark_view_reshaped(change.before(), id);
    }
}

}  // namespace mdm::api
