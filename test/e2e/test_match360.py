"""Format match360: its fields, and that before and current are right as of each change."""

import json
import time
import uuid

import psycopg
import pytest

from match360_messages import publisher, take

RECORDS = """
    CREATE TABLE person_entity (id int PRIMARY KEY, name text);
    CREATE TABLE person (id bigint PRIMARY KEY, src text DEFAULT 'CRM', src_id text, name text,
                         gone boolean NOT NULL DEFAULT false, entity_id int REFERENCES person_entity);
    INSERT INTO person_entity SELECT generate_series(1, 9);
    SELECT mdm_events.define_entity('person', deleted_when => 'gone',
        meta => '{"source_system": "src", "source_id": "src_id"}');
    SELECT mdm_events.define_membership('person', 'person_entity');
"""
HOUSEHOLDS = """
    CREATE TABLE household (id int PRIMARY KEY);
    CREATE TABLE lives_in (person_id bigint REFERENCES person ON DELETE CASCADE ON UPDATE CASCADE,
                           household_id int REFERENCES household);
    INSERT INTO household SELECT generate_series(1, 9);
    SELECT mdm_events.define_membership('person', 'household', through => 'lives_in');
"""
HANDLER = "SELECT mdm_events.create_handler('h', max_wait => '20 ms');"


def test_the_reference_example_from_a_broker_and_from_a_table(db, kafka):
    topic = kafka.topic()
    db.script(
        RECORDS
        + HANDLER
        + f"SELECT mdm_events.create_sink('k', 'kafka', '{kafka.sink_options()}');"
        + publisher("to_kafka", more=f", sink => 'k', target => '{topic}'")
        + publisher()
    )
    correlation = "5af16599-f0fc-41f4-8957-4774a5c18ebf"
    started = int(time.time() * 1000)
    db.execute(f"""
        SET LOCAL mdm_events.correlation_id = '{correlation}';
        INSERT INTO person (id, src, src_id) VALUES (4312, 'TEST-6', '872882872');
        INSERT INTO person_entity VALUES (4312);
        UPDATE person SET entity_id = 4312""")
    committed = time.time() * 1000
    db.flush()

    [message] = kafka.read(topic)
    timestamp = message.json["entity_details"]["entities"][0]["timestamp"]
    assert started <= timestamp <= committed
    assert message.key_json == {"action": "create", "trigger_type": "record_change", "partition_key": 4312}
    assert message.json == {
        "record_details": {
            "action": "create",
            "record_type": "person",
            "record_id": "872882872",
            "record_source": "TEST-6",
            "record_number": 4312,
        },
        "entity_details": {
            "entities": [
                {
                    "entity_id": "person_entity-4312",
                    "entity_type": "person_entity",
                    "timestamp": timestamp,
                    "action": "create",
                    "before": [],
                    "current": [4312],
                }
            ]
        },
    }
    [(key, table_headers, value)] = db.rows("SELECT key, headers, value FROM p")
    assert (key, value) == (message.key_json, message.json)
    for headers in (dict(message.headers), table_headers):
        assert timestamp <= int(headers.pop("MESSAGE_TS0")) <= time.time() * 1000
        assert headers == {
            "SERIALIZER": "JSON",
            "EVENT_TYPE": "entity_change",
            "X-Correlation-ID": correlation,
            "id": message.headers["id"],
            "sequence": message.headers["sequence"],
        }


def test_partitions_follow_the_record_or_the_master(db, kafka):
    by_record, by_entity = kafka.topic(partitions=5), kafka.topic(partitions=5)
    db.script(
        RECORDS
        + HANDLER
        + f"SELECT mdm_events.create_sink('k', 'kafka', '{kafka.sink_options()}');"
        + publisher("a", more=f", sink => 'k', target => '{by_record}'")
        + publisher("b", more=f""", sink => 'k', target => '{by_entity}', options => '{{"partition_by": "entity"}}'""")
        + """INSERT INTO person (id, entity_id) SELECT g, 1 + g % 8 FROM generate_series(1, 40) g;
                   UPDATE person SET entity_id = entity_id + 1;
                   DELETE FROM person;"""
    )
    db.flush()
    for topic, owner in [
        (by_record, lambda m: m.key_json["partition_key"]),
        (by_entity, lambda m: m.json["entity_details"]["entities"][-1]["entity_id"]),
    ]:
        messages = kafka.read(topic)
        assert len(messages) == 120
        assert len({(owner(m), m.partition) for m in messages}) == len({owner(m) for m in messages})
        assert len({m.partition for m in messages}) > 1


def test_membership_by_column(db):
    db.script(
        RECORDS
        + "INSERT INTO person (id, entity_id, gone) VALUES (10, 1, false), (9, 1, false), (8, 1, true);"
        + HANDLER
        + publisher()
        + publisher("own", more=""", options => '{"subscription": "record_change"}'""")
        + """
        INSERT INTO person (id, entity_id) VALUES (100, 1);
        UPDATE person SET name = 'Ada' WHERE id = 9;
        UPDATE person_entity SET name = 'Ada';
        UPDATE person SET entity_id = 2 WHERE id = 9;
        UPDATE person SET entity_id = 2 WHERE id = 10;
        UPDATE person SET entity_id = NULL WHERE id = 100;
        UPDATE person SET entity_id = 3 WHERE id = 100;
        UPDATE person SET entity_id = 2, name = 'Bo' WHERE id = 100;
        UPDATE person SET id = 11 WHERE id = 100;
        BEGIN; SET LOCAL mdm_events.linkage = 'auto'; UPDATE person SET entity_id = 4 WHERE id = 11; COMMIT;
        UPDATE person SET gone = true WHERE id = 9;
        DELETE FROM person WHERE id = 9;
        UPDATE person SET gone = false WHERE id = 8;
        TRUNCATE person;"""
    )
    expected = [
        ("create", 100, {1: ([9, 10], [9, 10, 100])}),
        ("update", 9, {1: ([9, 10, 100], [9, 10, 100])}),
        ("unlink", 9, {1: ([9, 10, 100], [10, 100]), 2: ([], [9])}),
        ("link", 10, {1: ([10, 100], [100]), 2: ([9], [9, 10])}),
        ("unlink", 100, {1: ([100], [])}),
        ("link", 100, {3: ([], [100])}),
        ("update", 100, {3: ([100], []), 2: ([9, 10], [9, 10, 100])}),
        ("update", 11, {2: ([9, 10, 100], [9, 10, 11])}),
        ("update", 11, {2: ([9, 10, 11], [9, 10]), 4: ([], [11])}),
        ("delete", 9, {2: ([9, 10], [10])}),
        ("create", 8, {1: ([], [8])}),
    ]
    truncated = [("delete", 8, {1: ([8], [])}), ("delete", 10, {2: ([10], [])}), ("delete", 11, {4: ([11], [])})]
    db.flush()
    assert db.column("SELECT DISTINCT headers ->> 'EVENT_TYPE' FROM own") == ["record_change"]
    messages = take(db)
    assert (messages[:-3], sorted(messages[-3:])) == (expected, truncated)
    assert take(db, "own") == [message for message in messages if "link" not in message[0]]


def test_membership_through_a_link_table_beside_another(db):
    db.script(
        RECORDS
        + HOUSEHOLDS
        + """
        INSERT INTO person (id, src_id, entity_id) VALUES (1, 'a', 1); INSERT INTO lives_in VALUES (1, 1);"""
        + HANDLER
        + publisher()
        + publisher("homes", "household")
        + """
        BEGIN; INSERT INTO person (id, entity_id) VALUES (2, 2); INSERT INTO lives_in VALUES (2, 1), (2, 2); COMMIT;
        INSERT INTO lives_in VALUES (2, 2);
        BEGIN; DELETE FROM lives_in WHERE person_id = 1; INSERT INTO lives_in VALUES (1, 2); COMMIT;
        BEGIN; DELETE FROM lives_in WHERE person_id = 1; INSERT INTO lives_in VALUES (1, 2); COMMIT;
        DELETE FROM lives_in WHERE household_id = 1;
        BEGIN; INSERT INTO lives_in VALUES (2, 3); UPDATE person SET name = 'Bo' WHERE id = 2; COMMIT;
        UPDATE person SET id = 5 WHERE id = 2;
        UPDATE person SET gone = true WHERE id = 5;
        INSERT INTO lives_in VALUES (5, 4);
        UPDATE person SET gone = false WHERE id = 5;
        DELETE FROM person WHERE id = 5;"""
    )
    assert take(db, "homes") == [
        ("create", 2, {1: ([1], [1, 2]), 2: ([], [2])}),
        ("link", 1, {1: ([1, 2], [2]), 2: ([2], [1, 2])}),
        ("unlink", 2, {1: ([2], [])}),
        ("update", 2, {2: ([1, 2], [1, 2]), 3: ([], [2])}),
        ("update", 5, {2: ([1, 2], [1, 5]), 3: ([2], [5])}),
        ("delete", 5, {2: ([1, 5], [1]), 3: ([5], [])}),
        ("create", 5, {2: ([1], [1, 5]), 3: ([], [5]), 4: ([], [5])}),
        ("delete", 5, {2: ([1, 5], [1]), 3: ([5], []), 4: ([5], [])}),
    ]
    assert [action for action, _, _ in take(db)] == ["create", "update", "update", "delete", "create", "delete"]

    db.execute("SET LOCAL mdm_events.linkage = 'auto'; UPDATE lives_in SET household_id = 7")
    db.flush()
    assert db.value("SELECT value -> 'record_details' FROM homes") == {
        "action": "update",
        "record_type": "person",
        "record_id": "a",
        "record_source": "CRM",
        "record_number": 1,
    }


def test_filters_do_not_hide_members_and_a_replay_is_the_same(db):
    db.script(
        RECORDS
        + "SELECT mdm_events.create_handler('h', scopes => '{SERVICE}');"
        + publisher(more=", filter => 'id != 2'")
        + """
        BEGIN; SET LOCAL mdm_events.scope = 'BATCH'; INSERT INTO person (id, entity_id) VALUES (1, 1); COMMIT;
        INSERT INTO person (id, entity_id) VALUES (2, 1), (3, 1), (4, 1);
        DELETE FROM person WHERE id = 1;"""
    )
    sent = "SELECT headers - 'MESSAGE_TS0', key, value FROM p ORDER BY seq"
    db.flush()
    first = db.rows(sent)
    ids = [uuid.UUID(headers["X-Correlation-ID"]) for headers, _, _ in first]
    assert ids[0] == ids[1] != ids[2]
    assert take(db) == [
        ("create", 3, {1: ([1, 2], [1, 2, 3])}),
        ("create", 4, {1: ([1, 2, 3], [1, 2, 3, 4])}),
        ("delete", 1, {1: ([1, 2, 3, 4], [2, 3, 4])}),
    ]
    db.execute("SELECT mdm_events.replay('p', now() - interval '1 hour')")
    db.flush()
    assert db.rows(sent) == first


def test_backfill_and_seeding_again(db):
    db.script(
        RECORDS
        + HOUSEHOLDS
        + """
        INSERT INTO person (id, entity_id) VALUES (1, 1), (2, 1), (3, NULL); INSERT INTO lives_in VALUES (3, 1);"""
        + HANDLER
        + publisher()
        + publisher("homes", "household")
        + "SELECT mdm_events.backfill('p'); SELECT mdm_events.backfill('homes');"
    )
    assert take(db) == [("create", 1, {1: ([], [1, 2])}), ("create", 2, {1: ([], [1, 2])}), ("create", 3, {})]
    assert take(db, "homes") == [("create", 1, {}), ("create", 2, {}), ("create", 3, {1: ([], [3])})]

    db.script("""
        SELECT mdm_events.alter_handler('h', enabled => false);
        DELETE FROM person WHERE id = 1;
        BEGIN;
        INSERT INTO person (id, entity_id) VALUES (4, 1);
        SELECT mdm_events.alter_handler('h', enabled => true);
        INSERT INTO person (id, entity_id) VALUES (5, 1);
        COMMIT;
        ALTER TABLE person RENAME entity_id TO master_id;
        VACUUM FULL mdm_events.member_state;
        SELECT mdm_events.define_entity('person', deleted_when => 'id = 2');
        DELETE FROM person WHERE id = 4;""")
    assert take(db) == [("create", 5, {1: ([2, 4], [2, 4, 5])}), ("delete", 4, {1: ([4, 5], [5])})]


def test_set_up_in_a_transaction_that_has_written(db):
    db.execute(RECORDS + "INSERT INTO person (id, entity_id) VALUES (1, 1);" + HANDLER + publisher())
    db.flush()
    db.execute("INSERT INTO person (id, entity_id) VALUES (2, 1)")
    assert take(db) == [("create", 2, {1: ([1], [1, 2])})]


def test_a_restored_copy_is_seeded_by_resync(db, cluster):
    db.script(RECORDS + HANDLER + publisher() + "INSERT INTO person (id, entity_id) VALUES (1, 1);")
    take(db)
    copy = cluster.create_database(extension=False)
    copy.script(db.run("pg_dump"))
    copy.script("SELECT mdm_events.resync('h', backfill => false); INSERT INTO person (id, entity_id) VALUES (2, 1)")
    assert take(copy) == [("create", 2, {1: ([1], [1, 2])})]


@pytest.mark.parametrize("encoding", ["UTF8", "LATIN1"])
def test_text_keys_composite_keys_partitions_and_two_record_tables(cluster, encoding):
    db = cluster.create_database(encoding=encoding)
    long_code = "".join(uuid.UUID(int=n * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128).hex for n in range(40))
    db.script("""
        CREATE TABLE firm (land text, code text, PRIMARY KEY (land, code));
        CREATE TABLE crm (id text PRIMARY KEY, code text, land text) PARTITION BY HASH (id);
        CREATE TABLE crm_0 PARTITION OF crm FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE crm_1 PARTITION OF crm FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE TABLE erp (a int, b text, code text, land text, PRIMARY KEY (a, b));
        SELECT mdm_events.define_membership('crm', 'firm', via => '{land, code}');
        SELECT mdm_events.define_membership('erp', 'firm', via => '{land, code}');""")
    db.execute("""INSERT INTO crm VALUES ('å "1"', 'x:1', 'NO'), ('b', 'x:1', 'NO'), ('c', %s, 'SE')""", [long_code])
    db.script(HANDLER + publisher(root="firm"))
    db.execute("INSERT INTO erp VALUES (1, 'a/b', 'x:1', 'NO'), (2, '', %s, 'SE')", [long_code])
    db.flush()
    values = [json.loads(text) for text in db.column("SELECT value::text FROM p ORDER BY seq")]
    assert [value["record_details"]["record_type"] for value in values] == ["erp", "erp"]
    assert [(e["entity_id"], e["current"]) for value in values for e in value["entity_details"]["entities"]] == [
        ("firm-NO:x%3A1", ["1:a%2Fb", "b", 'å "1"']),
        (f"firm-SE:{long_code}", ["2:", "c"]),
    ]


def test_a_large_transaction_and_a_master_too_large_to_list(db):
    db.script(
        RECORDS
        + """
        INSERT INTO person_entity SELECT generate_series(10, 1000);
        INSERT INTO person (id, entity_id) SELECT -g, 1 FROM generate_series(1, 10000) g;"""
        + HANDLER
        + publisher()
        + """
        SELECT mdm_events.create_handler('other');
        SELECT mdm_events.create_publisher('q', 'other', root => 'person_entity', format => 'match360',
                                           filter => 'id % 100 = 0');
        INSERT INTO person (id, entity_id, name) SELECT g, 10 + g % 200, repeat('n', 1000)
            FROM generate_series(1, 6000) g;
        INSERT INTO person (id, entity_id) VALUES (6001, 1);"""
    )
    members = lambda last: [n for n in range(last % 200, last + 1, 200) if n > 0]  # noqa: E731
    expected = [("create", n, {10 + n % 200: (members(n)[:-1], members(n))}) for n in range(1, 6001)]
    assert take(db) == expected
    assert take(db, "q") == expected[99::100]
    assert "has 10001 records" in db.value("SELECT error FROM mdm_events.dead_letters")


def test_seeding_takes_the_right_to_lock_and_passes_a_row_that_fails(db):
    db.script(
        RECORDS
        + """
        ALTER TABLE person REPLICA IDENTITY FULL; ALTER TABLE person_entity REPLICA IDENTITY FULL;
        INSERT INTO person (id, entity_id) VALUES (1, 1), (0, 2), (2, 1);
        SELECT mdm_events.define_entity('person', deleted_when => '1 / id < 0');
        CREATE ROLE reader LOGIN; SELECT mdm_events.grant_usage('reader');
        GRANT SELECT ON person, person_entity TO reader; GRANT CREATE ON SCHEMA public TO reader"""
    )
    reader = db.as_user("reader")
    reader.execute(HANDLER)
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="to lock table person"):
        reader.execute(publisher())
    db.script(publisher() + "INSERT INTO person (id, entity_id) VALUES (3, 1)")
    assert take(db) == [("create", 3, {1: ([1, 2], [1, 2, 3])})]
