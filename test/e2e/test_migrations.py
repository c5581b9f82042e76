"""Migrations beside each other, in unusual sessions, and over a configuration that is damaged or out of date."""

import pytest
from psycopg import errors

from harness import release
from streams import create_stream, delivered, findings, insert, wait_for_status

TWO_TABLES = """
    CREATE TABLE a (id int PRIMARY KEY, v text, w text);
    CREATE TABLE b (LIKE a INCLUDING ALL);
    SELECT mdm_events.create_handler('h', filter => 'v is null');
    SELECT mdm_events.watch('h', 'a'), mdm_events.watch('h', 'b');
    SELECT mdm_events.create_publisher('p', 'h', columns => '{id, v, w}');
    SELECT mdm_events.create_publisher('whole', 'h');
    SELECT mdm_events.mask('p', 'a', 'v'), mdm_events.mask('p', 'b', 'v');
    INSERT INTO a VALUES (1);
    INSERT INTO b VALUES (1);
    SELECT mdm_events.flush();"""
TREE = """
    CREATE TABLE part (id int PRIMARY KEY, item_id int);
    CREATE TABLE piece (id int PRIMARY KEY, part_id int);
    SELECT mdm_events.create_publisher('documents', 'h', 'item');
    SELECT mdm_events.add_child('documents', 'part', via => '{item_id}');
    SELECT mdm_events.add_child('documents', 'piece', under => 'part', via => '{part_id}');"""


def impatient(db):
    """A session in a transaction, in which a wait for a lock is an error."""
    session = db.connect(autocommit=False)
    session.execute("SET lock_timeout = '2 s'")
    return session


def listed(db):
    return sorted(db.value("SELECT columns FROM mdm_events.publishers WHERE name = 'p'"))


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
@pytest.mark.parametrize(
    ("migration", "columns"),
    [
        ("ALTER TABLE {t} RENAME v TO v_{t}", ["id", "v_a", "v_b", "w"]),
        ("ALTER TABLE {t} DROP w", ["id", "v"]),
        ("ALTER TABLE {t} ADD x int DEFAULT 1", ["id", "v", "w"]),
        ("ALTER TABLE {t} ALTER id TYPE bigint", ["id", "v", "w"]),
        ("ALTER TABLE {t} RENAME TO old_{t}", ["id", "v", "w"]),
        ("DROP TABLE {t}", ["id", "v", "w"]),
    ],
)
def test_migrations_of_two_tables_do_not_wait_for_each_other(db, migration, columns, isolation):
    db.script(TWO_TABLES + f"ALTER DATABASE {db.name} SET default_transaction_isolation = '{isolation}'")
    first, second = impatient(db), impatient(db)
    first.execute(migration.format(t="a"))
    second.execute(migration.format(t="b"))
    second.commit()
    first.commit()
    assert listed(db) == columns


def test_a_migration_and_a_change_to_other_configuration_do_not_wait(db):
    db.script(TWO_TABLES + "CREATE TABLE c (id int PRIMARY KEY)")
    migration, change = impatient(db), impatient(db)
    migration.execute("ALTER TABLE a RENAME v TO x")
    change.execute("SELECT mdm_events.create_handler('other'), mdm_events.watch('other', 'c')")
    migration.execute("ALTER TABLE b DROP w, ADD y int DEFAULT 1")
    migration.commit()
    change.commit()


def test_a_call_that_names_columns_waits_for_their_migration_without_holding_it_up(db):
    db.script(TWO_TABLES)
    migration, change = impatient(db), db.connect()
    migration.execute("ALTER TABLE a RENAME w TO x; ALTER TABLE b RENAME w TO x")
    change.pgconn.send_query(b"SELECT mdm_events.alter_publisher('whole', columns => '{w}')")
    db.wait_for("SELECT pg_blocking_pids(%s) <> '{}'", [change.info.backend_pid])
    migration.execute("SELECT mdm_events.mask('whole', 'a', 'x')")
    migration.commit()
    assert b'has a column "w"' in change.pgconn.get_result().error_message


def test_what_is_put_off_until_commit_follows_savepoints(db):
    db.script(f"""{TWO_TABLES}
        BEGIN;
        ALTER TABLE a RENAME w TO kept;
        SAVEPOINT s;
        ALTER TABLE b RENAME w TO undone;
        ALTER TABLE b ADD x int DEFAULT 1;
        SELECT mdm_events.pause('p');
        ROLLBACK TO s;
        COMMIT""")
    assert listed(db) == ["id", "kept", "v", "w"] and not findings(db, "backfill")


def test_a_backfill_in_the_migration_settles_it(db):
    db.script(TWO_TABLES)
    db.execute("ALTER TABLE a ADD x int DEFAULT 1; SELECT mdm_events.backfill('whole')")
    db.flush()
    assert not findings(db, "backfill")


def test_a_prepared_transaction_can_add_a_column(make_cluster):
    db = make_cluster({"max_prepared_transactions": 1}).create_database()
    db.script(TWO_TABLES + "BEGIN; ALTER TABLE a ADD x int DEFAULT 1; PREPARE TRANSACTION 'm'; COMMIT PREPARED 'm'")
    assert findings(db, '"whole" needs a backfill')
    with pytest.raises(errors.FeatureNotSupported, match="cannot PREPARE"):
        db.execute("BEGIN; ALTER TABLE a RENAME v TO y; PREPARE TRANSACTION 'm'")


def test_a_prepared_migration_holds_up_no_other(make_cluster):
    db = make_cluster({"max_prepared_transactions": 2}).create_database()
    db.script(TWO_TABLES + "SET lock_timeout = '2 s'")
    # The second time round, the publisher needs a backfill already.
    for column in "xy":
        for table in "ab":
            db.script(f"BEGIN; ALTER TABLE {table} ADD {column} int DEFAULT 1; PREPARE TRANSACTION '{table}'")
        db.script("COMMIT PREPARED 'b'; ALTER TABLE b ALTER id TYPE int USING id + 1; COMMIT PREPARED 'a'")
        assert len(findings(db, '"whole" needs a backfill')) == 1
    db.script("SELECT mdm_events.backfill('whole'); SELECT mdm_events.flush()")
    assert not findings(db, '"whole" needs a backfill')


def test_temporary_tables_do_not_wait_for_a_lock_on_ours(db):
    create_stream(db)
    locker, user = impatient(db), impatient(db)
    locker.execute("LOCK mdm_events.started_handler, mdm_events.entity")
    user.execute("""
        CREATE TEMP TABLE t (a int PRIMARY KEY);
        CREATE TEMP TABLE u AS SELECT 1 AS a;
        CREATE TEMP VIEW v AS SELECT 1;
        TRUNCATE t, u;
        ALTER TABLE t ADD b int DEFAULT 1, REPLICA IDENTITY FULL;
        ALTER TABLE t RENAME b TO c;
        ALTER TABLE t RENAME TO w;
        DROP TABLE w, u""")
    user.commit()
    locker.rollback()


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        ("RENAME note TO remark", ["documents"]),
        ("RENAME id TO number", ["documents", "keys"]),
        ("RENAME note TO old_note; ALTER TABLE item RENAME draft TO note", ["documents", "p"]),
        ('ALTER note TYPE text COLLATE "C"', ["documents", "keys"]),
    ],
)
def test_a_new_name_or_collation_asks_for_a_backfill_of_what_it_makes_wrong(db, change, stale):
    create_stream(db)
    db.script(f"""
        ALTER TABLE item ADD draft text, ADD other int;
        SELECT mdm_events.create_publisher('documents', 'h', 'item');
        SELECT mdm_events.create_publisher('keys', 'h', 'item', columns => '{{other}}');
        INSERT INTO item VALUES (1, 'a', 'b');
        ALTER TABLE item {change}""")
    assert [finding["problem"].split('"')[1] for finding in findings(db, "needs a backfill")] == stale


def test_a_publisher_whose_include_when_loses_its_column_does_as_the_warning_says(db):
    create_stream(db, publisher_arguments=", root => 'item', include_when => 'note is null'")
    hints = []
    db.session.add_notice_handler(lambda notice: hints.append(notice.message_hint))
    db.execute("ALTER TABLE item DROP note")
    insert(db, 1)
    assert "keeps retrying" in hints[0]
    wait_for_status(db, state="retrying")
    db.script("SELECT mdm_events.alter_publisher('p', include_when => 'id > 0'); SELECT mdm_events.flush()")
    db.script("SELECT mdm_events.redrive('p'); SELECT mdm_events.flush()")
    assert delivered(db) == [1]


@pytest.mark.parametrize("automatic", ["on", "off"])
def test_one_round_of_fixes_puts_an_unlogged_partition_right(db, automatic):
    db.script(f"""
        CREATE TABLE item (id int PRIMARY KEY) PARTITION BY RANGE (id);
        SELECT mdm_events.create_handler('h'), mdm_events.watch('h', 'item');
        SET mdm_events.set_replica_identity = {automatic};
        CREATE UNLOGGED TABLE rest PARTITION OF item DEFAULT""")
    [unlogged], [identity] = findings(db, "is unlogged"), findings(db, "IDENTITY")
    db.execute(unlogged["fix"])
    if automatic == "off":
        db.execute(identity["fix"])
    assert not findings(db, "unlogged|IDENTITY")


@pytest.mark.parametrize("change", ["RENAME city TO town", "ADD zip text", "DROP city"])
def test_a_table_whose_row_type_is_published_asks_for_a_backfill(db, change):
    create_stream(db)
    db.script("CREATE TABLE address (city text); ALTER TABLE item ADD home address[]; INSERT INTO item VALUES (1)")
    assert not findings(db, "backfill")
    db.execute(f"ALTER TABLE address {change}")
    assert findings(db, "needs a backfill: a type that")


@pytest.mark.parametrize(
    ("since", "statement", "changes_rows"),
    [
        (15, "ALTER TABLE item ALTER note SET STORAGE EXTERNAL, ALTER note SET COMPRESSION pglz", False),
        (15, "ALTER TABLE item SET (fillfactor = 50), CLUSTER ON item_pkey, DISABLE TRIGGER ALL", False),
        (15, "ALTER TABLE item ALTER id ADD GENERATED ALWAYS AS IDENTITY, ALTER twice DROP EXPRESSION", False),
        (
            15,
            "CREATE ACCESS METHOD m TYPE TABLE HANDLER heap_tableam_handler; ALTER TABLE item SET ACCESS METHOD m",
            False,
        ),
        (15, "ALTER DOMAIN code SET DEFAULT 'x'; ALTER DOMAIN code RENAME TO tag", False),
        (15, 'ALTER TABLE item ALTER note TYPE text COLLATE "C"; ALTER INDEX item_pkey RENAME TO k', False),
        (15, "DROP DOMAIN code CASCADE", True),
        (15, "ALTER TABLE item ADD n serial", True),
        (
            15,
            "CREATE TABLE more (LIKE item INCLUDING ALL); INSERT INTO more VALUES (2); ALTER TABLE more INHERIT item",
            True,
        ),
        (17, "ALTER TABLE item ALTER twice SET EXPRESSION AS (id * 3)", True),
        (18, "ALTER TABLE item ADD unseen int GENERATED ALWAYS AS (id) VIRTUAL", False),
    ],
)
def test_a_backfill_is_asked_for_exactly_where_rows_change(db, since, statement, changes_rows):
    if db.session.info.server_version < since * 10000:
        pytest.skip(f"it came with PostgreSQL {since}")
    create_stream(db)
    db.execute(
        "CREATE DOMAIN code AS text; ALTER TABLE item ADD c code, ADD twice int GENERATED ALWAYS AS (id * 2) STORED"
    )
    insert(db, 1)
    db.flush()
    db.execute(statement)
    assert bool(findings(db, "needs a backfill")) == changes_rows


def test_ddl_inside_an_event_trigger_and_under_odd_settings_is_followed(db):
    db.script(f"""{TWO_TABLES}
        CREATE FUNCTION mirror() RETURNS event_trigger LANGUAGE plpgsql AS $$
        BEGIN
            IF 'a'::regclass IN (SELECT objid FROM pg_event_trigger_ddl_commands()) THEN
                ALTER TABLE b RENAME v TO x;
            END IF;
        END $$;
        CREATE EVENT TRIGGER mirror ON ddl_command_end EXECUTE FUNCTION mirror();
        SET standard_conforming_strings = off; SET array_nulls = off; SET transform_null_equals = on;
        SET quote_all_identifiers = on; SET row_security = off; SET default_transaction_isolation = serializable;
        ALTER TABLE a RENAME v TO x;
        INSERT INTO b VALUES (2, NULL, 'w');
        INSERT INTO a VALUES (3, 'filtered')""")
    db.flush()
    assert listed(db) == ["id", "w", "x"] and delivered(db) == [1, 1, 2]


def test_a_declared_key_that_loses_its_index_is_named(db):
    create_stream(db)
    db.execute("SELECT mdm_events.define_entity('item', key => '{id}')")
    assert not findings(db, "unique")
    db.execute("ALTER TABLE item DROP CONSTRAINT item_pkey")
    assert findings(db, 'nothing keeps the key of entity "item" unique')


def test_replica_mode_changes_nothing_that_we_do(db):
    create_stream(db)
    db.script(f"""{TREE}
        SELECT mdm_events.create_handler('other'), mdm_events.watch('other', 'item', 'id > 0');
        SELECT mdm_events.create_publisher('q', 'other');
        SET session_replication_role = replica;
        DROP TABLE part;
        SELECT mdm_events.drop_handler('other');
        INSERT INTO item VALUES (1);
        SELECT mdm_events.flush()""")
    assert db.value("SELECT value -> 'document' FROM documents") == {"id": 1, "note": None}
    counts = "SELECT (SELECT count(*) FROM mdm_events.node), count(*) FROM mdm_events.publisher"
    assert db.rows(counts) == [(0, 2)] and delivered(db) == [1]


@pytest.mark.parametrize(("lost", "remaining"), [("part", ["documents", "p"]), ("root", ["p"])])
def test_a_damaged_publisher_stops_alone_and_the_fix_runs(db, lost, remaining):
    create_stream(db)
    db.script(f"""
        CREATE TABLE root (id int PRIMARY KEY);
        {TREE.replace("'item'", "'root'")}
        SET session_replication_role = replica;
        DELETE FROM mdm_events.entity WHERE name = '{lost}';
        INSERT INTO root VALUES (1);
        INSERT INTO item VALUES (1)""")
    db.wait_for("SELECT count(*) = 1 FROM p")
    db.wait_for("SELECT last_error ~ 'is damaged' FROM mdm_events.status WHERE publisher = 'documents'")
    [finding] = findings(db, "is damaged")
    db.execute(finding["fix"])
    db.flush()
    assert db.column("SELECT publisher FROM mdm_events.status WHERE state = 'running'") == remaining
    assert db.value("SELECT count(*) FROM documents") == len(remaining) - 1


@pytest.mark.parametrize("column", ["sink", "format"])
def test_a_publisher_with_an_unknown_sink_or_format_stops_alone(db, column):
    create_stream(db)
    db.script(f"""
        SELECT mdm_events.create_publisher('q', 'h');
        UPDATE mdm_events.publisher SET {column} = 'gone' WHERE name = 'q';
        SELECT mdm_events.alter_publisher('p', batch_size => 5);
        INSERT INTO item VALUES (1)""")
    wait_for_status(db, state="running", published=1)
    assert '"gone"' in wait_for_status(db, "q", state="retrying")["last_error"]
    db.script("SELECT mdm_events.drop_publisher('q'); SELECT mdm_events.flush()")


@pytest.mark.parametrize("table", ["entity", "handler", "publisher", "node", "watched", "expression"])
def test_no_missing_row_keeps_a_handler_from_being_dropped(db, table):
    create_stream(db)
    db.script(f"""{TREE}
        SELECT mdm_events.watch('h', 'item', 'id > 0'), mdm_events.mask('p', 'item', 'note');
        SET session_replication_role = replica;
        DELETE FROM mdm_events.{table} WHERE ctid = (SELECT min(ctid) FROM mdm_events.{table});
        RESET session_replication_role;
        INSERT INTO item VALUES (1);
        ALTER TABLE item RENAME id TO number;
        SELECT mdm_events.diagnose(), mdm_events.metrics();
        SELECT mdm_events.drop_handler('h', if_exists => true);
        SELECT mdm_events.create_handler('h'), mdm_events.watch('h', 'item'), mdm_events.create_publisher('p', 'h');
        INSERT INTO item VALUES (2);
        SELECT mdm_events.flush()""")
    assert db.value("SELECT value -> 'key' FROM p ORDER BY seq DESC LIMIT 1") == {"number": 2}


def test_a_table_dropped_while_the_library_was_not_loaded(make_cluster):
    db = make_cluster().create_database()
    create_stream(db)
    db.script(TREE)
    db.cluster.restart({"shared_preload_libraries": None})
    db.execute("DROP TABLE part")
    db.cluster.restart({"shared_preload_libraries": "mdm_events"})
    insert(db, 1)
    wait_for_status(db, published=1)
    [finding] = findings(db, "is damaged")
    db.execute(finding["fix"])
    db.flush()
    assert db.column("SELECT name FROM mdm_events.entities") == ["item"]


@pytest.mark.parametrize(
    "change",
    [
        "entity SET layer = 'upper'",
        "entity SET meta_names = '{origin}'",
        "handler SET batch_size = 0",
        "handler SET scopes = '{EVERYWHERE}'",
        "publisher SET meta_columns = '{colour}'",
        "publisher SET options = '[]'",
        "node SET parent_columns = '{}'",
        "expression SET purpose = 'deleted_when'",
    ],
)
def test_the_tables_refuse_what_no_reader_could_follow(db, change):
    create_stream(db, ", filter => 'id > 0'")
    db.script(TREE)
    with pytest.raises(errors.CheckViolation):
        db.execute(f"UPDATE mdm_events.{change}")


def test_a_filter_on_a_table_in_a_tree_warns_once(db):
    create_stream(db)
    db.script(TREE)
    db.execute("SELECT mdm_events.watch('h', 'piece', $$meta.event_type = 'INSERT'$$)")
    db.execute("SELECT mdm_events.watch('h', 'item', 'old.note != new.note')")
    db.execute("SELECT mdm_events.watch('h', 'part', 'id > 0')")
    db.execute("SELECT mdm_events.create_publisher('parts', 'h', 'part')")
    warning = 'the filter on entity "part" chooses events, not the rows in the tree of publisher "{}"'
    assert [n for n in db.notices if "chooses events" in n] == [warning.format("documents"), warning.format("parts")]


def test_periods_and_unvalidated_not_null(db):
    if db.session.info.server_version < 180000:
        pytest.skip("both came with PostgreSQL 18")
    db.script("""
        CREATE TABLE price (id int4range, valid daterange, PRIMARY KEY (id, valid WITHOUT OVERLAPS));
        CREATE TABLE sale (n int PRIMARY KEY, price int4range, valid daterange, code text UNIQUE,
                           FOREIGN KEY (price, PERIOD valid) REFERENCES price (id, PERIOD valid));
        INSERT INTO price VALUES ('[1,1]', '[2020-01-01,2021-01-01)');
        INSERT INTO sale VALUES (1, '[1,1]', '[2020-03-01,2020-04-01)');
        ALTER TABLE sale ADD CONSTRAINT coded NOT NULL code NOT VALID;
        SELECT mdm_events.create_handler('h'), mdm_events.watch('h', 'sale');
        SELECT mdm_events.create_publisher('prices', 'h', 'price');
        SELECT mdm_events.create_publisher('p', 'h', format => 'debezium', options => '{"schemas": true}')""")
    with pytest.raises(errors.FeatureNotSupported, match="has a PERIOD"):
        db.execute("SELECT mdm_events.add_child('prices', 'sale')")
    db.execute("SELECT mdm_events.add_child('prices', 'sale', via => '{price}', referenced => '{id}')")
    db.execute("DELETE FROM sale")
    db.flush()
    fields = db.value("SELECT value #> '{schema, fields, 0, fields}' FROM p WHERE value IS NOT NULL")
    assert [field["optional"] for field in fields if field["field"] in ("n", "code")] == [False, True]
    db.execute("SELECT mdm_events.define_entity('sale', key => '{code}')")
    assert any("unique and not null" in notice for notice in db.notices)


def test_pg_partman_makes_and_drops_partitions(db):
    db.require_extension("pg_partman")
    old = db.value("SELECT extversion < '5' FROM pg_extension WHERE extname = 'pg_partman'")
    db.script(f"""
        CREATE TABLE item (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
        SELECT create_parent('public.item', 'id', p_interval => '10', p_premake => 1,
                             p_type => '{"native" if old else "range"}');
        SELECT mdm_events.create_handler('h'), mdm_events.watch('h', 'item'), mdm_events.create_publisher('p', 'h');
        INSERT INTO item VALUES (1), (15);
        CALL run_maintenance_proc();
        INSERT INTO item VALUES (25);
        UPDATE item SET note = 'x' WHERE id = 25""")
    db.flush()
    assert db.value("SELECT value -> 'old' FROM p ORDER BY seq DESC LIMIT 1") == {"id": 25, "note": None}
    assert not findings(db, "IDENTITY|backfill")
    db.script("UPDATE part_config SET retention = '10', retention_keep_table = false; CALL run_maintenance_proc()")
    assert findings(db, "needs a backfill: table .*item_p0 was")


def test_migrations_work_before_the_extension_is_updated(make_cluster):
    db = release.install("1.0", make_cluster)
    release.load_stored(db, "1.0")
    for table in db.column("SELECT source::text FROM mdm_events.entity ORDER BY id"):
        columns = "SELECT attname::text FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0"
        for column in db.column(columns, [table]):
            db.execute(f"ALTER TABLE {table} RENAME {column} TO x; ALTER TABLE {table} RENAME x TO {column}")
            db.execute(f"ALTER TABLE {table} DROP {column} CASCADE, ADD {column} int DEFAULT 1")
        db.script(f"ALTER TABLE {table} RENAME TO old; CREATE TABLE {table} (); DROP TABLE old CASCADE")
    db.script("CREATE PUBLICATION everything FOR ALL TABLES; ALTER EXTENSION mdm_events UPDATE")
    assert db.column("SELECT name FROM mdm_events.entities") == []


def test_an_update_keeps_and_extends_the_grants_and_a_dump_has_them(make_cluster):
    db = release.install("1.0", make_cluster)
    script = db.cluster.installation.extensions / "mdm_events--1.0--1.1.sql"
    text = script.read_text()
    script.unlink()
    replacement = """
        DROP FUNCTION mdm_events.metrics, mdm_events.pause;
        CREATE FUNCTION mdm_events.metrics(more int = 0) RETURNS int RETURN 1;
        CREATE FUNCTION mdm_events.pause(more int = 0) RETURNS int RETURN 1;
        CREATE VIEW mdm_events.novelty AS SELECT;
        """
    script.write_text(text.replace("-- Privileges\n", replacement))
    db.script("""
        CREATE ROLE ann; CREATE ROLE bob; CREATE ROLE eve;
        SELECT mdm_events.grant_usage('ann');
        REVOKE EXECUTE ON FUNCTION mdm_events.pause FROM ann;
        GRANT USAGE ON SCHEMA mdm_events TO bob;
        GRANT EXECUTE ON FUNCTION mdm_events.pause TO bob WITH GRANT OPTION;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO eve;
        ALTER EXTENSION mdm_events UPDATE""")
    holders = "SELECT r FROM unnest('{ann, bob, eve, pg_monitor}'::name[]) r WHERE has_{}_privilege(r, %s, %s)"
    for kind, name, privilege, roles in [
        ("function", "replace_source(regclass, regclass)", "EXECUTE", ["ann"]),
        ("function", "metrics(int)", "EXECUTE", ["ann", "pg_monitor"]),
        ("function", "pause(int)", "EXECUTE", ["bob"]),
        ("function", "pause(int)", "EXECUTE WITH GRANT OPTION", ["bob"]),
        ("table", "novelty", "SELECT", ["ann"]),
        ("table", "former_table", "SELECT", []),
    ]:
        assert db.column(holders.replace("_{}_", f"_{kind}_"), [f"mdm_events.{name}", privilege]) == roles
    dump = db.run("pg_dump", "--schema-only")
    assert "GRANT SELECT ON TABLE mdm_events.novelty TO ann" in dump and "pg_monitor" not in dump
