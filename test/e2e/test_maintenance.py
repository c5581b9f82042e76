"""What a DBA does to every table of a database, done to the extension's own."""

import concurrent.futures
import contextlib

import pytest
from psycopg import errors

from harness import wait_until
from streams import WORKERS, create_stream, delivered, findings, insert, set_enabled, wait_for_status

OWN_TABLES = (
    "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'mdm_events'::regnamespace AND relkind = 'r'"
)


def store(db, number):
    """Inserts a row, and waits until capture has stored its event for the paused publisher."""
    insert(db, number)
    wait_for_status(db, pending_events=number, timeout=20)


def assert_delivers(db, last):
    db.execute("SELECT mdm_events.resume('p')")
    db.flush()
    assert delivered(db) == list(range(1, last + 1))
    assert not findings(db, "gap|backfill|failing")


@pytest.fixture
def paused(db):
    """Row 1 waits in chunk_0."""
    create_stream(db)
    db.execute("SELECT mdm_events.pause('p')")
    store(db, 1)
    return db


@pytest.fixture
def background():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        yield pool.submit


@contextlib.contextmanager
def old_snapshot(db):
    with db.connect() as session:
        session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        yield


def make_tablespace(db):
    db.execute("SET allow_in_place_tablespaces = on")
    db.execute("CREATE TABLESPACE elsewhere LOCATION ''")


@pytest.mark.parametrize(
    "command",
    [
        "REINDEX TABLE CONCURRENTLY mdm_events.chunk_0",
        "CREATE INDEX CONCURRENTLY ON mdm_events.chunk_0 ((last_ordinal + 1)) WHERE handler_id > 0",
    ],
)
def test_an_index_that_is_built_concurrently_gets_every_chunk(background, paused, command):
    db = paused
    worker = db.value("SELECT pid FROM mdm_events.capture_status")
    with old_snapshot(db):
        building = background(db.connect().execute, command)
        db.wait_for("SELECT phase = 'waiting for old snapshots' FROM pg_stat_progress_create_index")
        store(db, 2)
    building.result()
    store(db, 3)
    db.require_extension("amcheck")
    db.execute("SELECT bt_index_check(indexrelid, true) FROM pg_index WHERE indrelid = 'mdm_events.chunk_0'::regclass")
    assert_delivers(db, 3)
    assert db.value("SELECT pid FROM mdm_events.capture_status") == worker


def test_any_index_is_kept_up_on_the_tables_that_are_written_directly(db):
    db.script("""
        CREATE INDEX ON mdm_events.stream ((lsn - '0/0'));
        CREATE INDEX ON mdm_events.member_state (length(entries)) WHERE owner_id > 0;
        CREATE TABLE person (id int PRIMARY KEY);
        CREATE TABLE record (id int PRIMARY KEY, person_id int REFERENCES person);
        SELECT mdm_events.define_membership('record', master => 'person');
        SELECT mdm_events.create_handler('h');
        SELECT mdm_events.create_publisher('p', handler => 'h', root => 'person', format => 'match360');
        INSERT INTO person VALUES (1);
        INSERT INTO record VALUES (1, 1);
        SELECT mdm_events.flush();
        INSERT INTO record VALUES (2, 1);
        SELECT mdm_events.flush()""")
    db.execute("SET enable_seqscan = off")
    assert db.value("SELECT count(*) FROM mdm_events.stream WHERE lsn - '0/0' > 0") == 1
    by_index = db.value("SELECT count(*) FROM mdm_events.member_state WHERE length(entries) > 0 AND owner_id > 0")
    assert by_index == db.value("SELECT count(*) FROM mdm_events.member_state") > 0


@pytest.mark.parametrize("table", ["chunk_0", "stream"])
def test_pg_repack_keeps_what_is_stored_while_it_runs(background, paused, table):
    db = paused
    db.require_extension("pg_repack")
    with old_snapshot(db):
        repacking = background(db.run, "pg_repack", f"--table=mdm_events.{table}")
        db.wait_for("SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'SELECT pid FROM pg_locks%virtualxid%'")
        store(db, 2)
    repacking.result()
    store(db, 3)
    assert_delivers(db, 3)


def test_rewrites_of_every_table_leave_capture_its_past(make_cluster):
    """Capture is behind, and has yet to decode a transaction that changes the configuration and writes."""
    db = make_cluster().create_database()
    create_stream(db)
    db.execute("SELECT mdm_events.unwatch('h', 'item')")
    db.flush()
    set_enabled(db, False)
    db.execute("SELECT mdm_events.watch('h', 'item'); INSERT INTO item VALUES (1)")
    insert(db, 2)
    db.execute("SELECT mdm_events.unwatch('h', 'item')")
    insert(db, 99)
    db.execute("SELECT mdm_events.watch('h', 'item')")

    if db.offers_extension("pg_repack"):
        db.require_extension("pg_repack")
        files = "SELECT pg_relation_filenode('mdm_events.watched'), pg_relation_filenode('item')"
        [(watched, item)] = db.rows(files)
        db.run("pg_repack")
        [(watched_after, item_after)] = db.rows(files)
        assert watched_after == watched and item_after != item, "it skips the configuration, and goes on"
        with pytest.raises(errors.FeatureNotSupported, match="cannot repack"):
            db.execute("""CREATE OR REPLACE TRIGGER repack_trigger AFTER INSERT ON mdm_events.watched
                          FOR EACH ROW EXECUTE FUNCTION repack.repack_trigger()""")
    db.script("""
        CLUSTER mdm_events.watched USING watched_pkey;
        VACUUM (FULL, FREEZE, ANALYZE) mdm_events.watched, mdm_events.entity, mdm_events.handler, mdm_events.stream;
        REINDEX TABLE mdm_events.entity""")
    make_tablespace(db)
    for move in ["ALTER TABLE mdm_events.watched", "ALTER TABLE ALL IN TABLESPACE pg_default"]:
        with pytest.raises(errors.FeatureNotSupported, match="cannot move"):
            db.execute(f"{move} SET TABLESPACE elsewhere")
    db.script("""
        CREATE ROLE application;
        ALTER TABLE item OWNER TO application;
        ALTER TABLE ALL IN TABLESPACE pg_default OWNED BY application SET TABLESPACE elsewhere;
        ALTER INDEX ALL IN TABLESPACE pg_default SET TABLESPACE elsewhere;
        ALTER TABLE mdm_events.chunk_0 SET TABLESPACE elsewhere;
        ALTER TABLE mdm_events.stream SET TABLESPACE elsewhere""")

    set_enabled(db, True)
    insert(db, 3)
    db.flush()
    assert delivered(db) == [1, 2, 3]


def test_database_in_another_tablespace_has_a_gap_until_resync(make_cluster):
    cluster = make_cluster()
    db = cluster.create_database()
    create_stream(db)
    make_tablespace(db)
    insert(db, 1)
    db.flush()
    cluster.disconnect()
    cluster.admin.execute(f"ALTER DATABASE {db.name} SET TABLESPACE elsewhere")
    assert "another tablespace" in wait_for_status(db, state="gap")["last_error"]
    db.execute("SELECT mdm_events.resync('h', backfill => false)")
    insert(db, 2)
    db.flush()
    assert delivered(db) == [1, 2]


@pytest.mark.parametrize("first, second", [("stream", "chunk_0"), ("chunk_0", "stream")])
def test_capture_holds_no_table_while_it_waits_for_another(paused, first, second):
    db = paused
    with db.connect(autocommit=False) as session:
        session.execute(f"LOCK mdm_events.{first} IN EXCLUSIVE MODE")
        insert(db, 2)
        db.wait_for(f"{WORKERS} AND backend_type LIKE '%capture' AND wait_event_type = 'Lock'")
        session.execute(f"LOCK mdm_events.{second} IN EXCLUSIVE MODE NOWAIT")
    assert_delivers(db, 2)


def test_capture_goes_on_while_retention_cannot_have_a_table(db):
    create_stream(db, ", retention => '1 s'")
    db.execute("SELECT mdm_events.pause('p')")
    store(db, 1)
    worker, since = db.value("SELECT pid FROM mdm_events.capture_status"), db.cluster.log_position()
    with db.connect(autocommit=False) as session:
        session.execute("LOCK mdm_events.cursor")
        waits = "SELECT count(*) FROM pg_locks WHERE pid = %s AND NOT granted"
        wait_until(lambda: db.value(waits, [worker]), "retention to wait", interval=0.01)
        wait_until(lambda: not db.value(waits, [worker]), "retention to give up", interval=0.01)
    store(db, 2)
    assert db.value("SELECT pid FROM mdm_events.capture_status") == worker, db.cluster.log(since)


def test_what_would_lose_events_is_refused(paused):
    db = paused
    db.script("CREATE ROLE stranger LOGIN; GRANT USAGE ON SCHEMA mdm_events TO stranger")
    for command in [
        "ALTER TABLE mdm_events.signal SET UNLOGGED",
        "ALTER TABLE mdm_events.chunk_0 SET UNLOGGED",
        "ALTER TABLE mdm_events.chunk_0 NO INHERIT mdm_events.chunk",
        "ALTER TABLE mdm_events.chunk_0 SET ACCESS METHOD heap",
        "ALTER TABLE mdm_events.watched RESET (fillfactor, user_catalog_table)",
        "ALTER TABLE mdm_events.handler OWNER TO stranger",
        "ALTER TABLE mdm_events.handler ALTER name SET STORAGE EXTENDED",
        "ALTER TABLE mdm_events.stream ADD created_at timestamptz NOT NULL DEFAULT now()",
        "ALTER TABLE mdm_events.stream RENAME lsn TO position",
        "ALTER TABLE mdm_events.started_handler RENAME TO other",
        "ALTER INDEX mdm_events.watched RENAME TO other",
        "ALTER TABLE mdm_events.started_handler SET SCHEMA public",
        "ALTER SCHEMA mdm_events RENAME TO other",
        "TRUNCATE item, mdm_events.chunk",
    ]:
        with pytest.raises(errors.FeatureNotSupported) as refusal:
            db.execute(command)
        assert "Leave the schema mdm_events out" in refusal.value.diag.message_hint
    with pytest.raises(errors.InsufficientPrivilege):
        db.as_user("stranger").execute("TRUNCATE mdm_events.chunk")

    for table in db.column(OWN_TABLES):
        db.execute(f"ALTER TABLE {table} SET (autovacuum_vacuum_scale_factor = 0.01), SET LOGGED")
    db.execute("SET allow_system_table_mods = on; TRUNCATE mdm_events.signal")
    store(db, 2)
    assert_delivers(db, 2)


def test_own_tables_are_heaps_whatever_the_default(cluster):
    db = cluster.create_database(extension=False)
    db.execute("""
        CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler;
        SET default_table_access_method = other;
        CREATE EXTENSION mdm_events;
        CREATE TABLE later ()""")
    others = "SELECT relname FROM pg_class JOIN pg_am am ON am.oid = relam WHERE amname = 'other'"
    assert db.column(others) == ["later"]
