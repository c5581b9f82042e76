"""Trees of every shape. Each step is checked against a plain SQL query; the assertions say who was published."""

import pytest

from trees import Consumer, call, child, lookup, root


def test_many_to_many(db):
    db.execute("""
        CREATE TABLE film (id int PRIMARY KEY);
        CREATE TABLE actor (id int PRIMARY KEY, name text);
        CREATE TABLE part (film int REFERENCES film, actor int REFERENCES actor, PRIMARY KEY (film, actor))""")
    cast = child("part", {"film": "id"}, lookup("actor", {"id": "actor"}), key=("film", "actor"))
    docs = Consumer(db, root("film", cast))
    docs.step("""
        INSERT INTO film VALUES (1), (2), (3);
        INSERT INTO actor VALUES (7, 'a'), (8, 'b'), (9, 'c');
        INSERT INTO part VALUES (1, 8), (1, 7), (2, 7), (3, 8)""")
    assert set(docs.step("UPDATE actor SET name = 'z' WHERE id = 7")) == {1, 2}
    assert docs.step("UPDATE actor SET name = 'z' WHERE id = 9") == {}
    assert set(docs.step("DELETE FROM part WHERE film = 3")) == {3}


@pytest.mark.parametrize(
    ("parent", "referring", "order", "top"),
    [("bigint", "bigint", "ASC", 2**63 - 1), ("bigint", "smallint", "ASC", 32767), ("smallint", "int", "DESC", 32767)],
)
def test_runs_of_consecutive_keys(db, parent, referring, order, top):
    """Each run is read with one range scan."""
    db.execute(f"""
        CREATE TABLE shelf (id {parent} PRIMARY KEY);
        CREATE TABLE book (id serial PRIMARY KEY, shelf {referring} REFERENCES shelf);
        CREATE INDEX ON book (shelf {order})""")
    docs = Consumer(db, root("shelf", child("book", {"shelf": "id"})))
    keys = [top - 1, top, -top - 1, -top, -2, -1, 0, 1, 3, 4, 6, 9, 8]
    docs.step(f"""
        INSERT INTO shelf SELECT unnest(ARRAY{keys + [2, 5]});
        INSERT INTO book (shelf) SELECT id FROM shelf, generate_series(1, 2) WHERE id <> 0""")
    assert set(docs.step(f"INSERT INTO book (shelf) SELECT unnest(ARRAY{keys})")) == set(keys)


# The parent's type, the child's, two keys, and the first of them as the child spells it.
KEYS = [
    ("bigint", "smallint", "7", "8", "7"),
    ("bigint", "bigint", "9007199254740993", "9007199254740992", "9007199254740993"),
    ("numeric", "numeric", "1.0", "2.50", "1.000"),
    ("numeric(6, 2)", "integer", "1", "2", "1"),
    ("numeric", "numeric", "NaN", "Infinity", "NaN"),
    ("float8", "float4", "0.5", "-Infinity", "0.5"),
    ("text", "varchar(20)", 'a"b\\ \u00e9', "", 'a"b\\ \u00e9'),
    ("char(5)", "varchar", "ab", "abc", "ab "),
    ("text", "char(5)", "ab", "abc", "ab"),
    ("citext", "citext", "Ada", "Bob", "aDA"),
    ('text COLLATE "C"', 'text COLLATE "POSIX"', "a", "A", "a"),
    ("uuid", "uuid", "a" * 32, "b" * 32, "A" * 32),
    ("bytea", "bytea", "\\x00ff", "\\x", "\\x00ff"),
    ("date", "date", "0480-09-20 BC", "infinity", "0480-09-20 BC"),
    ("timestamptz", "timestamptz", "2031-05-06 07:08:09.5+02", "-infinity", "2031-05-06 05:08:09.5+00"),
    ("interval", "interval", "1 day", "1 mon", "24 hours"),
    ("boolean", "boolean", "true", "false", "true"),
    ("inet", "inet", "192.0.2.1", "2001:db8::/32", "192.0.2.1/32"),
    ("bit(3)", "bit(3)", "101", "010", "101"),
    ("hue", "hue", "teal", "ochre", "teal"),
    ("code", "integer", "1", "2", "1"),
    ("text[]", "text[]", '{a,NULL,"b c"}', "{}", '{a,NULL,"b c"}'),
    ("pair", "pair", "(1.0,x)", "(2,y)", "(1.00,x)"),
    ("int4range", "int4range", "[1,3)", "empty", "[1,2]"),
    ("jsonb", "jsonb", '{"a": 1.0}', '"text"', '{"a": 1}'),
]


@pytest.mark.parametrize("indexed", [True, False], ids=["index", "query"])
def test_keys_of_any_type(db, indexed):
    """Partitioned tables are always read by a query."""
    db.execute("""
        CREATE EXTENSION citext;
        CREATE TYPE hue AS ENUM ('teal', 'ochre');
        CREATE TYPE pair AS (n numeric, t text);
        CREATE DOMAIN code AS integer CHECK (VALUE > 0)""")
    consumers = []
    for n, (parent_type, child_type, *_) in enumerate(KEYS):
        ranged = "" if indexed else "PARTITION BY RANGE (id)"
        db.execute(f"CREATE TABLE p{n} (id {parent_type} PRIMARY KEY, v int) {ranged}")
        if not indexed:
            db.execute(f"CREATE TABLE p{n}_all PARTITION OF p{n} DEFAULT")
        db.execute(f"CREATE TABLE c{n} (id int PRIMARY KEY, p {child_type} REFERENCES p{n}, v int)")
        if indexed:
            db.execute(f"CREATE INDEX ON c{n} (p)")
        # The oracle's = cannot choose between two collations.
        parent = 'id COLLATE "C"' if "COLLATE" in parent_type else "id"
        down, up = root(f"p{n}", child(f"c{n}", {"p": "id"})), root(f"c{n}", lookup(f"p{n}", {"id": "p"}))
        consumers.append((Consumer(db, down, f"down{n}"), Consumer(db, up, f"up{n}")))
        down.under[0].on, up.under[0].on = {"p": parent}, {parent: "p"}

    for n, (_, _, first, second, spelling) in enumerate(KEYS):
        db.execute(f"INSERT INTO p{n} VALUES (%s), (%s)", [first, second])
        db.execute(f"INSERT INTO c{n} VALUES (1, %s), (2, NULL)", [spelling])
    for table, in_parents, in_children in [(None, 2, 2), ("c", 1, 2), ("p", 2, 1)]:
        if table:
            db.execute(";".join(f"UPDATE {table}{n} SET v = 1" for n in range(len(KEYS))))
        db.flush()
        for case, (down, up) in zip(KEYS, consumers, strict=True):
            assert (len(down.check()), len(up.check())) == (in_parents, in_children), (case, table)


def test_a_collation_that_ignores_case(db):
    if not db.value("SELECT count(*) FROM pg_collation WHERE collprovider = 'i' AND collname <> 'unicode'"):
        pytest.skip("this server was built without ICU, and so has no such collation")
    db.execute("""
        CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE tag (id text COLLATE caseless PRIMARY KEY);
        CREATE TABLE use (id int PRIMARY KEY, tag text COLLATE caseless REFERENCES tag)""")
    docs = Consumer(db, root("tag", child("use", {"tag": "id"})))
    docs.step("INSERT INTO tag VALUES ('Red')")
    assert set(docs.step("INSERT INTO use VALUES (1, 'RED')")) == {"Red"}


def test_composite_keys_and_references_to_unique_columns(db):
    db.execute("""
        CREATE TABLE site (region text, no int, code text UNIQUE, PRIMARY KEY (no, region));
        CREATE TABLE room (id int PRIMARY KEY, r text, n int, FOREIGN KEY (r, n) REFERENCES site (region, no));
        CREATE INDEX ON room (r, n);
        CREATE TABLE sign (id int PRIMARY KEY, code text REFERENCES site (code) ON UPDATE CASCADE)""")
    nodes = child("room", {"r": "region", "n": "no"}), child("sign", {"code": "code"})
    docs = Consumer(db, root("site", *nodes, key=("no", "region")))
    docs.step("INSERT INTO site VALUES ('n', 1, 'a'), ('n', 2, 'b'), ('s', 1, NULL)")
    assert set(docs.step("INSERT INTO room VALUES (1, 's', 1), (2, 'n', NULL)")) == {(1, "s")}
    assert set(docs.step("INSERT INTO sign VALUES (1, 'b'), (2, NULL)")) == {(2, "n")}
    assert set(docs.step("UPDATE site SET code = 'c' WHERE code = 'b'")) == {(2, "n")}


def test_self_references_and_two_keys_to_one_table(db):
    db.execute(
        "CREATE TABLE smith (id int PRIMARY KEY, name text, mentor int REFERENCES smith, rival int REFERENCES smith)"
    )
    nodes = lookup("smith", {"id": "mentor"}, name="mentor"), lookup("smith", {"id": "rival"}, name="rival")
    docs = Consumer(db, root("smith", *nodes))
    docs.step("INSERT INTO smith VALUES (1, 'ash', 2, NULL), (2, 'elm', 1, 2), (3, 'yew', NULL, 1)")
    published = docs.step("UPDATE smith SET name = 'oak' WHERE id = 1")
    assert {key: len(message["changes"]) for key, message in published.items()} == {1: 1, 2: 1, 3: 1}
    assert published[3]["document"] == {
        "id": 3,
        "name": "yew",
        "mentor": None,
        "rival": {"id": 1, "name": "oak", "mentor": 2, "rival": None},
    }
    assert set(docs.step("UPDATE smith SET name = 'fir' WHERE id = 3")) == {3}


def test_one_table_in_two_places(db):
    db.execute("""
        CREATE TABLE place (id int PRIMARY KEY, name text);
        CREATE TABLE trip (id int PRIMARY KEY, home int REFERENCES place);
        CREATE TABLE stop (id int PRIMARY KEY, trip int REFERENCES trip, at int REFERENCES place)""")
    stops = child("stop", {"trip": "id"}, lookup("place", {"id": "at"}, name="at"))
    docs = Consumer(db, root("trip", lookup("place", {"id": "home"}), stops))
    docs.step("""
        INSERT INTO place VALUES (1, 'a'), (2, 'b');
        INSERT INTO trip VALUES (1, 1), (2, 2), (3, 2);
        INSERT INTO stop VALUES (1, 2, 1), (2, 1, 1)""")
    published = docs.step("UPDATE place SET name = 'z' WHERE id = 1")
    assert {key: len(message["changes"]) for key, message in published.items()} == {1: 1, 2: 1}


def test_partitions_with_their_own_column_order(db):
    db.execute("""
        CREATE TABLE farm (id int PRIMARY KEY) PARTITION BY HASH (id);
        CREATE TABLE farm_0 PARTITION OF farm FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE farm_1 PARTITION OF farm FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE TABLE crop (id int, yr int, farm int REFERENCES farm, PRIMARY KEY (id, yr)) PARTITION BY LIST (yr);
        CREATE TABLE crop_a PARTITION OF crop FOR VALUES IN (2030)""")
    docs = Consumer(db, root("farm", child("crop", {"farm": "id"}, key=("id", "yr"))))
    docs.step("INSERT INTO farm SELECT generate_series(1, 4); INSERT INTO crop VALUES (1, 2030, 1), (2, 2030, 3)")
    db.execute("""
        CREATE TABLE crop_b (farm int, yr int NOT NULL, id int NOT NULL);
        ALTER TABLE crop ATTACH PARTITION crop_b FOR VALUES IN (2031)""")
    assert set(docs.step("UPDATE crop SET yr = 2031, farm = 2 WHERE id = 1")) == {1, 2}
    assert set(docs.step("TRUNCATE crop_b")) == {2}


def test_a_join_with_no_declared_key(db):
    db.execute("""
        CREATE TABLE shop (id int PRIMARY KEY, town text);
        CREATE TABLE note (shop int, body json);
        CREATE TABLE fair (id int PRIMARY KEY, town text)""")
    nodes = child("note", {"shop": "id"}, key=("body::text",)), child("fair", {"town": "town"})
    docs = Consumer(db, root("shop", *nodes))
    docs.step("INSERT INTO shop VALUES (1, 'a'), (2, 'a'), (3, 'b')")
    assert set(docs.step("INSERT INTO note VALUES (1, '2'), (1, '1'), (1, '2'), (4, '3')")) == {1}
    assert set(docs.step("INSERT INTO fair VALUES (1, 'a')")) == {1, 2}
    assert docs.step("INSERT INTO shop VALUES (4)")[4]["document"]["note"] == [{"shop": 4, "body": 3}]


def test_instance_records_under_a_master(db):
    db.execute("""
        CREATE TABLE golden (id int PRIMARY KEY, name text);
        CREATE TABLE source (id int PRIMARY KEY, master int REFERENCES golden, system text)""")
    call(db, "define_entity", "golden", name="party", layer="master", master_view="all")
    call(db, "define_entity", "source", name="party", meta={"source_system": "system"})
    docs = Consumer(db, root("golden"))
    call(db, "add_child", "docs", "source")
    docs.tree.under = [child("source", {"master": "id"}, name="party_instance")]
    docs.step("INSERT INTO golden VALUES (1, 'a'), (2, 'b'); INSERT INTO source VALUES (1, 1, 'crm'), (2, 2, 'erp')")
    published = docs.step("UPDATE source SET master = 1 WHERE id = 2; DELETE FROM golden WHERE id = 2")
    assert [change["meta"]["layer"] for change in published[2]["changes"]] == ["instance", "master"]


def test_children_follow_order_by_and_then_their_key(db):
    db.execute("""
        CREATE TYPE size AS ENUM ('small', 'large');
        CREATE TABLE box (id int PRIMARY KEY);
        CREATE TABLE toy (id numeric PRIMARY KEY, box int REFERENCES box, size size, name text)""")
    ways = [(), ("size",), ("size DESC",), ("name DESC", "size")]
    docs = Consumer(
        db, root("box", *(child("toy", {"box": "id"}, name=f"by{n}", order_by=by) for n, by in enumerate(ways)))
    )
    document = docs.step("""
        INSERT INTO box VALUES (1);
        INSERT INTO toy VALUES (10, 1, 'large', 'b'), (9, 1, 'large', NULL), (-1, 1, NULL, 'b'), (9.5, 1, 'small', 'a')
        """)[1]["document"]
    assert [toy["size"] for toy in document["by2"]] == [None, "large", "large", "small"]


def test_rows_of_an_inheriting_table_count_as_the_parent_tables(db):
    db.execute("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY, a int); CREATE INDEX ON b (a)")
    docs = Consumer(db, root("a", child("b", {"a": "id"})))
    docs.step("CREATE TABLE heir () INHERITS (b); INSERT INTO a VALUES (1), (2)")
    assert docs.step("INSERT INTO heir VALUES (1, 1)")[1]["document"] == {"id": 1, "b": [{"id": 1, "a": 1}]}
    assert set(docs.step("UPDATE heir SET a = 2")) == {1, 2}


def test_quoted_names_in_another_encoding(cluster):
    db = cluster.create_database(encoding="LATIN1")
    db.execute("""
        CREATE SCHEMA "Back.Office";
        CREATE TABLE "Back.Office"."7"" Discs" ("größe" text PRIMARY KEY);
        CREATE TABLE k ("select" int PRIMARY KEY, "a\\b" text REFERENCES "Back.Office"."7"" Discs", number int)""")
    docs = Consumer(db, root('"Back.Office"."7"" Discs"'))
    call(db, "add_child", "docs", "k")
    db.execute("""INSERT INTO "Back.Office"."7"" Discs" VALUES ('Añejo'); INSERT INTO k VALUES (1, 'Añejo', 5)""")
    call(db, "backfill", "docs")
    assert docs.read()[-1]["document"] == {"größe": "Añejo", "k": [{"select": 1, "a\\b": "Añejo", "number": 5}]}
