"""status, capture_status, diagnose() and metrics(): what they say, and to whom."""

import pytest
from prometheus_client.parser import text_string_to_metric_families
from psycopg import errors

from harness import wait_until
from streams import (
    TO_RECEIVER,
    WORKERS,
    create_receiver,
    create_stream,
    delivered,
    findings,
    insert,
    set_enabled,
    status,
    wait_for_status,
)


def metrics(db):
    families = text_string_to_metric_families(db.value("SELECT mdm_events.metrics()"))
    return [sample for family in families for sample in family.samples]


def create_owner(db, name="alice"):
    db.script(f"""
        CREATE ROLE {name} LOGIN;
        GRANT ALL ON SCHEMA public TO {name};
        SELECT mdm_events.grant_usage('{name}')""")
    return db.as_user(name)


def test_healthy_stream(db):
    assert db.rows("SELECT state, slot_name FROM mdm_events.capture_status") == [("idle", None)]
    assert not findings(db, "")
    create_stream(db)
    name = 'a "b" \\ c\'é'
    db.execute("SELECT mdm_events.create_publisher(%s, handler => 'h', target => 'odd')", [name])
    db.execute("SELECT mdm_events.pause(%s)", [name])
    insert(db, 1, 3)
    wait_for_status(db, state="running", published=3, pending_events=0, oldest_pending_age=None, hint=None)
    db.wait_for("SELECT captured_events >= 3 FROM mdm_events.capture_status")

    [capture] = db.dicts("SELECT * FROM mdm_events.capture_status")
    slot = db.rows("SELECT slot_name, active_pid FROM pg_replication_slots WHERE database = current_database()")
    assert slot == [(capture["slot_name"], capture["pid"])]
    assert (capture["state"], capture["captured_events"], capture["last_error"]) == ("running", 3, None)
    assert capture["store_bytes"] > 0 and capture["retained_wal_bytes"] >= capture["lag_bytes"] >= 0
    workers = db.rows(f"SELECT backend_type, query FROM pg_stat_activity WHERE pid IN ({WORKERS})")
    assert len(workers) == 2 and all(query for _, query in workers)

    samples = [sample for sample in metrics(db) if sample.labels.get("publisher") == name]
    assert all(sample.labels["database"] == db.name for sample in samples)
    values = {(sample.name, sample.labels.get("state")): sample.value for sample in samples}
    assert values["mdm_events_pending_events", None] == 3
    assert values["mdm_events_published_messages_total", None] == 0
    assert [state for (_, state), value in values.items() if state and value] == ["paused"]

    [paused] = findings(db, "is paused")
    db.execute(paused["fix"].partition("Run ")[2])
    db.flush()
    assert db.column("SELECT severity FROM mdm_events.diagnose()") == ["notice"]
    assert "max_slot_wal_keep_size" in findings(db, "WAL")[0]["fix"]


def test_monitor_sees_counters_and_no_payload(db):
    alice, bob = create_owner(db), create_owner(db, "bob")
    db.script("CREATE ROLE watcher LOGIN IN ROLE pg_monitor; CREATE ROLE colleague LOGIN IN ROLE alice")
    watcher = db.as_user("watcher")
    create_stream(alice)
    alice.script("""
        SELECT mdm_events.create_publisher('halts', handler => 'h', on_failure => 'stop');
        ALTER TABLE p ADD CHECK ((value #>> '{new,note}')::int > 0);
        ALTER TABLE halts ADD CHECK ((value #>> '{new,note}')::int > 0);
        INSERT INTO item VALUES (1, 'confidential');
        SELECT mdm_events.backfill('halts', filter => $$note = 'confidential'$$)""")
    assert "confidential" in wait_for_status(alice, "halts", state="stopped")["last_error"]
    wait_for_status(watcher, dead_letters=1)
    assert status(watcher, "halts")["state"] == "stopped"
    # The session that ran the script shows its last statement until it has ended.
    db.wait_for("SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'psql'")

    sources = ["status", "capture_status", "backfills", "diagnose()", "metrics()", "metric_values"]
    for source in [f"mdm_events.{name}" for name in sources] + ["pg_stat_activity WHERE pid <> pg_backend_pid()"]:
        rows = watcher.rows(f"SELECT * FROM {source}")
        assert rows and "confidential" not in str(rows), source
    with pytest.raises(errors.InsufficientPrivilege):
        watcher.execute("SELECT * FROM mdm_events.dead_letters")
    db.execute("SELECT mdm_events.grant_usage('watcher')")
    assert db.as_user("colleague").value("SELECT value #>> '{new,note}' FROM mdm_events.dead_letters") == "confidential"

    assert not bob.rows("SELECT * FROM mdm_events.status") and not findings(bob, "publisher")
    assert not [sample for sample in metrics(bob) if "publisher" in sample.labels]
    assert not bob.rows("SELECT * FROM mdm_events.metric_values WHERE labels ? 'publisher'")
    calls = ["pause('p')", "resume('p')", "redrive('p')", "discard('p')", "backfill('p')", "cancel_backfill('p')"]
    for stranger in (bob, watcher):
        assert not stranger.rows("SELECT * FROM mdm_events.dead_letters")
        for call in [*calls, "replay('p', now())", "resync('h')"]:
            with pytest.raises(errors.InsufficientPrivilege):
                stranger.execute(f"SELECT mdm_events.{call}")


def test_fixes_for_indexes_and_replica_identity_run_as_given(db):
    db.script("""
        CREATE TABLE kind (id int PRIMARY KEY);
        CREATE TABLE party (id int PRIMARY KEY, "Kind" int REFERENCES kind);
        CREATE TABLE "Bill" (id int PRIMARY KEY, party int REFERENCES party) PARTITION BY HASH (id);
        CREATE TABLE bill_0 PARTITION OF "Bill" FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        SELECT mdm_events.create_handler('h');
        SELECT mdm_events.create_publisher('p', handler => 'h', root => 'party');
        SELECT mdm_events.add_child('p', '"Bill"');
        SELECT mdm_events.add_lookup('p', 'kind');
        ALTER TABLE bill_0 REPLICA IDENTITY DEFAULT""")
    fixes = [finding["fix"] for finding in findings(db, "index|IDENTITY FULL, so")]
    assert fixes == [
        "ALTER TABLE public.bill_0 REPLICA IDENTITY FULL;",
        'CREATE INDEX ON public."Bill" (party);',
        'CREATE INDEX ON public.party ("Kind");',
    ]
    db.script("\n".join(fixes))
    assert not findings(db, "index|IDENTITY FULL, so")


def test_a_backfill_does_not_hide_an_unlogged_table(db):
    db.script("""
        CREATE TABLE item (id int PRIMARY KEY) PARTITION BY HASH (id);
        CREATE TABLE item_0 PARTITION OF item FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        SELECT mdm_events.create_handler('h');
        SELECT mdm_events.create_publisher('p', handler => 'h', root => 'item');
        ALTER TABLE item_0 SET UNLOGGED;
        SELECT mdm_events.backfill('p')""")
    db.flush()
    [finding] = findings(db, "unlogged")
    assert finding["severity"] == "error"
    db.execute(finding["fix"])
    assert not findings(db, "is unlogged")


@pytest.mark.parametrize(
    ("revoke", "grant"),
    [
        ("REVOKE SELECT ON item FROM alice", "GRANT SELECT ON item TO alice"),
        ("ALTER TABLE item ENABLE ROW LEVEL SECURITY", "ALTER ROLE alice BYPASSRLS"),
        (
            "CREATE SCHEMA closed; ALTER TABLE item SET SCHEMA closed; SET search_path = public, closed",
            "GRANT USAGE ON SCHEMA closed TO alice",
        ),
    ],
)
def test_owner_who_loses_the_right_to_read_gets_nothing_until_it_is_back(db, revoke, grant):
    alice = create_owner(db)
    create_stream(alice)
    db.script("ALTER TABLE item OWNER TO postgres; GRANT SELECT ON item TO alice")
    insert(db, 1)
    db.flush()

    db.execute(revoke)
    insert(db, 2)
    wait_until(lambda: status(db)["last_error"] or status(db)["dead_letters"] or delivered(db) != [1])
    assert delivered(db) == [1]
    assert findings(db, 'handler "h" cannot capture')[0]["severity"] == "error"
    assert not alice.rows("SELECT FROM mdm_events.dead_letters WHERE value -> 'new' IS NOT NULL")
    with pytest.raises(errors.InsufficientPrivilege):
        alice.execute("SELECT * FROM mdm_events.events('h')")

    db.script(f"{grant}; SELECT mdm_events.resume('p')")
    db.flush()
    assert delivered(db) == [1, 2]


def test_unwatch_does_not_release_what_the_owner_may_not_read(db):
    alice = create_owner(db)
    create_stream(alice)
    alice.script("CREATE TABLE own (id int PRIMARY KEY); SELECT mdm_events.watch('h', 'own')")
    db.script("ALTER TABLE item OWNER TO postgres; REVOKE SELECT ON item FROM alice")
    insert(db, 1)
    wait_for_status(db, state="retrying", pending_events=1)

    alice.script("SELECT mdm_events.unwatch('h', 'item'); INSERT INTO own VALUES (2)")
    for call in ["resume", "redrive"]:
        alice.execute(f"SELECT mdm_events.{call}('p')")
        db.flush()
        assert delivered(db) == [2]
        assert alice.rows("SELECT key, value, error ~ 'permission' FROM mdm_events.dead_letters") == [
            (None, None, True)
        ]

    db.script("GRANT SELECT ON item TO alice; SELECT mdm_events.redrive('p')")
    db.flush()
    assert delivered(db) == [2, 1]


def test_owner_who_may_not_connect_is_named(db):
    alice = create_owner(db)
    create_receiver(alice)
    create_stream(alice, publisher_arguments=TO_RECEIVER)
    db.wait_for(f"SELECT EXISTS ({WORKERS} AND usename = 'alice')")
    db.execute(f"REVOKE CONNECT ON DATABASE {db.name} FROM PUBLIC")
    db.execute("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'alice'")
    insert(db, 1)
    assert '"alice"' in wait_for_status(db, state="retrying")["hint"]

    db.execute(findings(db, "may not connect")[0]["fix"])
    db.flush()
    assert delivered(db, "received") == [1]


def test_revoked_sink_is_not_reached(db, mock_kafka):
    create_stream(create_owner(db))
    db.execute("SELECT mdm_events.create_sink('out', 'kafka', %s)", [mock_kafka.sink_options()])
    topic = mock_kafka.topic()
    db.script(f"""
        CREATE ROLE senders ROLE alice;
        SELECT mdm_events.grant_sink('out', 'senders');
        SELECT mdm_events.alter_publisher('p', sink => 'out', target => '{topic}')""")
    insert(db, 1)
    db.flush()

    db.execute("REVOKE senders FROM alice")
    insert(db, 2)
    assert "out" in wait_for_status(db, state="retrying")["last_error"]
    assert findings(db, 'may not use sink "out"') and len(mock_kafka.read(topic)) == 1
    db.script("GRANT senders TO alice; SELECT mdm_events.resume('p')")
    db.flush()
    assert len(mock_kafka.read(topic)) == 2


def test_workers_switched_off_or_not_preloaded(make_cluster):
    cluster = make_cluster()
    db = cluster.create_database()
    create_stream(db)
    set_enabled(db, False)
    insert(db, 1)
    assert "mdm_events.enabled = on" in wait_for_status(db, state="stopped")["hint"]
    assert findings(db, "mdm_events.enabled is off, and the slot holds .* of WAL")

    cluster.restart({"shared_preload_libraries": "", "mdm_events.enabled": "on"})
    insert(db, 2)
    assert "shared_preload_libraries" in wait_for_status(db, state="stopped")["hint"]
    assert "shared_preload_libraries" in findings(db, "")[0]["fix"]
    assert db.rows("SELECT state, pid, lag_bytes > 0 FROM mdm_events.capture_status") == [("stopped", None, True)]
    assert metrics(db)
    for call in ["pause('p')", "resume('p')", "redrive('p')", "discard('p')", "replay('p', now())"]:
        db.execute(f"SELECT mdm_events.{call}")

    cluster.restart({"shared_preload_libraries": "mdm_events", "max_worker_processes": 3})
    assert "max_worker_processes" in wait_for_status(db, state="retrying")["hint"]
    assert findings(db, "max_worker_processes is 3")

    cluster.restart({"max_worker_processes": None})
    db.flush()
    assert delivered(db) == [1, 2]


def test_changes_that_outweigh_the_documents_get_a_number(db):
    create_stream(db, publisher_arguments=", root => 'item'")
    insert(db, 1)
    db.flush()
    assert not findings(db, "outweigh")
    db.execute("DO $$BEGIN FOR i IN 1..1000 LOOP UPDATE item SET note = i; END LOOP; END$$")
    db.flush()
    [finding] = findings(db, "outweigh")
    number = int(finding["fix"].split()[2])
    db.execute("SELECT mdm_events.alter_publisher('p', options => jsonb_build_object('changes', %s))", [number])
    assert not findings(db, "outweigh")
