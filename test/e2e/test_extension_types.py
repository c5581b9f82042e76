"""The types of PostGIS, pgvector, hstore and citext, with the real extensions."""

import base64
import hashlib
import hmac
import json

import pytest

from column_values import GEOMETRIES, OF_EXTENSIONS
from trees import call

CURVE = "SRID=4326;CIRCULARSTRING(0 0, 1 1, 2 0)"
RASTER = "0100000000" + "000000000000F03F" * 2 + "0" * 64 + "E6100000" + "02000300"

TYPES_OF_EXTENSION = """
    SELECT t.typname::text FROM pg_type t LEFT JOIN pg_class c ON c.oid = t.typrelid
    JOIN pg_depend d ON (d.classid, d.objid, d.deptype) = ('pg_type'::regclass, t.oid, 'e')
    JOIN pg_extension e ON e.oid = d.refobjid
    WHERE e.extname = %s AND t.typcategory <> 'A' AND coalesce(c.relkind, 'c') = 'c'"""


def publish(db, name, **arguments):
    call(db, "create_publisher", name, "h", **arguments)


def compare_with_to_jsonb(db, values):
    """Each type is a column, an array's element, a domain's base and a composite's field."""
    columns = []
    for name in values:
        db.execute(f"CREATE DOMAIN {name}_domain AS {name}; CREATE TYPE {name}_box AS (n int, v {name})")
        columns += [f"{name} {name}", f"{name}_a {name}[]", f"{name}_d {name}_domain", f"{name}_c {name}_box[]"]
    db.execute(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(columns)})")
    db.execute("SELECT mdm_events.create_handler('h'); SELECT mdm_events.watch('h', 't')")
    publish(db, "live")
    publish(db, "documents", root="t")
    db.execute("SELECT pg_create_logical_replication_slot('alone', 'mdm_events', temporary => true)")
    for row in range(max(map(len, values.values()))):
        cells = [
            f"%({name})s::{name}, ARRAY[[%({name})s::{name}], [NULL::{name}]], %({name})s::{name}, "
            f"ARRAY[ROW(1, %({name})s::{name})::{name}_box]"
            for name in values
        ]
        chosen = {name: texts[row % len(texts)] for name, texts in values.items()}
        db.execute(f"INSERT INTO t VALUES ({row}, {', '.join(cells)})", chosen)
    db.execute("INSERT INTO t (id) VALUES (100); UPDATE t SET id = id")
    publish(db, "filled")
    db.execute("SELECT mdm_events.backfill('filled')")
    db.flush()

    assert db.rows("SELECT key, error FROM mdm_events.dead_letters") == []
    expected = db.column("SELECT to_jsonb(t)::text FROM t ORDER BY id")
    alone = "(SELECT data::jsonb AS value FROM pg_logical_slot_peek_changes('alone', NULL, NULL)) alone"
    for field, source in [
        ("new", "live WHERE value ->> 'event_type' = 'INSERT'"),
        ("new", "live WHERE value ->> 'event_type' = 'UPDATE'"),
        ("old", "live WHERE value ->> 'event_type' = 'UPDATE'"),
        ("new", "filled"),
        ("document", "(SELECT DISTINCT ON (key) value FROM documents ORDER BY key, seq DESC) latest"),
        ("new", f"{alone} WHERE value ->> 'entity' = 't' AND value ->> 'event_type' = 'INSERT'"),
    ]:
        assert db.column(f"SELECT (value -> '{field}')::text FROM {source} ORDER BY value #> '{{key,id}}'") == expected


@pytest.mark.parametrize("extension", OF_EXTENSIONS)
def test_every_type_is_what_to_jsonb_gives(db, extension):
    db.require_extension(extension)
    assert sorted(db.column(TYPES_OF_EXTENSION, [extension])) == sorted(OF_EXTENSIONS[extension])
    compare_with_to_jsonb(db, {name: texts for name, texts in OF_EXTENSIONS[extension].items() if texts})


def test_rasters_and_topologies_are_what_to_jsonb_gives(db):
    db.require_extension("postgis_raster")
    db.require_extension("postgis_topology")
    db.execute("SET search_path = public, topology")
    geomval = '("SRID=4326;POINT(1 2)",0.5)'
    compare_with_to_jsonb(db, {"raster": [RASTER], "geomval": [geomval], "topogeometry": ["(1,2,3,1)"]})


@pytest.fixture
def site(db):
    db.require_extension("postgis")
    db.execute("CREATE TABLE site (id int PRIMARY KEY, g geometry)")
    db.execute("SELECT mdm_events.create_handler('h'); SELECT mdm_events.watch('h', 'site')")
    return db


def test_a_curve_fails_only_the_publishers_that_send_it_as_json(site):
    publish(site, "whole")
    publish(site, "narrow", columns=["id"])
    publish(site, "wkb", format="debezium", options={"schemas": False})
    publish(site, "typed", format="records")
    publish(site, "worded", format="template", options={"template": "${id}", "escape": "none"})
    publish(site, "drawn", format="template", options={"template": "${g}", "escape": "json"})
    site.execute("INSERT INTO site VALUES (1, %s), (2, %s)", [CURVE, GEOMETRIES[0]])
    site.flush()

    letters = site.rows("SELECT publisher, key, error FROM mdm_events.dead_letters ORDER BY publisher")
    assert [letter[:2] for letter in letters] == [("drawn", {"id": 1}), ("typed", {"id": 1}), ("whole", {"id": 1})]
    assert 'could not cast "g" to json' in letters[2][2]
    point = site.value("SELECT to_jsonb(g) FROM site WHERE id = 2")
    assert site.column("SELECT value #> '{new,g}' FROM whole") == site.column("SELECT value FROM drawn") == [point]
    assert site.column("SELECT record_g FROM typed_site") == [point]
    assert site.value("SELECT count(*) FROM narrow") == site.value("SELECT count(*) FROM worded") == 2
    exact = site.column("SELECT ST_AsEWKB(g) FROM site ORDER BY id")
    sent = site.column("SELECT value #> '{after,g}' FROM wkb ORDER BY seq")
    assert [(base64.b64decode(g["wkb"]), g["srid"]) for g in sent] == [(wkb, 4326) for wkb in exact]


def test_a_document_arrives_once_its_curve_is_gone(site):
    site.execute("INSERT INTO site VALUES (1, %s)", [CURVE])
    publish(site, "documents", root="site")
    site.execute("UPDATE site SET g = 'POINT(1 2)'")
    site.flush()
    [message] = site.column("SELECT value FROM documents")
    assert message["document"] == site.value("SELECT to_jsonb(site) FROM site")
    assert message["changes"][0]["unavailable"] == ["g"]


def test_a_geometry_as_a_key_and_under_a_mask(site, cluster):
    cluster.write_secret("mask_site", "pepper")
    site.execute("CREATE TABLE spot (g geometry PRIMARY KEY)")
    publish(site, "spots", root="spot")
    publish(site, "hashed")
    site.execute("SELECT mdm_events.mask('hashed', 'site', 'g', 'hmac', 'mask_site')")
    site.execute("INSERT INTO site VALUES (1, %s)", [GEOMETRIES[2]])
    site.execute("INSERT INTO spot SELECT g FROM site")
    site.flush()
    row = site.value("SELECT to_jsonb(spot) FROM spot")
    assert site.rows("SELECT key, value -> 'document' FROM spots") == [(row, row)]
    digest = hmac.new(b"pepper", site.value("SELECT to_json(g)::text FROM site").encode(), hashlib.sha256)
    assert site.column("SELECT value #>> '{new,g}' FROM hashed WHERE key ? 'id'") == [digest.hexdigest()]


def test_the_cast_s_query_runs_as_the_handler_s_owner_and_sees_new_rows(db):
    db.require_extension("postgis")
    db.execute("""
        CREATE ROLE surveyor LOGIN; GRANT CREATE ON SCHEMA public TO surveyor;
        SELECT mdm_events.grant_usage('surveyor');
        ALTER TABLE spatial_ref_sys RENAME TO systems;
        CREATE VIEW spatial_ref_sys AS SELECT srid, current_user::text AS auth_name, auth_srid FROM systems;
        GRANT SELECT ON spatial_ref_sys TO PUBLIC""")
    db.execute("SET ROLE surveyor; CREATE TABLE site (id int PRIMARY KEY, g geometry)")
    db.execute("SELECT mdm_events.create_handler('h'); SELECT mdm_events.watch('h', 'site')")
    publish(db, "p")
    db.execute("""
        RESET ROLE; INSERT INTO systems (srid, auth_srid) VALUES (990000, 7);
        INSERT INTO site VALUES (1, 'SRID=990000;POINT(1 2)')""")
    db.flush()
    assert db.column("SELECT value #>> '{new,g,crs,properties,name}' FROM p") == ["surveyor:7"]


def test_pg_recvlogical_gets_geojson(site):
    slot = ["--dbname", site.name, "--slot", "alone"]
    site.run("pg_recvlogical", *slot, "--create-slot", "--plugin", "mdm_events")
    site.execute("INSERT INTO site VALUES (1, %s), (2, %s)", [GEOMETRIES[0], CURVE])
    end = site.value("SELECT pg_current_wal_insert_lsn()::text")
    lines = site.run("pg_recvlogical", *slot, "--start", "--no-loop", "--endpos", end, "--file", "-").splitlines()
    point, curve = map(json.loads, lines)
    assert point["new"] == site.value("SELECT to_jsonb(site) FROM site WHERE id = 1")
    assert (curve["new"], curve["unavailable"]) == ({"id": 2}, ["g"])


def test_events_shows_geojson(site):
    publish(site, "p")
    site.execute("INSERT INTO site VALUES (1, %s)", [GEOMETRIES[0]])
    site.flush()
    assert site.column("SELECT value -> 'new' FROM mdm_events.events('h')") == site.column(
        "SELECT to_jsonb(site) FROM site"
    )
