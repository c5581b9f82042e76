"""A backfill whose filter an index can serve reads only the rows that the index leads to."""

import pytest

from streams import rows_read
from trees import call, child, publish, publish_events, root, table_messages
from views import View

ROWS = 30_000
TABLES = f"""
    CREATE EXTENSION citext;
    CREATE TYPE mood AS ENUM ('calm', 'cross');
    CREATE DOMAIN rank AS int CHECK (VALUE >= 0);
    CREATE TABLE item (id int PRIMARY KEY, shop int, "Code" varchar(20), email text, seen timestamptz, mood mood,
                       rank rank, flagged boolean, doc jsonb, nick citext, weight float8, note text);
    INSERT INTO item
    SELECT g, nullif(g * 7 % 1000, 0), 'c''' || g, 'User' || g || '@x', '2020-01-01Z'::timestamptz + g * interval '1 h',
           CASE WHEN g % 2000 = 0 THEN 'cross' ELSE 'calm' END::mood, g % 3000, g % 2500 = 0,
           jsonb_build_object('n', g % 1500), 'Nick' || g, g / 7.0::float8, g
    FROM generate_series(1, {ROWS}) g ORDER BY md5(g::text);
    CREATE INDEX ON item (shop);
    CREATE INDEX ON item ("Code" varchar_pattern_ops);
    CREATE INDEX ON item (lower(email));
    CREATE INDEX ON item (seen);
    CREATE INDEX ON item (mood);
    CREATE INDEX ON item (rank);
    CREATE INDEX ON item (id) WHERE flagged;
    CREATE INDEX ON item (((doc ->> 'n')::int));
    CREATE INDEX ON item (weight);
    CREATE TABLE tag (id int PRIMARY KEY, item int REFERENCES item);
    INSERT INTO tag SELECT id, id FROM item;
    CREATE INDEX ON tag (item);
    ANALYZE item, tag"""
TAGGED = "SELECT i.*, (SELECT jsonb_agg(t.id) FROM tag t WHERE t.item = i.id) AS tags FROM item i"

# A filter, and the same in SQL where that differs.
SERVED = [
    ("id = 77", None),
    ("shop = 21", None),
    ("shop = null", "shop IS NULL"),
    ("shop is in {21, 22, null}", "shop IN (21, 22) OR shop IS NULL"),
    ("shop = 5 or id between 10 and 20", None),
    ("\"Code\" like 'c''123%'", None),
    ("lower(email) = 'user9@x'", None),
    ("seen < '2020-01-02 03:00+02'", None),
    ("mood = 'cross' and note != '2000'", None),
    ("rank = 4", None),
    ("flagged", None),
    ("(doc ->> 'n')::int = 3", None),
    ("weight = 1 / 7.0::float8", None),
    ("shop = 21 and flagged || '' = 'f'", "shop = 21 AND NOT flagged"),
    ("shop = 21 and nick = 'nick3'", "false"),
    ("shop = -1", None),
]


@pytest.fixture
def db(make_cluster):
    """Counting rows stops the workers."""
    return make_cluster({"autovacuum": "off"}).create_database()


@pytest.fixture(params=["table", "tree", "view"])
def form(request):
    return request.param


def set_up(db, form):
    db.execute(TABLES)
    if form == "table":
        publish_events(db, "docs", "item")
    else:
        publish(db, View("tagged", TAGGED).create(db) if form == "view" else root("item", child("tag", {"item": "id"})))


def keys_sent(db, column="id"):
    db.flush()
    return [message["key"][column] for message in table_messages(db)]


def backfilled(db, condition, column="id", **arguments):
    db.execute("TRUNCATE docs")
    call(db, "backfill", "docs", filter=condition, **arguments)
    return keys_sent(db, column)


def matching(db, condition):
    return db.column(f"SELECT id FROM item WHERE {condition} ORDER BY id")


def test_reads_only_what_the_index_finds(db, form):
    set_up(db, form)
    expected = [matching(db, sql or condition) for condition, sql in SERVED]
    before = rows_read(db)
    assert [backfilled(db, condition) for condition, _ in SERVED] == expected
    assert rows_read(db) - before < ROWS / 5, db.rows("SELECT filter, rows_done FROM mdm_events.backfills")


def test_a_filter_that_no_index_serves_reads_every_row_in_pages(db, form):
    set_up(db, form)
    assert backfilled(db, "note = '5' or shop = 21") == matching(db, "note = '5' OR shop = 21")
    assert db.value("SELECT rows_done FROM mdm_events.backfills") == ROWS


def test_a_row_that_the_filter_fails_on_loses_no_other(db, form):
    set_up(db, form)
    others = matching(db, "shop = 21 AND id <> 1003")
    sent = backfilled(db, "shop = 21 and 10000000 / (id - 1003) != 0")
    letters = db.column("SELECT (key ->> 'id')::int FROM mdm_events.dead_letters")
    # A view's root is sent if the filter fails on it.
    assert (sent, letters) == ((sorted([*others, 1003]), []) if form == "view" else (others, [1003]))


@pytest.mark.parametrize("meanwhile", ["SELECT", "DROP INDEX item_shop_idx"])
def test_goes_on_after_a_crash_with_or_without_the_index(db, form, meanwhile):
    set_up(db, form)
    call(db, "backfill", "docs", filter="shop < 5", rows_per_second=5)
    db.wait_for("SELECT rows_done FROM mdm_events.backfills")
    call(db, "pause", "docs")
    db.cluster.kill()
    db.cluster.start()
    assert 0 < db.value("SELECT rows_done FROM mdm_events.backfills") < len(matching(db, "shop < 5"))
    db.execute(f"{meanwhile}; UPDATE mdm_events.backfill_job SET rows_per_second = NULL")
    call(db, "resume", "docs")
    assert keys_sent(db) == matching(db, "shop < 5")


def test_passes_rows_that_have_gone_since_their_keys_were_found(db):
    set_up(db, "table")
    call(db, "alter_publisher", "docs", filter="meta.event_type = 'INSERT'")
    keys = matching(db, "shop < 5")
    call(db, "backfill", "docs", filter="shop < 5", rows_per_second=50)
    db.wait_for("SELECT rows_done FROM mdm_events.backfills")
    gone = keys[80:100] + keys[-7:]
    db.execute(
        "WITH tags AS (DELETE FROM tag WHERE item = ANY (%(ids)s)) DELETE FROM item WHERE id = ANY (%(ids)s)",
        {"ids": gone},
    )
    assert [key for key in keys_sent(db) if key not in gone] == keys[:80] + keys[100:-7]
    assert db.rows("SELECT state, rows_done FROM mdm_events.backfills") == [("finished", len(keys))]


def test_more_keys_than_one_query_fetches_keep_their_order(db):
    """Keys of 1 kB fill what is fetched at once, and the second column decides their order."""
    db.execute("""
        CREATE TABLE word (n int, prefix text COLLATE "C", shop int, filler text, PRIMARY KEY (prefix, n));
        INSERT INTO word SELECT g, CASE WHEN g <= 10000 THEN repeat((g % 2)::text, 1000) ELSE '' END, g / 10001
        FROM generate_series(1, 200000) g;
        CREATE INDEX ON word (shop);
        ANALYZE word""")
    publish_events(db, "docs", "word")
    assert backfilled(db, "shop = 0", "n") == [*range(2, 10001, 2), *range(1, 10001, 2)]
    assert db.value("SELECT rows_done FROM mdm_events.backfills") == 10000


def test_partitions_and_the_branches_of_a_union(db):
    db.execute(f"""
        CREATE TABLE part (id int PRIMARY KEY, shop int) PARTITION BY HASH (id);
        CREATE TABLE part_0 PARTITION OF part FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE part_1 PARTITION OF part FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE TABLE other (id int PRIMARY KEY, shop int);
        INSERT INTO part SELECT g, g % 3000 FROM generate_series({ROWS}, 1, -1) g;
        INSERT INTO other SELECT -id, shop FROM part;
        CREATE INDEX ON part (shop);
        CREATE INDEX ON other (shop);
        ANALYZE part, other""")
    publish_events(db, "docs", "part")
    publish(db, View("both_kinds", "TABLE part UNION ALL TABLE other").create(db), name="kinds")
    keys = db.column("SELECT id FROM part WHERE shop IN (1, 2) ORDER BY id")
    before = rows_read(db)
    call(db, "backfill", "kinds", filter="shop in (1, 2)")
    assert backfilled(db, "shop in (1, 2)") == keys
    assert [message["key"]["id"] for message in table_messages(db, "kinds")] == keys + sorted(-key for key in keys)
    assert rows_read(db) - before < ROWS / 5
