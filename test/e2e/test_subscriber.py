"""The extension on a subscriber, with the writers on an upstream that does not have it."""

import json
import re
import time

import pytest
from psycopg import errors

from harness import ROOT, Cluster, manual, release, wait_until
from harness.installation import major_version
from harness.system import run
from harness.upstream import (
    READER,
    SUBSCRIBER_SETTINGS,
    Upstream,
    drop_foreign_keys,
    upstream_programs,
    wait_until_copied,
)
from server_logs import watch_log
from streams import assert_flush_waits_for, findings, status
from trees import call, child, current_documents, publish, publish_events, root, table_messages
from views import View

ITEM = "CREATE TABLE item (id int PRIMARY KEY, v text);"
PARTS = """
    CREATE TABLE part (id int PRIMARY KEY, item_id int) PARTITION BY RANGE (id);
    CREATE TABLE part_1 PARTITION OF part FOR VALUES FROM (0) TO (10);
    CREATE TABLE part_2 PARTITION OF part FOR VALUES FROM (10) TO (20);"""
PART_3 = "CREATE TABLE part_3 PARTITION OF part FOR VALUES FROM (20) TO (30)"
TRIGGERS = "SELECT tgrelid::regclass::text FROM pg_trigger WHERE tgname ~ '^mdm_events_truncate' ORDER BY 1"


@pytest.fixture(scope="module")
def servers():
    both = {"logical_decoding_work_mem": "64kB", "max_prepared_transactions": 1}
    with Upstream(both) as upstream, Cluster(SUBSCRIBER_SETTINGS | both) as subscriber:
        yield upstream.create_source("crm"), subscriber


@pytest.fixture
def db(servers, request):
    subscriber = servers[1]
    watch_log(request, subscriber)
    database = subscriber.create_database()
    yield database
    for name in database.column("SELECT quote_ident(subname) FROM pg_subscription"):
        database.execute(f"DROP SUBSCRIPTION {name}")
    subscriber.reset()


@pytest.fixture
def source(servers):
    servers[0].clear()
    return servers[0]


def on_both(source, db, sql):
    db.execute(sql)
    source.execute(sql)


class Events:
    """Runs statements upstream, and gives the events that have come since the last time."""

    def __init__(self, source, db):
        self.source, self.db, self.seen = source, db, 0

    def after(self, sql="SELECT"):
        wait_until_copied(self.db)
        self.source.execute(sql)
        self.source.wait_until_applied()
        self.db.flush()
        new = table_messages(self.db, "events")[self.seen :]
        self.seen += len(new)
        return new

    def purged_by(self, sql):
        purges = [event for event in self.after(sql) if event["event_type"] == "PURGE"]
        return sorted((event["entity"], (event["old"] or {}).get("id")) for event in purges)


def upstream_row(db, state, error=""):
    query = "SELECT * FROM mdm_events.upstreams WHERE state = %s AND coalesce(last_error, '') ~ %s"
    return wait_until(lambda: db.dicts(query, [state, error]), f"a subscription that is {state}")[0]


def metric_state(db):
    [state] = re.findall(r'mdm_events_upstream_state\{.*state="(\w+)"\} 1', db.value("SELECT mdm_events.metrics()"))
    return state


# TRUNCATE


def test_truncate_gives_a_purge_for_each_row(source, db):
    on_both(source, db, ITEM + PARTS)
    source.feed(db)
    wait_until_copied(db)
    publish_events(db, "events", "item", "part")
    events = Events(source, db)
    fill = "INSERT INTO item VALUES (1), (2); INSERT INTO part VALUES (1), (11);"

    assert events.purged_by(f"{fill} TRUNCATE part_2") == [("part", 11)]
    assert events.purged_by("TRUNCATE item, part") == [("item", 1), ("item", 2), ("part", 1)]
    twice = "INSERT INTO item VALUES (3); TRUNCATE item; INSERT INTO item VALUES (4); TRUNCATE item"
    assert events.purged_by(twice) == [("item", 3), ("item", 4)]

    on_both(source, db, PART_3)
    assert "REFRESH PUBLICATION" in findings(db, "part_3 is in no subscription")[0]["fix"]
    db.execute(f"ALTER SUBSCRIPTION {source.name} REFRESH PUBLICATION")
    assert findings(db, "part_3") == []
    assert events.purged_by("INSERT INTO part VALUES (21); TRUNCATE part_3") == [("part", 21)]

    for switch in "DISABLE", "ENABLE":
        db.execute(f"ALTER TABLE item {switch} TRIGGER ALL")
        assert events.purged_by("INSERT INTO item VALUES (5); TRUNCATE item") == [("item", 5)]

    # One that runs here is captured once, whether a session or a trigger in the apply worker runs it.
    events.after(fill)
    db.execute("SET session_replication_role = replica; TRUNCATE part_1; RESET session_replication_role")
    db.execute("""
        CREATE FUNCTION clear() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN TRUNCATE public.part_2; RETURN NULL; END';
        CREATE TRIGGER clear AFTER INSERT ON item FOR EACH ROW EXECUTE FUNCTION clear();
        ALTER TABLE item ENABLE REPLICA TRIGGER clear""")
    assert events.purged_by("INSERT INTO item VALUES (6)") == [("part", 1), ("part", 11)]


def test_truncate_through_the_root_reaches_new_partitions_and_may_be_one_purge(source, db):
    on_both(source, db, PARTS)
    publish_events(db, "events", "part")
    source.feed(db, publication_options="publish_via_partition_root")
    events = Events(source, db)
    on_both(source, db, PART_3)
    refill = "INSERT INTO part VALUES (1), (21); TRUNCATE part"
    assert events.purged_by(refill) == [("part", 1), ("part", 21)]
    assert findings(db, "part_3") == []

    call(db, "define_entity", "part", options={"on_truncate": "table"})
    assert events.purged_by(f"{refill}; {refill}") == [("part", None)] * 2


def test_truncate_in_a_prepared_transaction_of_a_table_with_an_ordinary_owner(source, db):
    on_both(source, db, ITEM)
    db.execute("CREATE ROLE plain; ALTER TABLE item OWNER TO plain")
    publish_events(db, "events", "item", filter="meta.origin = 'crm'")
    source.feed(db, "two_phase, binary")
    db.wait_for("SELECT subtwophasestate = 'e' FROM pg_subscription")
    events = Events(source, db)
    events.after("INSERT INTO item VALUES (1)")

    source.execute("BEGIN; TRUNCATE item; PREPARE TRANSACTION 'undone'")
    assert events.purged_by("ROLLBACK PREPARED 'undone'") == []
    source.execute("BEGIN; TRUNCATE item; PREPARE TRANSACTION 'done'")
    db.wait_for("SELECT count(*) = 1 FROM pg_prepared_xacts")
    assert events.purged_by("COMMIT PREPARED 'done'") == [("item", 1)]


def test_the_update_from_the_first_release_places_the_trigger(source, make_cluster):
    db = release.install("1.0", make_cluster, {"mdm_events.enabled": "off"})
    release.load_stored(db, "1.0")
    source.execute("CREATE TABLE household (id int PRIMARY KEY)")
    source.feed(db, "enabled = false")
    assert db.column(TRIGGERS) == []
    db.execute("ALTER EXTENSION mdm_events UPDATE")
    assert db.column(TRIGGERS) == ["household"]
    source.unsubscribe(db)


def test_only_tables_that_are_subscribed_and_captured_have_the_trigger(source, db):
    on_both(source, db, ITEM + PARTS)
    db.execute("CREATE TABLE own (id int PRIMARY KEY)")
    publish_events(db, "events", "item", "own")
    assert db.column(TRIGGERS) == []
    source.feed(db, "enabled = false")
    assert db.column(TRIGGERS) == ["item"]
    assert "before_replicated_truncate" not in db.run("pg_dump", "--schema-only")

    call(db, "watch", "h", "part")
    call(db, "unwatch", "h", "item")
    assert db.column(TRIGGERS) == ["part_1", "part_2"]

    db.execute("UPDATE pg_trigger SET tgenabled = 'D' WHERE tgrelid = 'part_1'::regclass")
    assert "REFRESH PUBLICATION" in findings(db, "part_1 lacks the trigger")[0]["fix"]
    db.script(f"ALTER SUBSCRIPTION {source.name} ENABLE; ALTER SUBSCRIPTION {source.name} REFRESH PUBLICATION")
    assert findings(db, "lacks the trigger") == []

    wait_until_copied(db)
    with db.session.transaction(force_rollback=True):
        db.execute("DROP EXTENSION mdm_events")
        assert db.column(TRIGGERS) == []
    source.unsubscribe(db)
    assert db.column(TRIGGERS) == []


# The first copy


@pytest.mark.parametrize("kind", ["tree", "view"])
def test_documents_wait_for_the_copy_at_first_and_after_a_refresh(source, db, kind):
    on_both(source, db, ITEM + PARTS)
    source.execute("INSERT INTO item SELECT generate_series(1, 20); INSERT INTO part SELECT id - 1, id FROM item")
    tree = root("item", child("part", {"item_id": "id"}))
    parts = "SELECT coalesce(jsonb_agg(p ORDER BY id), '[]') FROM part p WHERE item_id = i.id"
    same_view = View("doc", f"SELECT *, ({parts}) AS part FROM item i").create(db)
    publish(db, tree if kind == "tree" else same_view, max_wait="1 ms")
    call(db, "watch", "h", "part")
    call(db, "create_publisher", "events", handler="h")
    source.feed(db, "enabled = false")

    def assert_held(table, events, documents):
        db.wait_for("SELECT count(*) = %s FROM events", [events])
        db.wait_for("SELECT tables_copying = 1 FROM mdm_events.upstreams")
        assert_flush_waits_for(db, f'subscription "{source.name}" to copy table {table}')
        assert len(table_messages(db)) == documents
        assert status(db, "docs")["state"] == "starting" and f"to copy table {table}" in status(db, "docs")["hint"]
        assert status(db, "events")["state"] == "running" and metric_state(db) == "copying"

    with db.connect(autocommit=False) as blocker:
        blocker.execute("LOCK item IN SHARE MODE")
        db.execute(f"ALTER SUBSCRIPTION {source.name} ENABLE")
        assert_held("item", events=20, documents=0)
    db.flush()
    assert all(len(message["document"]["part"]) == 1 for message in table_messages(db))
    assert current_documents(table_messages(db)) == tree.expected(source)

    # A trigger holds the new partition's copy up, and lets the subscription's other changes through.
    sent = len(table_messages(db))
    on_both(source, db, PART_3)
    db.execute("""
        CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
        CREATE TRIGGER hold BEFORE INSERT ON part_3 FOR EACH ROW EXECUTE FUNCTION hold();
        ALTER TABLE part_3 ENABLE REPLICA TRIGGER hold;
        SELECT pg_advisory_lock(1)""")
    source.execute("INSERT INTO part VALUES (21, 1), (22, 2)")
    db.execute(f"ALTER SUBSCRIPTION {source.name} REFRESH PUBLICATION")
    db.wait_for("SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'advisory'")
    source.execute("UPDATE part SET item_id = 1 WHERE id = 5; INSERT INTO part VALUES (23, 3)")
    assert_held("part_3", events=21, documents=sent)
    db.execute("SELECT pg_advisory_unlock(1)")
    db.flush()
    assert current_documents(table_messages(db)) == tree.expected(source)

    # Row 23 came through the worker that copied its table, but after the copy.
    events = table_messages(db, "events")
    assert [event["new"]["id"] for event in events if not event["meta"].get("backfill")] == [5, 23]
    assert {event["meta"]["origin"] for event in events} == {source.name}


def test_copying_again_after_a_lost_slot_shows_as_gone_only_the_roots_that_are(source, db):
    on_both(source, db, ITEM + PARTS)
    source.execute("INSERT INTO item VALUES (1), (2); INSERT INTO part VALUES (1, 1)")
    tree = root("item", child("part", {"item_id": "id"}))
    publish(db, tree, max_wait="1 ms")
    source.feed(db)
    db.flush()

    db.execute("ALTER SUBSCRIPTION crm DISABLE")
    source.wait_for("SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'crm'")
    source.as_user(READER).execute("SELECT pg_drop_replication_slot('crm')")
    db.execute("ALTER SUBSCRIPTION crm ENABLE")
    assert "subscribe again" in upstream_row(db, "failing", 'slot "crm" does not exist')["hint"]

    call(db, "pause", "docs")
    db.script("ALTER SUBSCRIPTION crm DISABLE; ALTER SUBSCRIPTION crm SET (slot_name = NONE); DROP SUBSCRIPTION crm")
    source.execute("DELETE FROM item WHERE id = 2; DROP PUBLICATION mdm")
    db.execute("TRUNCATE item, part")
    source.feed(db)
    call(db, "resume", "docs")
    db.flush()
    assert {message["key"]["id"] for message in table_messages(db) if message["document"] is None} == {2}
    assert current_documents(table_messages(db)) == tree.expected(source)


def test_copied_rows_are_a_snapshot_in_other_formats_and_have_ids_of_their_own(source, db):
    on_both(source, db, "CREATE TABLE note (v text); ALTER TABLE note REPLICA IDENTITY FULL")
    source.execute("INSERT INTO note VALUES ('same'), ('same')")
    publish_events(db, "events", "note", meta_columns=["creation_date"])
    call(db, "create_publisher", "changes", handler="h", format="debezium")
    source.feed(db)
    assert "subscribed table note has no primary key" in db.notices

    events = Events(source, db).after("INSERT INTO note VALUES ('new')")
    assert [list(event["meta"]) for event in events] == [["backfill"], ["backfill"], ["creation_date"]]
    assert len({event["id"] for event in events}) == 3
    assert [change["payload"]["op"] for change in table_messages(db, "changes")] == ["r", "r", "c"]


# Replica identity


@pytest.mark.parametrize("other_key", ["", ", id int PRIMARY KEY DEFAULT 1"], ids=["no key", "another key"])
def test_watch_is_refused_where_it_would_stop_the_subscription(source, db, other_key):
    on_both(source, db, f"CREATE TABLE coded (code text NOT NULL CONSTRAINT by_code UNIQUE, v int {other_key})")
    on_both(source, db, "ALTER TABLE coded REPLICA IDENTITY USING INDEX by_code")
    db.execute("CREATE UNIQUE INDEX alone ON coded (code); ALTER TABLE coded REPLICA IDENTITY USING INDEX alone")
    source.execute("INSERT INTO coded VALUES ('a', 1)")
    source.feed(db)
    call(db, "create_handler", "h")
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="would stop subscription") as refusal:
        call(db, "watch", "h", "coded")

    db.execute("ALTER TABLE coded DROP CONSTRAINT IF EXISTS coded_pkey")
    db.execute(re.search(r"ALTER TABLE .*(?=\.$)", refusal.value.diag.message_hint)[0])
    wait_until_copied(db)
    call(db, "watch", "h", "coded")
    call(db, "create_publisher", "events", handler="h")
    [event] = Events(source, db).after("UPDATE coded SET v = 2")
    assert (event["old"]["v"], event["new"]["v"]) == (1, 2)


# Context


def test_context_is_that_of_the_owner_as_of_each_change(source, db):
    on_both(source, db, ITEM)
    db.execute("CREATE TABLE audit (id int PRIMARY KEY)")
    publish_events(
        db, "events", "item", "audit", meta_columns=["origin", "source_system", "operation_type", "modified_by"]
    )
    db.execute("CREATE ROLE feed LOGIN SUPERUSER; ALTER ROLE feed SET mdm_events.source_system = 'eu'; SET ROLE feed")
    source.feed(db)
    db.execute("RESET ROLE")
    events = Events(source, db)

    def meta_after(sql):
        return [event["meta"] for event in events.after(sql)]

    expected = {"origin": source.name, "source_system": "eu", "operation_type": "SERVICE"}
    assert meta_after("INSERT INTO item VALUES (1)") == [expected]

    db.execute(f"""
        ALTER DATABASE {db.name} SET mdm_events.source_system = 'of the database';
        ALTER DATABASE {db.name} SET mdm_events.scope = 'batch';
        ALTER ROLE feed IN DATABASE {db.name} SET mdm_events.source_system = 'Sør';
        ALTER ROLE feed IN DATABASE postgres SET mdm_events.modified_by = 'of another database';
        ALTER ROLE feed SET mdm_events.origin = 'crm'""")
    expected = {"origin": "crm", "source_system": "Sør", "operation_type": "BATCH"}
    assert meta_after("TRUNCATE item; INSERT INTO item VALUES (1)") == [expected] * 2

    db.execute("""
        CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql SET mdm_events.modified_by = 'trigger'
            AS 'BEGIN INSERT INTO public.audit VALUES (NEW.id); RETURN NULL; END';
        CREATE TRIGGER audit AFTER INSERT ON item FOR EACH ROW EXECUTE FUNCTION audit();
        ALTER TABLE item ENABLE REPLICA TRIGGER audit""")
    written = meta_after("INSERT INTO item VALUES (2), (3)")
    assert [(meta["origin"], meta.get("modified_by")) for meta in written] == [("crm", None), ("crm", "trigger")] * 2

    db.execute("INSERT INTO audit VALUES (0)")
    assert meta_after("SELECT") == [{"operation_type": "SERVICE"}]


def test_two_upstreams_feed_one_match360_publisher(source, db):
    record = "CREATE TABLE record (id int PRIMARY KEY, person_id int, name text)"
    db.execute(f"{record}; CREATE TABLE person (id int PRIMARY KEY); INSERT INTO person VALUES (1), (2)")
    call(db, "define_membership", "record", "person", via=["person_id"])
    call(db, "create_handler", "h")
    call(db, "create_publisher", "matches", handler="h", root="person", format="match360")

    with Upstream() as second:
        shop = second.create_source("shop")
        for each, system, first_id in (source, "crm", 10), (shop, "shop", 20):
            each.execute(f"{record}; INSERT INTO record VALUES ({first_id}, 1)")
            db.execute(f"CREATE ROLE {system} LOGIN SUPERUSER; SET ROLE {system}")
            db.execute(f"ALTER ROLE {system} SET mdm_events.source_system = '{system}'")
            each.feed(db)
            wait_until_copied(db)
        db.execute("RESET ROLE")
        for each, change in (source, "UPDATE record SET name = 'Ada'"), (shop, "INSERT INTO record VALUES (21, 1)"):
            each.execute(change)
            each.wait_until_applied()
        assert db.column("SELECT state FROM mdm_events.upstreams") == ["streaming"] * 2
        shop.unsubscribe(db)
    db.flush()

    def summary(message):
        details, [entity] = message["record_details"], message["entity_details"]["entities"]
        return details["action"], details["record_number"], details["record_source"], entity["current"]

    assert [summary(message) for message in table_messages(db, "matches")] == [
        ("create", 10, "crm", [10]),
        ("create", 20, "shop", [10, 20]),
        ("update", 10, "crm", [10, 20]),
        ("create", 21, "shop", [10, 20, 21]),
    ]


# Trouble


def assert_shown(db, state, publisher_state, error, fix):
    row = upstream_row(db, state, error)
    assert fix in row["hint"] and metric_state(db) == state
    shown = status(db, "events")
    assert shown["state"] == publisher_state and error in shown["last_error"] and fix in shown["hint"]
    [finding] = [finding for finding in findings(db, "") if finding["severity"] == "error"]
    assert error in finding["problem"] and fix in finding["fix"]


def assert_well(db):
    row = upstream_row(db, "streaming")
    assert (row["last_error"], row["hint"]) == (None, None)
    assert status(db, "events")["state"] == "running" and findings(db, "subscription") == []


def test_a_failing_subscription_shows_until_its_cause_is_gone(source, db):
    on_both(source, db, ITEM)
    publish_events(db, "events", "item")
    source.execute(f"INSERT INTO item VALUES (1); REVOKE SELECT ON item FROM {READER}")
    source.feed(db)
    assert_shown(db, "failing", "retrying", "permission denied for table item", "tries again")
    source.execute(f"GRANT SELECT ON item TO {READER}")
    assert_well(db)

    source.execute("ALTER TABLE item ADD w int; INSERT INTO item VALUES (2, 'b', 2)")
    assert_shown(db, "failing", "retrying", 'missing replicated column: "w"', "ALTER TABLE")
    failures = "SELECT apply_error_count FROM pg_stat_subscription_stats"
    before = db.value(failures)
    while db.value(failures) < before + 3:
        assert db.value("SELECT state FROM mdm_events.upstreams") == "failing", "it looks well between two failures"

    db.execute("CREATE ROLE watcher LOGIN IN ROLE pg_monitor; CREATE ROLE outsider LOGIN")
    call(db, "grant_usage", "outsider")
    seen = "SELECT state, last_error FROM mdm_events.upstreams"
    assert db.as_user("watcher").rows(seen) == [("failing", "<insufficient privilege>")]
    assert db.as_user("outsider").rows(seen) == []

    db.execute(f"ALTER SUBSCRIPTION {source.name} SET (disable_on_error)")
    assert_shown(db, "disabled", "stopped", "missing replicated column", "ENABLE;")
    db.execute(f"ALTER TABLE item ADD w int; ALTER SUBSCRIPTION {source.name} ENABLE")
    assert_well(db)
    assert [event["new"].get("w") for event in Events(source, db).after()] == [None, 2]

    db.execute(f"ALTER SUBSCRIPTION {source.name} DISABLE")
    assert_shown(db, "disabled", "stopped", "", "ENABLE;")
    assert upstream_row(db, "disabled")["last_error"] is None


def test_a_worker_that_cannot_start_does_not_hide_why_the_last_one_failed(source, db):
    """A session holds the origin, as a failed worker does for a moment after its successor may have started."""
    on_both(source, db, ITEM)
    publish_events(db, "events", "item")
    source.feed(db, "disable_on_error = true")
    wait_until_copied(db)
    db.execute("ALTER TABLE item ADD CONSTRAINT small CHECK (id < 5)")
    before_the_error = time.monotonic()
    source.execute("INSERT INTO item VALUES (5)")
    upstream_row(db, "disabled", "violates check constraint")
    workers = "pg_stat_activity WHERE datname = current_database() AND backend_type LIKE 'logical replication%'"
    db.wait_for(f"SELECT count(*) = 0 FROM {workers}")
    with db.connect() as holder:
        origin = db.value("SELECT 'pg_' || oid FROM pg_subscription WHERE subname = %s", [source.name])
        holder.execute("SELECT pg_replication_origin_session_setup(%s)", [origin])
        db.execute(f"ALTER TABLE item DROP CONSTRAINT small; ALTER SUBSCRIPTION {source.name} ENABLE")
        upstream_row(db, "failing", "is already active")
        assert time.monotonic() - before_the_error >= 3
    assert_well(db)


def test_tables_that_get_nothing_from_upstream_show(source, db):
    on_both(source, db, f"{ITEM} CREATE TABLE note (id int PRIMARY KEY); INSERT INTO note VALUES (1)")
    db.execute("DROP TABLE note; CREATE TABLE note (id int PRIMARY KEY)")
    publish_events(db, "events", "item", "note")
    source.execute("CREATE PUBLICATION mdm")
    db.execute(f"CREATE SUBSCRIPTION crm CONNECTION '{source.address}' PUBLICATION mdm")

    def after(change):
        source.execute(f"ALTER PUBLICATION mdm {change}")
        db.execute("ALTER SUBSCRIPTION crm REFRESH PUBLICATION")
        wait_until_copied(db)
        return [finding["problem"] for finding in findings(db, "subscription")]

    assert [finding["problem"] for finding in findings(db, "subscription")] == ['subscription "crm" has no tables']
    unfed = ['table public.note is in no subscription, though other tables of handler "h" are']
    assert [after(change) for change in ("ADD TABLE item", "ADD TABLE note", "DROP TABLE note")] == [unfed, [], unfed]


def test_values_that_ddl_computes_here_are_said_to_be_local(source, db):
    on_both(source, db, ITEM)
    source.execute("INSERT INTO item VALUES (1)")
    publish_events(db, "events", "item")
    source.feed(db)
    wait_until_copied(db)
    hints = []
    db.session.add_notice_handler(lambda notice: hints.append(notice.message_hint or ""))
    db.execute("ALTER TABLE item ADD uid uuid DEFAULT gen_random_uuid()")
    assert "computed on this server" in hints[0]


def test_a_foreign_key_that_refuses_a_truncate_is_named(source, db):
    on_both(source, db, f"{ITEM} {PARTS} ALTER TABLE part ADD FOREIGN KEY (item_id) REFERENCES item")
    publish_events(db, "events", "item")
    source.feed(db)
    events = Events(source, db)
    events.after("INSERT INTO item VALUES (1)")
    source.execute("TRUNCATE item CASCADE")
    assert_shown(db, "failing", "retrying", "referenced in a foreign key", "drop it on this server")
    with db.session.transaction():
        db.execute("LOCK item")  # first, as the apply worker does at each try; the other order can deadlock
        drop_foreign_keys(db)
    assert events.purged_by("SELECT") == [("item", 1)]


def test_an_unreachable_or_silent_upstream_shows(make_cluster):
    db = make_cluster(SUBSCRIBER_SETTINGS).create_database()
    with Upstream() as upstream:
        source = upstream.create_source("crm")
        on_both(source, db, ITEM)
        publish_events(db, "events", "item")
        source.feed(db)
        assert_well(db)

        upstream.stop()
        assert_shown(db, "failing", "retrying", "could not connect to the publisher", "upstream is running")
        upstream.start()
        assert_well(db)

        with db.connect(autocommit=False) as blocker:
            blocker.execute("LOCK item IN SHARE MODE")
            source.execute("INSERT INTO item VALUES (1)")
            db.wait_for("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted")
            db.cluster.configure({"wal_receiver_timeout": "500ms"})
            assert_shown(db, "failing", "retrying", "has read nothing from upstream", "pg_blocking_pids")
            silence = re.search(r"upstream_silence_seconds\{.*\} (.*)", db.value("SELECT mdm_events.metrics()"))
            assert float(silence[1]) >= 0.5
            db.cluster.configure({"wal_receiver_timeout": None})
        assert_well(db)

        db.cluster.restart({"max_logical_replication_workers": 0})
        assert_shown(db, "failing", "retrying", "no apply worker", "max_logical_replication_workers")


@pytest.mark.skipif(major_version() < 16, reason="parallel apply came with PostgreSQL 16")
def test_a_parallel_worker_gives_its_own_error_and_its_context(source, db):
    on_both(source, db, ITEM)
    publish_events(db, "events", "item")
    source.feed(db, "streaming = parallel")
    wait_until_copied(db)
    db.execute("ALTER TABLE item ADD CONSTRAINT small CHECK (id < 1500)")
    source.execute("INSERT INTO item SELECT generate_series(1, 2000); TRUNCATE item")
    assert_shown(db, "failing", "retrying", 'violates check constraint "small"', "remove the constraint")
    db.execute("ALTER TABLE item DROP CONSTRAINT small")
    events = Events(source, db).after()
    assert len(events) == 4000 and {event["meta"]["origin"] for event in events} == {source.name}
    assert_well(db)


# The manual


def test_the_manual_page(source, db, kafka):
    db.execute("DROP EXTENSION mdm_events")
    before = len(kafka.read("hub.customers"))

    def psql(script, *options):
        [place] = re.findall(r"(?m)^-- On the (.*)", script)
        server = {"upstream": source, "upstream, as its administrator": source.as_user("postgres"), "subscriber": db}
        script = script.replace("host=crm.example.com port=5432", f"host=127.0.0.1 port={source.cluster.port}")
        script = script.replace("max_wait => '100 ms'", "max_wait => '1 h'")  # so that flush() alone ends a batch
        return server[place].script(script, *options)

    def shell(script):
        def address(each):
            return f"host={each.cluster.host} port={each.cluster.port} dbname={each.name} user={each.user}"

        variables = {
            "UPSTREAM": address(source),
            "SUBSCRIBER": address(db),
            "PATH": f"{upstream_programs()}:/usr/bin",
        }
        return run(["/bin/bash", "-e", "-o", "pipefail", "-c", script], env=variables)

    assert manual.run_page(ROOT / "docs/managed-databases.md", psql, db.cluster.restart, kafka.bootstrap, shell) == 2

    source.execute("TRUNCATE address")
    source.wait_until_applied()
    db.flush()
    messages = [json.loads(message.value) for message in kafka.read("hub.customers")[before:]]
    documents = [message["document"] for message in messages]
    assert [[address["city"] for address in document["address"]] for document in documents] == [
        ["Oslo"],
        ["Bergen"],
        ["Bergen"],
        [],
    ]
    assert documents[-1]["contact"][0]["email"] == "ada@example.com"
    assert messages[-1]["changes"][0]["meta"]["source_system"] == "crm-eu"
