"""The slot and the workers through a database's life: idling, loss, shutdown, DROP, restore and upgrade."""

import shutil

import pytest
from psycopg import errors

from harness import Cluster, Database, wait_until
from harness.installation import Installation, empty_data_directory, program, server_environment
from harness.system import as_server_user, give_to_server_user, run, scratch
from streams import (
    TO_RECEIVER,
    WORKERS,
    assert_flush_waits_for,
    assert_gap_until_resync,
    create_kafka_publisher,
    create_receiver,
    create_stream,
    delivered,
    findings,
    insert,
    set_enabled,
    slot_of,
    status,
    wait_for_status,
    wait_until_slot_lets_go,
    write_wal,
    writing,
)

SHUTDOWN_LIMIT = 5


def test_idle_database_holds_no_wal(cluster, db):
    create_stream(db)
    noisy = cluster.create_database(extension=False)
    noisy.execute("CREATE TABLE din AS SELECT generate_series(1, 20000)")
    wait_until_slot_lets_go(db)


def test_workers_report_statistics(db):
    create_stream(db)
    insert(db, 1, 500)
    db.wait_for("SELECT n_tup_ins = 500 FROM pg_stat_user_tables WHERE relname = 'p'")
    db.wait_for("SELECT sum(n_tup_upd) > 0 FROM pg_stat_user_tables WHERE relname = 'cursor'")


def test_reading_the_store_while_capture_writes_it_loses_nothing(db):
    """A reader whose snapshot left out the capture worker's transaction would mark its rows as aborted."""
    create_stream(db)
    db.flush()
    with db.connect(autocommit=False) as session:
        session.execute("SELECT FROM mdm_events.stream FOR SHARE")  # capture updates it after its inserts
        insert(db, 1)
        db.wait_for(f"{WORKERS} AND backend_type LIKE '%capture' AND wait_event_type = 'Lock'")
        insert(db, 2)
        assert status(db)["pending_events"] == 0
    db.flush()
    assert delivered(db) == [1, 2]


def drop_slot(db):
    db.execute("SELECT pg_drop_replication_slot(%s)", [slot_of(db)])


def invalidate_slot(db):
    db.cluster.configure({"max_slot_wal_keep_size": "1MB"})

    def lost():
        write_wal(db, 2)
        db.execute("CHECKPOINT")
        return db.value("SELECT wal_status = 'lost' FROM pg_replication_slots")

    wait_until(lost, "the slot to be invalidated")
    db.cluster.configure({"max_slot_wal_keep_size": None})


def advance_slot(db):
    db.execute("SELECT pg_replication_slot_advance(%s, pg_current_wal_lsn())", [slot_of(db)])


def replace_slot(db):
    name = slot_of(db)
    drop_slot(db)
    db.execute("SELECT pg_create_logical_replication_slot(%s, 'mdm_events')", [name])


def test_lost_slot_is_a_gap_until_resync(make_cluster):
    cluster = make_cluster()
    for lose in (drop_slot, invalidate_slot, advance_slot, replace_slot):
        db = cluster.create_database(lose.__name__)
        create_stream(db)
        insert(db, 1)
        db.flush()
        set_enabled(db, False)
        insert(db, 2)
        lose(db)
        set_enabled(db, True)
        assert_gap_until_resync(db)
        cluster.reset()


def test_resync_keeps_what_was_stored_and_starts_only_its_handler(make_cluster):
    db = make_cluster().create_database()
    create_stream(db)
    db.script("""
        CREATE TABLE keyless (note text);
        SELECT mdm_events.create_handler('second', max_wait => '10 ms');
        SELECT mdm_events.watch('second', 'keyless');
        SELECT mdm_events.create_publisher('q', handler => 'second');
        SELECT mdm_events.pause('p')""")
    insert(db, 1)
    wait_for_status(db, pending_events=1)
    set_enabled(db, False)
    drop_slot(db)
    insert(db, 2)
    set_enabled(db, True)

    db.script("SELECT mdm_events.resync('h', backfill => false); SELECT mdm_events.resume('p')")
    insert(db, 3)
    db.execute("SELECT mdm_events.flush('h')")
    assert delivered(db) == [1, 3]
    assert findings(db, 'publisher "p" needs a backfill') and status(db, "q")["state"] == "gap"

    db.execute("SELECT mdm_events.resync('second')")
    db.execute("INSERT INTO keyless VALUES ('kept')")
    db.flush()
    assert db.column("SELECT value #>> '{new,note}' FROM q") == ["kept"]
    db.execute("SELECT mdm_events.resync('h')")
    assert db.notices[-1] == 'handler "h" has no gap, skipping'


def test_broker_outage_holds_no_wal_and_delays_no_shutdown(make_cluster, mock_kafka):
    cluster = make_cluster()
    db = cluster.create_database()
    create_stream(db)
    topic = create_kafka_publisher(db, mock_kafka, "out", {"message.timeout.ms": 1000})
    insert(db, 1, 100)
    db.flush()
    mock_kafka.stop()
    insert(db, 101, 200)
    wait_for_status(db, "out", state="retrying", pending_events=100)
    wait_until_slot_lets_go(db)

    cluster.stop(timeout=SHUTDOWN_LIMIT)
    cluster.start()
    insert(db, 201, 300)
    mock_kafka.start()
    db.flush()
    assert {message.key_json["id"] for message in mock_kafka.read(topic)} == set(range(1, 301))


def test_shutdown_waits_for_no_standby_and_no_user_function(make_cluster):
    cluster = make_cluster({"synchronous_commit": "local"})
    db = cluster.create_database()
    create_stream(db)
    db.script("""
        CREATE FUNCTION linger(batch jsonb) RETURNS void LANGUAGE sql AS 'SELECT pg_sleep(20)';
        SELECT mdm_events.create_publisher('slow', handler => 'h', sink => 'function', target => 'linger')""")
    insert(db, 1)
    db.wait_for("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
    cluster.stop(timeout=SHUTDOWN_LIMIT)

    cluster.restart({"synchronous_standby_names": "absent", "synchronous_commit": None})
    db.execute("SET synchronous_commit = local")
    db.execute("SELECT mdm_events.drop_publisher('slow')")
    insert(db, 2)
    assert_flush_waits_for(db, "standby")
    cluster.stop(timeout=SHUTDOWN_LIMIT)

    cluster.restart({"synchronous_standby_names": None})
    db.flush()
    assert delivered(db) == [1, 2]


def test_databases_can_be_dropped_and_copied(cluster, db, mock_kafka):
    admin = cluster.admin
    admin.execute("SET statement_timeout = '30 s'")
    create_stream(db)
    create_kafka_publisher(db, mock_kafka, "out")
    insert(db, 1, 20)
    db.flush()

    def drop_another():
        admin.execute(f"DROP DATABASE {cluster.create_database(extension=False).name}")

    drop_another()
    with writing(db):
        drop_another()
    mock_kafka.stop()
    insert(db, 21)
    wait_for_status(db, "out", state="retrying")
    drop_another()

    db.session.close()
    admin.execute(f"CREATE DATABASE copied TEMPLATE {db.name}")
    copied = Database(cluster, "copied")
    assert status(copied)["state"] == status(copied, "out")["state"] == "gap"
    admin.execute(f"ALTER DATABASE {db.name} RENAME TO renamed")
    db = Database(cluster, "renamed")
    insert(db, 22)
    wait_until(lambda: delivered(db)[-1] == 22)

    db.session.close()
    admin.execute("DROP DATABASE renamed")
    assert admin.value("SELECT count(*) FROM pg_replication_slots") == 0


def test_drop_that_fails_or_is_rolled_back_loses_nothing(cluster, db):
    create_stream(db)
    db.execute("CREATE ROLE stranger LOGIN")
    insert(db, 1)
    with db.connect(autocommit=False) as session:
        session.execute("DROP EXTENSION mdm_events")
        session.rollback()
    for name, statement in [(db.name, "DROP EXTENSION mdm_events"), ("postgres", f"DROP DATABASE {db.name}")]:
        with pytest.raises(errors.InsufficientPrivilege):
            Database(cluster, name, "stranger").execute(statement)
    with pytest.raises(errors.QueryCanceled), cluster.connect() as session:
        session.execute("SET statement_timeout = '500 ms'")
        session.execute(f"DROP DATABASE {db.name}")  # waits for our own session
    insert(db, 2)
    db.flush()
    assert delivered(db) == [1, 2]

    db.execute("DROP EXTENSION mdm_events")
    wait_until(lambda: not db.column(WORKERS) and not db.rows("SELECT FROM pg_replication_slots"))
    assert delivered(db) == [1, 2]


def test_restored_dump_publishes_nothing_until_resync(cluster, db):
    create_receiver(db)
    create_stream(db)
    db.script(f"""
        INSERT INTO fault VALUES ('23514', 1);
        SELECT mdm_events.create_publisher('documents', handler => 'h', root => 'item');
        SELECT mdm_events.create_publisher('refusing', handler => 'h'{TO_RECEIVER})""")
    insert(db, 1)
    db.flush()
    dump = cluster.make_directory("dumps") / f"{db.name}.dump"
    db.run("pg_dump", "--format=custom", f"--file={dump}")

    restored = cluster.create_database(extension=False)
    restored.run("pg_restore", "--exit-on-error", f"--dbname={restored.name}", dump)
    for view in ("handlers", "watches", "publishers", "dead_letters"):
        query = f"SELECT * FROM mdm_events.{view} ORDER BY 1"
        assert restored.rows(query) == db.rows(query) != []
    restored.execute("DELETE FROM fault")
    assert_gap_until_resync(restored)
    first, *later = restored.column("SELECT (value ->> 'version')::bigint FROM documents ORDER BY seq")
    assert first < min(later)

    restored.execute("SELECT mdm_events.redrive('refusing'), mdm_events.create_publisher('new', handler => 'h')")
    restored.flush()
    assert delivered(restored, "received")[-1] == 1 and status(restored, "refusing")["dead_letters"] == 0


def test_pg_upgrade_keeps_the_configuration_and_reports_the_lost_slot(make_cluster):
    # pg_ctl starts the server that lies beside its own file, so a link to it would not do.
    installation = Installation(scratch() / "upgrade")
    (installation.bin / "pg_ctl").unlink()
    shutil.copy(program("pg_ctl"), installation.bin)
    old = make_cluster(installation=installation)
    db = old.create_database()
    create_stream(db)
    insert(db, 1)
    db.flush()
    # From PostgreSQL 17 pg_upgrade carries a slot over, but only one that has nothing left to decode.
    set_enabled(db, False)
    if int(db.value("SHOW server_version_num")) >= 170000:
        drop_slot(db)
    old.configure({"mdm_events.enabled": "on"})
    old.stop()

    new = Cluster(installation=installation)
    try:
        give_to_server_user(shutil.copytree(empty_data_directory(), new.data))
        new.start().stop()
        options = [f"--old-bindir={old.installation.bin}", f"--new-bindir={new.installation.bin}", "--no-sync"]
        options += [f"--old-datadir={old.data}", f"--new-datadir={new.data}", "--username=postgres"]
        options += [f"--old-port={old.port}", f"--new-port={new.port}"]
        run(as_server_user([program("pg_upgrade"), *options]), env=server_environment(), cwd=new.directory)
        assert_gap_until_resync(Database(new.start(), db.name))
        assert not new.faults()
    finally:
        new.destroy()


def test_commit_waits_for_a_slot_that_its_transaction_could_not_make(db):
    db.execute("""
        CREATE TABLE drop_in (id int PRIMARY KEY);
        SELECT mdm_events.create_handler('late'), mdm_events.watch('late', 'drop_in')""")
    db.execute("INSERT INTO drop_in VALUES (1)")
    db.flush()
    assert db.column("SELECT value -> 'key' FROM mdm_events.events('late')") == [{"id": 1}]


def test_workers_come_back_when_the_database_allows_connections_again(db):
    create_stream(db)
    db.flush()
    # A worker that is just connecting would get in, and not yet show as one to terminate.
    wait_until(lambda: len(db.column(WORKERS)) == 2, "capture and delivery to start")
    admin = db.cluster.admin
    admin.execute(f'ALTER DATABASE "{db.name}" ALLOW_CONNECTIONS false')
    db.execute(f"SELECT pg_terminate_backend(pid, 10000) FROM ({WORKERS}) workers")
    # With no flush(), which would ask for the workers itself.
    insert(db, 1)
    wait_until(lambda: not db.column(WORKERS), "the workers to stop")
    admin.execute(f'ALTER DATABASE "{db.name}" ALLOW_CONNECTIONS true')
    wait_until(lambda: delivered(db) == [1], timeout=30)
