#include "api/publications.h"

#include "api/access.h"
#include "pg/inheritance.h"
#include "pg/text.h"

extern "C" {
#include <catalog/pg_subscription_rel.h>
}

namespace mdm::api {

std::string IdentityConflict::problem() const {
    return concat("UPDATE or DELETE fails on table ", pg::qualified_name(relid),
                  ", which has REPLICA IDENTITY FULL: ", cause);
}

// PostgreSQL makes this check only as a row is changed, on the open table, and does not say which publication
// is at fault. So its rules are repeated here. A partition is published as itself or, with
// publish_via_partition_root, as its highest ancestor in the publication, and that table's column list
// counts. From release 18, a generated column has to be published too, which a virtual one cannot be. A row
// filter does no harm, since this identity covers any column that it can name.
std::vector<IdentityConflict> identity_conflicts(Oid relid) {
    const pg::Result found = pg::query(pg::with_tables_below("$1") + R"(
        SELECT c.oid, pubname::text, relreplident = 'f', published.listed, generated.name, generated.virtual,
               format('%I', pubname), published.relid::text
        FROM pg_publication p, class_below c,
        LATERAL (
            SELECT a.relid, prattrs IS NOT NULL AND (pubviaroot OR a.relid = c.oid) AS listed
            FROM (SELECT c.oid::regclass, 1 UNION SELECT * FROM pg_partition_ancestors(c.oid) WITH ORDINALITY) a(relid, height)
            JOIN pg_class above ON above.oid = a.relid
            LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = a.relid
            WHERE puballtables OR r.oid IS NOT NULL
               OR EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = above.relnamespace)
            ORDER BY CASE WHEN pubviaroot THEN -height ELSE height END LIMIT 1) published
        LEFT JOIN LATERAL (
            SELECT attname::text AS name, attgenerated = 'v' AS virtual FROM pg_attribute
            WHERE attrelid = c.oid AND NOT attisdropped
              AND (attgenerated = 'v' OR attgenerated = 's' AND to_jsonb(p) ->> 'pubgencols' = 'n')
            ORDER BY 2 DESC, attnum LIMIT 1) generated ON true
        WHERE c.relkind = 'r' AND (pubupdate OR pubdelete) AND (published.listed OR generated.name IS NOT NULL)
        ORDER BY 1, 2)",
                                       {relid});
    std::vector<IdentityConflict> conflicts;
    for (const pg::ResultRow& row : found.rows) {
        IdentityConflict& conflict =
            conflicts.emplace_back(IdentityConflict{row.oid(0), row.text(1), row.boolean(2)});
        const std::string title = titled("publication", conflict.publication);
        const std::string alter = concat("ALTER PUBLICATION ", row.text(6));
        if (row.boolean(3)) {
            conflict.cause = concat(title, " has a column list for it");
            conflict.fix =
                concat(alter, " DROP TABLE ONLY ", row.text(7), "; ", alter, " ADD TABLE ONLY ", row.text(7),
                       "; -- with any row filter that it had. This publishes every column");
        } else if (row.boolean(5)) {
            conflict.cause = concat(title, " cannot publish its virtual ", titled("column", row.text(4)));
            conflict.fix = "Make the column STORED or drop it, or take the table out of the publication.";
        } else {
            conflict.cause = concat(title, " leaves out its generated ", titled("column", row.text(4)));
            conflict.fix = concat(alter, " SET (publish_generated_columns = stored);");
        }
    }
    return conflicts;
}

std::vector<Exposure> exposures() {
    const pg::Result found = pg::query(R"(
        SELECT pubname::text, puballtables FROM pg_publication p
        WHERE puballtables
           OR EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = 'mdm_events'::regnamespace)
           OR EXISTS (SELECT FROM pg_publication_rel JOIN pg_class c ON c.oid = prrelid
                      WHERE prpubid = p.oid AND relnamespace = 'mdm_events'::regnamespace)
        ORDER BY 1)");
    std::vector<Exposure> all;
    for (const pg::ResultRow& row : found.rows) {
        all.push_back({row.text(0),
                       concat(titled("publication", row.text(0)),
                              " takes in the tables of mdm_events, which hold unmasked rows and stop a "
                              "subscriber that lacks them"),
                       row.boolean(1)
                           ? "In one transaction, drop it and create it again FOR TABLES IN SCHEMA, "
                             "with your own schemas, in place of FOR ALL TABLES."
                           : "Take schema mdm_events and its tables out of it, with ALTER PUBLICATION."});
    }
    return all;
}

void warn_of_exposures(std::string_view publication) {
    for (const Exposure& exposure : exposures()) {
        if (publication.empty() || exposure.publication == publication) {
            pg::report(WARNING, exposure.problem, exposure.fix);
        }
    }
}

// A subscription neither copies nor changes a table that has no row in pg_subscription_rel. A trigger could
// turn away rows, but not a TRUNCATE, which is how the store upstream frees its space.
void unsubscribe_own_tables() {
    const pg::Result subscribed = pg::query(R"(
        SELECT srsubid, srrelid FROM pg_subscription_rel JOIN pg_class c ON c.oid = srrelid
        WHERE relnamespace = 'mdm_events'::regnamespace)");
    for (const pg::ResultRow& row : subscribed.rows) {
        const Oid subscription = row.oid(0);
        const Oid relid = row.oid(1);
        pg::call([&] { RemoveSubscriptionRel(subscription, relid); });
    }
    if (!subscribed.rows.empty()) {
        pg::report(NOTICE, "the subscription leaves out the tables of mdm_events");
    }
}

}  // namespace mdm::api
