"""PostgreSQL's own programs and settings, on a database that is being captured."""

import pytest

from harness.installation import major_version, program
from harness.system import as_server_user, run
from streams import assert_gap_until_resync, create_stream, delivered, insert, writing


def inserted(db, table="p"):
    inserts = f"{table} WHERE value ->> 'event_type' = 'INSERT'"
    return db.column(f"SELECT (value #>> '{{key,id}}')::int FROM {inserts} ORDER BY seq")


def test_programs_that_go_through_a_whole_database(db):
    create_stream(db)
    db.require_extension("amcheck")
    db.script("""
        SELECT mdm_events.create_publisher('waiting', handler => 'h'), mdm_events.pause('waiting');
        ALTER TABLE mdm_events.chunk_0 CLUSTER ON chunk_0_pkey;
        ALTER TABLE mdm_events.publisher CLUSTER ON publisher_pkey""")
    commands = [
        ["vacuumdb", "--full", "--analyze"],
        ["vacuumdb", "--freeze", "--jobs=2"],
        ["clusterdb"],
        ["reindexdb", "--system"],
        ["reindexdb", "--schema=mdm_events"],
        ["reindexdb", "--concurrently"],
        # Given both options, some minor releases miss the dead rows that a concurrent build rightly leaves out.
        ["pg_amcheck", "--schema=mdm_events", "--heapallindexed"],
        ["pg_amcheck", "--schema=mdm_events", "--parent-check"],
    ]
    with writing(db):
        for number, command in enumerate(commands):
            insert(db, number)
            db.run(*command)
    db.execute("SELECT mdm_events.resume('waiting')")
    db.flush()
    messages = "SELECT value ->> 'id' FROM {} ORDER BY seq"
    assert db.column(messages.format("waiting")) == db.column(messages.format("p"))
    assert inserted(db) == list(range(len(commands)))


@pytest.mark.parametrize(
    "passes",
    [
        [["--jobs=3"]],
        [["--single-transaction", "--no-owner", "--no-privileges"]],
        [["--section=pre-data"], ["--section=data"], ["--section=post-data"]],
        [["--schema-only"], ["--data-only", "--disable-triggers"]],
        [[], ["--clean", "--if-exists"]],
    ],
    ids=lambda passes: passes[-1][0],
)
def test_each_way_of_restoring_gives_a_gap(cluster, db, passes):
    create_stream(db)
    insert(db, 1)
    db.flush()
    dump = cluster.make_directory("dumps") / f"{db.name}.dump"
    db.run("pg_dump", "--format=custom", f"--file={dump}")
    restored = cluster.create_database(extension=False)
    for options in passes:
        restored.run("pg_restore", "--exit-on-error", f"--dbname={restored.name}", *options, dump)
    assert_gap_until_resync(restored)


def test_restore_over_a_live_database_gives_a_gap(cluster, db):
    create_stream(db)
    insert(db, 1)
    db.flush()
    db.script(db.run("pg_dump", "--clean", "--if-exists"))
    assert_gap_until_resync(db)


def test_rewound_primary_holds_no_wal_and_has_a_gap_when_promoted(make_cluster):
    old = make_cluster({"wal_log_hints": "on", "wal_keep_size": "1GB"})
    db = old.create_database()
    create_stream(db)
    new = make_cluster(standby_of=old)
    new.promote()
    new.admin.execute("CHECKPOINT")
    insert(db, 1)
    db.flush()
    old.stop()
    source = f"--source-server=host={new.host} port={new.port} user=postgres"
    run(as_server_user([program("pg_rewind"), "--no-sync", source, "-D", old.data]), cwd=old.directory)
    old.follow(new)
    new.admin.execute("CHECKPOINT")  # WAL that only streaming can bring
    old.wait_for_replay(new)
    assert db.rows("SELECT FROM pg_replication_slots") == []
    old.promote()
    assert delivered(db) == []
    assert_gap_until_resync(db)


def test_the_servers_timeouts_and_defaults_do_not_reach_the_workers(make_cluster):
    cluster = make_cluster()
    db = cluster.create_database()
    create_stream(db)
    db.script("""
        CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.1); RETURN NULL; END';
        CREATE TRIGGER linger AFTER INSERT ON p EXECUTE FUNCTION linger()""")
    timeouts = ["statement_timeout", "lock_timeout", "idle_session_timeout", "idle_in_transaction_session_timeout"]
    settings = dict.fromkeys(timeouts + ["transaction_timeout"] * (major_version() >= 17), "20ms")
    settings |= {"default_transaction_read_only": "on", "default_transaction_isolation": "serializable"}
    for name, value in settings.items():
        db.execute(f"ALTER DATABASE {db.name} SET {name} = '{value}'")
    workers = "SELECT pid FROM pg_stat_activity WHERE backend_type IN ('mdm_events capture', 'mdm_events delivery')"
    db.execute(f"SELECT pg_terminate_backend(pid, 10000) FROM ({workers}) workers")
    insert(db, 1)
    db.flush()
    since, before = cluster.log_position(), sorted(db.column(workers))
    insert(db, 2)
    db.flush()
    assert delivered(db) == [1, 2] and sorted(db.column(workers)) == before
    assert "ERROR" not in cluster.log(since)
