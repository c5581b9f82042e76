// Documents are read from the root down, and roots are found from a changed row up. So each link of a tree or
// a view needs an index at both its ends.
#include "api/call.h"
#include "api/diagnose/findings.h"
#include "api/view_tables.h"
#include "assemble/view/computed_link.h"
#include "assemble/view/nodes.h"
#include "pg/inheritance.h"
#include "pg/text.h"
#include "pg/transaction.h"

extern "C" {
#include <catalog/pg_type.h>
#include <utils/lsyscache.h>
}

namespace mdm::api {
namespace {

using assemble::view::LinkEquality;
using assemble::view::LinkValue;

// A column or an expression, as an index would have it.
struct IndexKey {
    std::string sql;
    bool is_column = true;
    bool inverted = false;  // it is an array that is searched for an element
};

// An index helps if it starts with one of the keys. A partitioned table needs one on each partition.
void check_index(Findings& findings, Oid relid, const std::vector<IndexKey>& keys) {
    Names plain;
    Names inverted;
    for (const IndexKey& key : keys) {
        (key.inverted ? inverted : plain).push_back(key.sql);
    }
    const pg::Result unindexed = pg::query(pg::with_tables_below("$1") + R"(
        SELECT $1::regclass::text FROM class_below c
        WHERE relkind = 'r' AND NOT EXISTS (
            SELECT FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_am a ON a.oid = i.relam,
                 unnest(CASE amname WHEN 'gin' THEN $3 ELSE $2 END) wanted
            WHERE indrelid = c.oid AND indisvalid
              AND CASE WHEN indkey[0] = 0 THEN starts_with(pg_get_expr(indexprs, indrelid) || ', ', wanted || ', ')
                       ELSE wanted = (SELECT quote_ident(attname) FROM pg_attribute
                                      WHERE (attrelid, attnum) = (indrelid, indkey[0])) END
              AND (indpred IS NULL OR pg_get_expr(indpred, indrelid) = format('(%s IS NOT NULL)', wanted)))
        LIMIT 1)",
                                           {relid, plain, inverted});
    for (const pg::ResultRow& row : unindexed.rows) {
        Names listed;
        for (const IndexKey& key : keys) {
            if (plain.empty() ? listed.empty() : !key.inverted) {
                listed.push_back(key.is_column ? key.sql : concat('(', key.sql, ')'));
            }
        }
        const std::string columns = concat(" (", join(listed, ", "), ")");
        findings.emplace(
            Severity::warning,
            concat("no index on ", row.text(0), columns, ", so each batch reads the whole table"),
            concat("CREATE INDEX ON ", row.text(0), plain.empty() ? " USING gin" : "", columns, ";"));
    }
}

void check_index(Findings& findings, Oid relid, const catalog::ColumnList& columns) {
    std::vector<IndexKey> keys;
    for (const ColumnRef& column : columns) {
        keys.push_back({pg::quote_name(column.name)});
    }
    check_index(findings, relid, keys);
}

// PostgreSQL leaves out an implicit cast when it prints an expression, and an index needs it.
Node* with_explicit_cast(Node* expression) {
    if (IsA(expression, FuncExpr) && castNode(FuncExpr, expression)->funcformat == COERCE_IMPLICIT_CAST) {
        castNode(FuncExpr, expression)->funcformat = COERCE_EXPLICIT_CAST;
    } else if (IsA(expression, ArrayCoerceExpr)) {
        castNode(ArrayCoerceExpr, expression)->coerceformat = COERCE_EXPLICIT_CAST;
    }
    return expression;
}

// As PostgreSQL prints an index's expression.
IndexKey index_key(const LinkValue& value) {
    Node* expression = assemble::view::without_relabel(value.expression());
    const char* tree = pg::call([&] { return nodeToString(with_explicit_cast(expression)); });
    const pg::Result text = pg::query("SELECT pg_get_expr($1, $2)",
                                      {{PG_NODE_TREEOID, pg::text_datum(pg::to_utf8(tree))}, value.relid});
    return {text.rows.at(0).text(0), IsA(expression, Var), value.elements};
}

void check_link(Findings& findings, const assemble::view::Plan& plan, const assemble::view::Step& step) {
    std::vector<IndexKey> own;
    std::vector<IndexKey> parent;
    for (const LinkEquality& equality : step.on) {
        if (!equality.own.elements || !equality.written_with_any) {
            own.push_back(index_key(equality.own));
        }
        if (!equality.parent.elements || assemble::view::can_search_array(equality)) {
            parent.push_back(index_key(equality.parent));
        }
    }
    const auto no_index_serves = [&](const LinkValue& array, std::string fix) {
        findings.emplace(
            Severity::warning,
            concat("no index can serve the link of view ", pg::relation_name(plan.view), " by ", array.sql(),
                   " of ", pg::relation_name(array.relid), ", so the whole table is read"),
            std::move(fix));
    };
    const LinkEquality& first = step.on.front();
    if (own.empty()) {
        no_index_serves(first.own, concat("Write ", first.own.sql(),
                                          " @> ARRAY[...] in place of = ANY, and give it a GIN index."));
    } else {
        check_index(findings, step.relid, own);
    }
    if (parent.empty()) {
        no_index_serves(first.parent,
                        "Compare its elements with values of their own type, and give it a GIN index.");
    } else {
        check_index(findings, first.parent.relid, parent);
    }
}

void check_view(Findings& findings, const catalog::Config& config, const catalog::Publisher& publisher) {
    const assemble::view::Plan plan = assemble::view::plan_of(config, config.entity(publisher.root_id));
    // It throws for rights and policies, which otherwise show only at the next change.
    const assemble::view::ViewCode code(plan, config.handler_of(publisher), publisher,
                                        Options(publisher.options, publisher.name));
    for (const assemble::view::Step& step : plan.steps) {
        if (step.parent >= 0) {
            check_link(findings, plan, step);
            continue;
        }
        catalog::ColumnList key;
        for (const int16_t attnum : step.key) {
            key.push_back({pg::to_utf8(pg::call([&] { return get_attname(step.relid, attnum, false); }))});
        }
        check_index(findings, step.relid, key);
    }
    for (const std::string& name : plan.computed_whole) {
        findings.emplace(Severity::warning, computed_whole_problem(plan.view, name),
                         computed_whole_fix(name));
    }
}

}  // namespace

void diagnose_links(Findings& findings, const catalog::Config& config, const catalog::Publisher& publisher) {
    for (const catalog::Node& node : publisher.nodes) {
        if (node.parent >= 0) {
            check_index(findings, config.entity(node.entity_id).relid, node.own_columns);
            check_index(findings, config.entity(publisher.nodes.at(node.parent).entity_id).relid,
                        node.parent_columns);
        }
    }
    if (!publisher.root_is_view) {
        return;
    }
    // A migration that holds one of the views must not hold this up.
    const std::optional<Error> error = pg::attempt([&] {
        const pg::LocalSettings settings;
        settings.set("lock_timeout", "100ms");
        check_view(findings, config, publisher);
    });
    if (error && error->code() != sqlstate::lock_not_available) {
        findings.emplace(Severity::error, error->message(), error->hint());
    }
}

}  // namespace mdm::api
