#include "api/view_tables.h"

#include "api/access.h"
#include "api/capturable.h"
#include "api/entity_rows.h"
#include "api/staleness.h"
#include "api/table_keys.h"
#include "api/table_names.h"
#include "assemble/view/plan.h"
#include "catalog/load.h"
#include "pg/extension.h"
#include "pg/text.h"
#include "pg/transaction.h"
#include "store/repairs.h"

extern "C" {
#include <catalog/pg_class.h>
#include <utils/lsyscache.h>
}

namespace mdm::api {
namespace {

assemble::view::Plan plan_anew(Oid view, const Names& key) {
    const catalog::ConfigPtr config = catalog::current_config();
    const auto key_of = [&](Oid relid) {
        check_capturable(relid);
        const catalog::Entity* entity = config->find_entity(relid);
        const ShapePtr shape =
            catalog::shape_of(entity != nullptr ? *entity : catalog::default_entity(relid));
        std::vector<int16_t> attnums;
        for (const uint16_t index : shape->key) {
            attnums.push_back(shape->columns[index].attnum);
        }
        return attnums;
    };
    return assemble::view::make_plan(view, key_of, key);
}

bool has_root(const assemble::view::Plan& plan, Oid relid) {
    return std::ranges::any_of(
        plan.steps, [&](const assemble::view::Step& step) { return step.parent < 0 && step.relid == relid; });
}

// A backfill finds keys in the root tables, so it could never retract those of one that has left. A table
// that has taken its name is taken to hold the same keys, as in replace_source. Returns whether one has.
bool check_roots_stay(int32_t view_id, const assemble::view::Plan& plan) {
    bool replaced = false;
    const pg::Result roots = pg::query(R"(
        SELECT id, source::oid FROM mdm_events.view_table JOIN mdm_events.entity ON id = entity_id
        WHERE view_id = $1 AND is_root ORDER BY id)",
                                       {view_id});
    for (const pg::ResultRow& root : roots.rows) {
        const auto succeeds = [&](const assemble::view::Step& step) {
            return step.parent < 0 && has_former_name_of(step.relid, static_cast<int32_t>(root.integer(0)));
        };
        if (!has_root(plan, root.oid(1)) && std::ranges::none_of(plan.steps, succeeds)) {
            throw Error(sqlstate::feature_not_supported,
                        concat("view ", pg::relation_name(plan.view), " would lose its root table ",
                               pg::relation_name(root.oid(1))),
                        "Keep the table as a branch of a UNION ALL with WHERE false, so that a backfill "
                        "sends its keys as "
                        "gone. Or make a new view and a new publisher.",
                        "Consumers hold documents under that table's keys.");
        }
        replaced = replaced || !has_root(plan, root.oid(1));
    }
    return replaced;
}

void store_tables(int32_t view_id, const assemble::view::Plan& plan) {
    std::map<Oid, bool> whole_rows;
    for (const assemble::view::Step& step : plan.steps) {
        whole_rows[step.relid] = whole_rows[step.relid] || step.reads_whole_rows;
    }
    const catalog::ConfigPtr config = catalog::current_config();
    pg::query("DELETE FROM mdm_events.view_table WHERE view_id = $1", {view_id});
    for (const auto& [relid, whole] : whole_rows) {
        const bool gives_key =
            std::ranges::all_of(plan.steps, [&, relid = relid](const assemble::view::Step& step) {
                return step.parent >= 0 || (step.relid == relid && step.key == plan.steps.front().key);
            });
        pg::query("INSERT INTO mdm_events.view_table VALUES ($1, $2, $3, $4, $5, $6)",
                  {view_id, ensure_entity(relid), key_columns(*config, relid), whole, gives_key,
                   has_root(plan, relid)});
    }
    for (const std::string& name : plan.computed_whole) {
        pg::report(WARNING, computed_whole_problem(plan.view, name), computed_whole_fix(name));
    }
}

}  // namespace

bool is_view(Oid relid) {
    return pg::call([&] { return get_rel_relkind(relid); }) == RELKIND_VIEW;
}

void lock_view_ahead(Oid relid) {
    // A refusal comes again later, after those that go before it.
    pg::attempt([&] { plan_anew(relid, {}); });
}

int32_t ensure_view_entity(const catalog::Config& config, Oid relid) {
    if (pg::own_relation("view_table") == InvalidOid) {
        throw Error(sqlstate::not_in_prerequisite_state,
                    "this version of the extension cannot publish a view",
                    "Run ALTER EXTENSION mdm_events UPDATE.");
    }
    if (pg::call([&] { return get_rel_persistence(relid); }) == RELPERSISTENCE_TEMP) {
        throw Error(sqlstate::wrong_object_type, concat("view ", pg::relation_name(relid), " is temporary"),
                    "Workers cannot read it. Make an ordinary view, of ordinary tables.");
    }
    if (const catalog::Entity* known = config.find_entity(relid)) {
        if (std::ranges::any_of(config.publishers,
                                [&](const auto& entry) { return entry.second.root_id == known->id; })) {
            return known->id;
        }
        // Nothing has kept it in step since its last publisher went.
        pg::query("DELETE FROM mdm_events.entity WHERE id = $1", {known->id});
    }
    const assemble::view::Plan plan = plan_anew(relid, {});
    const pg::Result made =
        pg::query("INSERT INTO mdm_events.entity (source, name, key) VALUES ($1, $2, $3) RETURNING id",
                  {relid, default_entity_name(relid), plan.key});
    const auto id = static_cast<int32_t>(made.rows.at(0).integer(0));
    inherit_masks(id);
    store_tables(id, plan);
    return id;
}

void follow_view(int32_t entity_id) {
    const catalog::Entity view = catalog::current_config()->entity(entity_id);
    const assemble::view::Plan plan = plan_anew(view.relid, names_of(view.key));
    const bool has_new_root = check_roots_stay(entity_id, plan);
    const catalog::ConfigPtr config = catalog::current_config();
    for (const auto& [id, publisher] : config->publishers) {
        if (has_new_root && publisher.root_id == entity_id) {
            store::ask_for_repair(id, "the root table of its view was replaced");
        }
    }
    store_tables(entity_id, plan);
}

bool repair_view(int32_t entity_id) {
    const catalog::ConfigPtr config = catalog::current_config();
    // Whatever is wrong, following the view anew either mends it or reports it.
    const bool broken =
        pg::attempt([&] { assemble::view::plan_of(*config, config->entity(entity_id)); }).has_value();
    if (broken) {
        follow_view(entity_id);
    }
    return broken;
}

void mark_view_reshaped(const catalog::Config& config, int32_t entity_id) {
    for (const auto& [id, publisher] : config.publishers) {
        if (publisher.root_id == entity_id && mark_reshaped(publisher, "its view changed")) {
            pg::report(NOTICE,
                       concat(titled("publisher", publisher.name), " needs a backfill: its view changed"),
                       "Publish the present rows with mdm_events.backfill.");
        }
    }
}

std::string computed_whole_problem(Oid view, const std::string& with_query) {
    return concat("view ", pg::relation_name(view), " computes WITH query ", in_quotes(with_query),
                  " for all roots in each batch");
}

std::string computed_whole_fix(const std::string& with_query) {
    return concat("Write WITH ", pg::quote_name(with_query), " AS NOT MATERIALIZED (...).");
}

bool view_reads(Oid view, Oid table, const std::optional<std::string>& column) {
    const pg::Result found = pg::query(R"(
        WITH RECURSIVE source(relid, attnum) AS (
            SELECT $1, 0
            UNION
            SELECT refobjid, refobjsubid FROM source JOIN pg_rewrite r ON ev_class = relid AND ev_type = '1'
            JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid AND refclassid = 'pg_class'::regclass)
        SELECT FROM source
        WHERE relid = $2
          AND ($3 IS NULL OR attnum = (SELECT attnum FROM pg_attribute WHERE attrelid = $2 AND attname = $3::name)))",
                                       {view, table, column});
    return !found.rows.empty();
}

}  // namespace mdm::api
