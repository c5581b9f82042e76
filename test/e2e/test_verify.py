"""verify and repair: strays, strangers, refusals, and how the call behaves."""

import json
import threading

import psycopg
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)
from psycopg import errors

from harness import wait_until
from sink_support import need_real
from streams import findings
from targets import Target, Variant

VERIFIER = "FROM pg_stat_activity WHERE backend_type = 'mdm_events verify' AND datname = current_database()"


def verify(db, arguments=""):
    return db.rows(f"SELECT * FROM mdm_events.verify('p'{arguments}) ORDER BY key::text")


def alter(db, **options):
    db.execute("SELECT mdm_events.alter_publisher('p', options => %s)", [json.dumps(options)])


def live_keys(target):
    last = {key: value for key, value, _, _ in target.messages()}
    return sorted(key for key, value in last.items() if value)


def test_repair_removes_the_keys_of_an_earlier_encoding(db, kafka, registry):
    target = Target(db, Variant("kafka", options={"envelope": False}), kafka, registry, rows=2)
    alter(db, encoding="avro")
    [asked] = findings(db, "rows that are gone: its encoding or key changed")
    db.execute(asked["fix"])
    assert [registry.decode(key) for key in live_keys(target)] == [{"id": 1}, {"id": 2}]
    alter(db, encoding="json", key="plain")
    assert sorted(verify(db, ", true"), key=str) == [({"id": n}, p) for n in (1, 2) for p in ("extra", "missing")]
    assert live_keys(target) == [b"1", b"2"]
    assert verify(db) == [] and not findings(db, "rows that are gone|backfill")


@pytest.mark.parametrize("sink", ["table", "kafka"])
@pytest.mark.parametrize(
    "change", ["ALTER TABLE item RENAME id TO number", "SELECT mdm_events.mask('p', 'item', 'id', 'hmac', 'mask-x')"]
)
def test_repair_removes_the_keys_of_an_earlier_table_or_mask(db, kafka, sink, change):
    db.cluster.write_secret("mask-x", "secret")
    target = Target(db, Variant(sink), kafka, rows=2)
    before = live_keys(target)
    db.execute(change)
    db.execute("SELECT mdm_events.backfill('p')")
    db.flush()
    assert findings(db, "rows that are gone")
    assert verify(db, ", true") == [({"id": 1}, "extra"), ({"id": 2}, "extra")]
    assert len(live_keys(target)) == 2 and not set(before) & set(live_keys(target))
    assert verify(db) == [] and not findings(db, "rows that are gone")


def test_a_key_is_removed_from_the_partition_that_it_is_in(db, kafka):
    target = Target(db, Variant("kafka", options={"envelope": False}), kafka, rows=1)
    [(key, value, headers, home)] = target.messages()
    target.append(key, value, headers, (home + 1) % 3)
    assert target.verify() == {}
    db.execute("DELETE FROM item")
    db.flush()
    assert target.verify(", true") == {1: "extra"}
    assert {each[3]: each[1] for each in target.messages()} == {home: None, (home + 1) % 3: None}


def test_keys_of_many_types_are_named_and_repaired(db, kafka, registry):
    db.script("""
        CREATE TABLE odd (a text, b numeric(30, 2), c timestamptz, d uuid, e bytea, f numeric, g date, h time, i bool,
                          j float8, PRIMARY KEY (a, b, c, d, e, f, g, h, i, j));
        INSERT INTO odd VALUES ('x:"%/é', -1234567890123456789012.5, '1901-02-03 04:05:06.7+00', gen_random_uuid(),
                                '\\x00ff', 1.50, '0044-03-15 BC', '01:02:03.04', true, 1e100);
        SELECT mdm_events.create_handler('h')""")
    db.execute("SELECT mdm_events.create_sink('k', 'kafka', %s)", [kafka.sink_options(registry.sink_options())])
    key = db.value("SELECT to_jsonb(odd)::text FROM odd")
    for options in ({}, {"key": "plain"}, {"encoding": "avro"}):
        topic = kafka.topic()
        db.execute(
            "SELECT mdm_events.create_publisher('p', 'h', 'odd', sink => 'k', target => %s, options => %s)",
            [topic, json.dumps(options)],
        )
        found = "SELECT key = %s::jsonb, problem FROM mdm_events.verify('p', repair => true)"
        assert db.rows(found, [key]) == [(True, "missing")]
        db.script("""SELECT mdm_events.alter_publisher('p', enabled => false); DELETE FROM odd;
                     SELECT mdm_events.alter_publisher('p', enabled => true)""")
        assert db.rows(found, [key]) == [(True, "extra")]
        first, last = kafka.read(topic)
        assert first.key == last.key and last.value is not None and verify(db) == []
        db.execute("SELECT mdm_events.drop_publisher('p')")
        db.execute("INSERT INTO odd SELECT * FROM jsonb_populate_record(NULL::odd, %s)", [key])


def test_filters_and_conditions_give_no_false_alarm(db):
    target = Target(db, Variant("table"), rows=4)
    db.script("""
        SELECT mdm_events.alter_publisher('p', filter => 'id <> 1 AND id <> 5', include_when => 'id NOT IN (2, 6)');
        INSERT INTO item(id) VALUES (5), (6), (7)""")
    assert target.verify() == {2: "extra"}
    db.execute("UPDATE item SET name = 'filtered out' WHERE id = 1")
    assert target.verify(", true") == {1: "stale", 2: "extra"}
    assert sorted(target.consumed()) == [1, 3, 4, 7] and target.verify() == {}


def test_a_root_that_is_a_dead_letter_is_listed(db, kafka, registry):
    target = Target(db, Variant("kafka", options={"encoding": "avro"}), kafka, registry, rows=3)
    db.script("UPDATE item SET born = 'infinity' WHERE id = 2; INSERT INTO item(id, price) VALUES (4, 'NaN')")
    assert target.verify() == {2: "stale", 4: "missing"}


@pytest.mark.parametrize("sink", ["table", "kafka"])
def test_messages_that_are_not_ours_are_named_and_stop_a_repair(db, kafka, sink):
    target = Target(db, Variant(sink), kafka, rows=2)
    key, _, _, partition = next(each for each in target.messages() if target.id_of(each) == 2)
    target.append('{"order":5}', '{"total": 3}')
    target.append(key, '"junk"', {}, partition)
    assert target.verify() == {2: "stale"}
    assert any('holds messages that publisher "p" did not send' in notice for notice in db.notices)
    before = target.messages()
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match=r"(?s)cannot repair.*There are 2.*adopt"):
        verify(db, ", true")
    db.flush()
    assert sorted(map(str, target.messages())) == sorted(map(str, before))
    assert verify(db, ", true, adopt => true") == [({"id": 2}, "stale"), ({"order": 5}, "extra")]
    assert verify(db, ", true") == []


def test_bytes_of_any_kind_do_no_harm(db, kafka, registry):
    target = Target(db, Variant("kafka", options={"encoding": "avro"}), kafka, registry, rows=1)
    [(key, value, headers, _)] = target.messages()
    junk = [b"", b"\0", b"\0\x7f\xff\xff\xff", b"\xff\xfe", b"{", value[:20], value[:5] + b"\xff" * 30, key + b"x"]
    for each in junk:
        target.append(each, each, headers)
    assert len(verify(db, ", true")) == len(junk)
    assert live_keys(target) == [key] and verify(db) == []


def test_another_databases_documents_are_never_removed(cluster, db, kafka):
    target = Target(db, Variant("kafka"), kafka, rows=2)
    shard = Target(cluster.create_database(), Variant("kafka"), kafka)
    shard.db.execute("SELECT mdm_events.alter_publisher('p', target => %s)", [target.name])
    shard.db.execute("INSERT INTO item(id) VALUES (100)")
    shard.db.flush()
    # Even one that has been through a gap does not take a stream that sends beside it for its own past.
    db.execute("UPDATE mdm_events.cursor SET resynced = true")
    for each in (target, shard):
        assert each.verify() == {}
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="did not send"):
            each.verify(", true")


def test_repair_refuses_what_it_cannot_tell_apart(db, kafka):
    target = Target(db, Variant("kafka", options={"envelope": False, "headers": False}), kafka, rows=1)
    target.append(b'{"id":9}', b'{"id":9}')
    assert target.verify() == {9: "extra"}
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="neither headers nor an envelope"):
        target.verify(", true")
    db.execute("SELECT mdm_events.create_publisher('twin', 'h', 'item', sink => 'kafka', target => %s)", [target.name])
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match='"twin" sends the same entity'):
        target.verify(", true, adopt => true")


def test_a_masked_root_that_comes_back_during_its_removal_survives(db):
    target = Target(db, Variant("table", masked=True), rows=2)
    with target.losing_messages():
        db.execute("DELETE FROM item WHERE id = 2")
    # The removal waits in this trigger, after its last look at the table.
    db.script(f"""
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            WHILE (SELECT backend_type = 'mdm_events verify' FROM pg_stat_activity WHERE pid = pg_backend_pid())
                  AND NOT pg_try_advisory_xact_lock(17) LOOP
                PERFORM pg_sleep(0.01);
            END LOOP;
            RETURN NULL;
        END $$;
        CREATE TRIGGER stall BEFORE INSERT ON {target.name} EXECUTE FUNCTION stall()""")
    db.execute("SELECT pg_advisory_lock(17)")
    with db.connect() as session:
        repair = threading.Thread(target=session.execute, args=["SELECT mdm_events.verify('p', true)"])
        repair.start()
        db.wait_for(f"SELECT count(*) = 1 {VERIFIER} AND wait_event = 'PgSleep'")
        db.execute("INSERT INTO item(id, name) VALUES (2, 'back')")
        db.flush()
        db.execute("SELECT pg_advisory_unlock(17)")
        repair.join()
    values = [json.loads(each[1]) for each in target.messages() if target.id_of(each) == target.published(2)]
    _, back, gone, again = values
    assert gone["document"] is None and gone["version"] < back["version"] < again["version"]
    assert target.consumed() == target.in_tables()


def test_it_shows_progress_holds_no_snapshot_and_can_be_cancelled(db):
    target = Target(db, Variant("table"), rows=3)
    outcome = []
    with db.connect() as session, db.connect(autocommit=False) as blocker:
        blocker.execute("LOCK tag")

        def call():
            with pytest.raises(psycopg.Error) as raised:
                session.execute("SELECT problem, count(*) FROM mdm_events.verify('p') GROUP BY 1")
            outcome.append(raised.type)

        thread = threading.Thread(target=call)
        thread.start()
        db.wait_for(f"SELECT count(*) = 1 {VERIFIER} AND query ~ 'waiting for a lock'")
        pid = session.info.backend_pid
        db.wait_for("SELECT state = 'active' AND backend_xmin IS NULL FROM pg_stat_activity WHERE pid = %s", [pid])
        db.execute("SELECT pg_cancel_backend(%s)", [pid])
        thread.join()
        assert outcome == [errors.QueryCanceled]
        db.wait_for(f"SELECT count(*) = 0 {VERIFIER}")
        with pytest.raises(errors.QueryCanceled, match="timed out while (starting|waiting for a lock)"):
            target.verify(", timeout => '700 ms'")
        db.wait_for(f"SELECT count(*) = 0 {VERIFIER}")

        # A statement that reads a table afterwards needs its snapshot.
        joined = "SELECT (SELECT count(*) FROM mdm_events.verify('p')), (SELECT count(*) FROM item)"
        thread = threading.Thread(target=lambda: outcome.append(session.execute(joined).fetchone()))
        thread.start()
        db.wait_for(f"SELECT count(*) = 1 {VERIFIER} AND query ~ 'waiting for a lock'")
        assert db.value("SELECT backend_xmin IS NOT NULL FROM pg_stat_activity WHERE pid = %s", [pid])
        blocker.rollback()
        thread.join()
    assert outcome[1:] == [(0, 3)]


def test_a_repair_that_does_not_take_is_an_error(db):
    target = Target(db, Variant("table"), rows=2)
    db.script(f"""
        SELECT mdm_events.alter_publisher('p', enabled => false); DELETE FROM item WHERE id = 1;
        SELECT mdm_events.alter_publisher('p', enabled => true);
        ALTER TABLE {target.name} ADD CHECK (value -> 'document' <> 'null')""")
    with pytest.raises(errors.DataException, match=r'(?s)has left 1 key wrong.*"id": 1} is extra'):
        verify(db, ", true")
    assert findings(db, "rows that are gone") and findings(db, "needs a backfill")


def test_a_version_from_the_future_is_warned_of(db):
    target = Target(db, Variant("table", options={"envelope": False}), rows=1)
    [(key, _, headers, _)] = target.messages()
    target.append(key, "{}", headers | {"id": headers["id"].split("-")[0] + "-v9000000000000000"})
    assert target.verify(", true") == {1: "stale"}
    assert any("above any that" in notice for notice in db.notices)


def test_a_sinks_grant_does_not_open_other_owners_topics(db, kafka):
    target = Target(db, Variant("kafka"), kafka, rows=2)
    role = f"neighbour_{db.name}"
    db.script(f"""
        CREATE ROLE {role} LOGIN; CREATE SCHEMA own AUTHORIZATION {role};
        SELECT mdm_events.grant_usage('{role}'), mdm_events.grant_sink('kafka', '{role}')""")
    other = db.as_user(role)
    other.execute("CREATE TABLE own.t(id int PRIMARY KEY); SELECT mdm_events.create_handler('own')")
    other.execute(
        "SELECT mdm_events.create_publisher('peek', 'own', 'own.t', sink => 'kafka', target => %s)", [target.name]
    )
    target.append(b'{"id":77}', b'{"id":77}')
    for options in ({}, {"envelope": False, "headers": False}):
        other.execute("SELECT mdm_events.alter_publisher('peek', options => %s)", [json.dumps(options)])
        assert other.rows("SELECT * FROM mdm_events.verify('peek')") == []
        with pytest.raises(errors.ObjectNotInPrerequisiteState) as raised:
            other.execute("SELECT mdm_events.verify('peek', repair => true)")
        assert raised.value.diag.message_detail == "There are 3."
    with pytest.raises(errors.InsufficientPrivilege):
        other.execute("SELECT mdm_events.verify('peek', adopt => true)")
    other.execute("SELECT mdm_events.define_entity('own.t', name => 'item', layer => 'master')")
    with pytest.raises(errors.InsufficientPrivilege, match="another owner"):
        other.execute("SELECT mdm_events.verify('peek')")


def test_another_producers_open_transaction_is_named(db, kafka):
    need_real(kafka)
    target = Target(db, Variant("kafka"), kafka, rows=1)
    producer = Producer(kafka.client_settings() | {"transactional.id": target.name})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(target.name, b"never", b"committed")
    producer.flush(30)
    with pytest.raises(errors.QueryCanceled, match="transaction stays open"):
        verify(db, ", timeout => '8 s'")
    producer.abort_transaction(30)
    assert verify(db, ", true") == []


def test_a_root_that_is_deleted_after_include_when_has_left_it_out_is_sent_as_gone(db):
    target = Target(db, Variant("table"), rows=2)
    db.script("""SELECT mdm_events.alter_publisher('p', include_when => 'id > 1'); DELETE FROM item WHERE id = 1;
                 SELECT mdm_events.flush(); SELECT mdm_events.backfill('p')""")
    assert target.verify() == {}


@pytest.mark.parametrize(
    ("root", "change"),
    [
        ("thing", "ALTER TYPE kind RENAME VALUE 'a' TO 'b'"),
        (
            "thing",
            "ALTER TABLE thing REPLICA IDENTITY NOTHING; DELETE FROM thing; ALTER TABLE thing REPLICA IDENTITY FULL",
        ),
        ("thing", "ALTER TABLE thing ALTER gone TYPE bool USING true"),
        ("shown", "ALTER VIEW shown RENAME id TO number"),
        (
            "shown",
            """CREATE TABLE next (LIKE thing INCLUDING ALL);
               ALTER TABLE thing RENAME TO last; ALTER TABLE next RENAME TO thing;
               CREATE OR REPLACE VIEW shown AS SELECT id FROM thing""",
        ),
    ],
)
def test_other_ways_to_lose_a_key_ask_for_a_repair(db, root, change):
    db.script(f"""
        CREATE TYPE kind AS ENUM ('a'); CREATE TABLE thing (id kind PRIMARY KEY, gone bool);
        CREATE VIEW shown AS SELECT id FROM thing;
        {"SELECT mdm_events.define_entity('thing', deleted_when => 'gone');" * ("gone" in change)}
        SELECT mdm_events.create_handler('h'); SELECT mdm_events.create_publisher('p', 'h', '{root}');
        INSERT INTO thing VALUES ('a', false); SELECT mdm_events.flush()""")
    db.script(change + "; SELECT mdm_events.backfill('p')")
    assert verify(db) == [({"id": "a"}, "extra")]
    assert findings(db, "rows that are gone")


def test_kafka_refusals_are_clear_and_no_group_is_made(db, make_kafka):
    authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
    kafka = make_kafka(properties={"authorizer.class.name": authorizer, "allow.everyone.if.no.acl.found": "true"})
    target = Target(db, Variant("kafka"), kafka, rows=3)
    admin = AdminClient(kafka.client_settings())
    assert target.verify() == {}
    assert admin.list_consumer_groups().result(30).valid == []
    assert "__consumer_offsets" not in admin.list_topics(timeout=30).topics

    operations = (AclOperation.WRITE, AclOperation.DELETE)
    rights = [
        AclBinding(
            ResourceType.TOPIC,
            target.name,
            ResourcePatternType.LITERAL,
            "User:*",
            "*",
            operation,
            AclPermissionType.ALLOW,
        )
        for operation in operations
    ]
    for done in admin.create_acls(rights).values():
        done.result(30)

    def refusal():
        try:
            target.verify()
        except psycopg.Error as error:
            return str(error)
        return ""

    assert "Grant it Read on the topic" in wait_until(refusal, "the broker to apply the rights")
    kafka.delete_topic(target.name)
    wait_until(lambda: f'topic "{target.name}" does not exist' in refusal(), "the topic to go")


def test_a_large_topic_is_read_whole(db, kafka):
    need_real(kafka)
    target = Target(db, Variant("kafka"), kafka, rows=120_000)
    with target.losing_messages():
        db.execute("DELETE FROM item WHERE id % 20 = 0")
    assert target.verify(", true") == dict.fromkeys(range(20, 120_001, 20), "extra")
    assert target.verify() == {}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("alter_publisher('p', format => 'records')", 'its format is "records"'),
        ("alter_publisher('p', sink => 'log')", "cannot be read back"),
        ("""alter_publisher('p', options => '{"retention": "1 day"}')""", "has a retention"),
        ("mask('p', 'item', 'id', 'redact')", "the same key"),
        ("alter_publisher('p', enabled => false)", "is disabled"),
        ("pause('p')", "is paused"),
    ],
)
def test_what_cannot_be_verified_is_refused(db, change, words):
    Target(db, Variant("table"), rows=1)
    db.execute(f"SELECT mdm_events.{change}")
    with pytest.raises(psycopg.Error, match=words):
        verify(db)


def test_it_needs_the_rights_of_preview_and_a_transaction_that_has_not_written(db):
    target = Target(db, Variant("table"), rows=1)
    role = f"stranger_{db.name}"
    db.script(f"CREATE ROLE {role} LOGIN; SELECT mdm_events.grant_usage('{role}')")
    for call in ("verify('p')", "dismiss_repair('p')"):
        with pytest.raises(errors.InsufficientPrivilege):
            db.as_user(role).execute(f"SELECT mdm_events.{call}")
    with pytest.raises(errors.ActiveSqlTransaction):
        db.execute("UPDATE item SET name = ''; SELECT mdm_events.verify('p')")
    with pytest.raises(errors.ReadOnlySqlTransaction):
        db.execute("SET TRANSACTION READ ONLY; SELECT mdm_events.verify('p', true)")
    db.execute(f"DROP TABLE {target.name}")
    with pytest.raises(errors.UndefinedTable, match="target table"):
        verify(db)


@pytest.mark.parametrize(
    ("change", "asks"),
    [
        ("DROP TABLE part_1", True),
        ("ALTER TABLE part DETACH PARTITION part_1", True),
        ("ALTER TABLE part ALTER code TYPE text", True),
        ("SELECT mdm_events.define_entity('part', deleted_when => 'code = 1', key => '{code}')", True),
        (
            "SELECT mdm_events.alter_handler('h', enabled => false);"
            "SELECT mdm_events.alter_handler('h', enabled => true)",
            True,
        ),
        ("ALTER TABLE part ALTER code TYPE bigint", False),
        ("ALTER TABLE part ADD more int DEFAULT 1", False),
    ],
)
def test_diagnose_asks_until_it_is_repaired_or_dismissed(db, change, asks):
    db.script("""
        CREATE TABLE part (zone int, code int NOT NULL) PARTITION BY LIST (zone);
        CREATE TABLE part_1 PARTITION OF part DEFAULT;
        SELECT mdm_events.define_entity('part', key => '{code}');
        SELECT mdm_events.create_handler('h'); SELECT mdm_events.watch('h', 'part');
        SELECT mdm_events.create_publisher('p', 'h', 'part'); SELECT mdm_events.create_publisher('events', 'h');
        INSERT INTO part VALUES (1, 1); SELECT mdm_events.flush()""")
    db.script(change + "; SELECT mdm_events.backfill('p'); SELECT mdm_events.backfill('events')")
    db.flush()
    asked = [each["fix"] for each in findings(db, "rows that are gone")]
    assert [problem for _, problem in verify(db)] == ["extra"] * (asks and "alter_handler" not in change)
    assert len(asked) == 2 * asks
    if asks:
        assert "cannot be read back" in asked[0]
        db.execute(asked[0].partition("then run ")[2])
        db.execute(asked[1])
        assert not findings(db, "rows that are gone") and verify(db) == []
