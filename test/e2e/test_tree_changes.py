"""The changes that leave stale parents behind elsewhere. Each step is checked against a plain SQL query."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from trees import Consumer, call, child, lookup, publish, root

FLEET = """
    CREATE TABLE ship (id int PRIMARY KEY, name text, seen int);
    CREATE TABLE deck (id int PRIMARY KEY, ship int REFERENCES ship ON DELETE CASCADE ON UPDATE CASCADE,
                       name text, seen int);
    CREATE TABLE cabin (id int PRIMARY KEY, deck int REFERENCES deck ON DELETE CASCADE ON UPDATE CASCADE, name text)"""
ROWS = """
    INSERT INTO ship VALUES (1), (2);
    INSERT INTO deck VALUES (10, 1), (20, 2);
    INSERT INTO cabin VALUES (100, 10), (200, 20)"""


def fleet(where="true", ship_where=None):
    cabins = child("cabin", {"deck": "id"}, where=where)
    return root("ship", child("deck", {"ship": "id"}, cabins, where=where), where=ship_where or where)


@pytest.fixture
def docs(db):
    db.execute(FLEET)
    consumer = Consumer(db, fleet())
    consumer.step(ROWS)
    return consumer


def changes(message):
    return [(change["event_type"], change["entity"], change["key"]["id"]) for change in message["changes"]]


def gone(published):
    return {key: message["document"] is None for key, message in published.items()}


def test_moves_publish_both_roots(docs):
    published = docs.step("UPDATE cabin SET deck = 20 WHERE id = 100")
    assert changes(published[1]) == changes(published[2]) == [("UPDATE", "cabin", 100)]
    assert set(docs.step("UPDATE deck SET ship = 1 WHERE id = 20")) == {1, 2}
    assert set(docs.step("UPDATE deck SET ship = NULL WHERE id = 20")) == {1}
    assert docs.step("UPDATE cabin SET name = 'adrift'") == {}
    assert docs.step("BEGIN; SAVEPOINT s; DELETE FROM ship; ROLLBACK TO s; COMMIT") == {}


def test_cascaded_deletes_whose_middle_rows_are_gone(docs):
    published = docs.step("DELETE FROM ship WHERE id = 1; DELETE FROM deck WHERE id = 20")
    assert gone(published) == {1: True, 2: False}
    assert changes(published[1]) == [("PURGE", "ship", 1), ("PURGE", "deck", 10), ("PURGE", "cabin", 100)]
    assert changes(published[2]) == [("PURGE", "deck", 20), ("PURGE", "cabin", 200)]


def test_changed_keys(docs):
    assert gone(docs.step("UPDATE ship SET id = 3 WHERE id = 1")) == {1: True, 3: False}
    assert gone(docs.step("UPDATE deck SET id = 30 WHERE id = 10")) == {3: False}


def test_keys_that_are_swapped_or_only_respelled(db):
    db.execute("CREATE TABLE seat (id numeric PRIMARY KEY DEFERRABLE, who text)")
    docs = Consumer(db, root("seat"))
    docs.step("INSERT INTO seat VALUES (1, 'fox'), (2, 'owl')")
    assert gone(docs.step("UPDATE seat SET id = 3 - id")) == {1: False, 2: False}
    assert gone(docs.step("UPDATE seat SET id = 1.0 WHERE id = 1")) == {1: True, ("number", "1.0"): False}


def test_truncate(docs):
    published = docs.step("TRUNCATE deck CASCADE")
    assert sorted(changes(published[1])) == [("PURGE", "cabin", 100), ("PURGE", "deck", 10)]
    assert gone(docs.step("TRUNCATE ship CASCADE; INSERT INTO ship VALUES (2)")) == {1: True, 2: False}


def test_soft_deletes_hide_whole_subtrees(db):
    db.execute(FLEET)
    for table in ("ship", "deck", "cabin"):
        call(db, "define_entity", table, deleted_when="name = 'scrap'")
    docs = Consumer(db, fleet("name IS DISTINCT FROM 'scrap'"))
    docs.step(ROWS)
    assert docs.step("UPDATE deck SET name = 'scrap' WHERE id = 10")[1]["document"]["deck"] == []
    published = docs.step("UPDATE ship SET name = 'scrap' WHERE id = 2")
    assert (gone(published), changes(published[2])) == ({2: True}, [("DELETE", "ship", 2)])
    assert docs.step("UPDATE cabin SET name = 'unseen' WHERE id = 200") == {}
    assert docs.step("UPDATE deck SET ship = 2 WHERE id = 10") == {}
    assert gone(docs.step("UPDATE ship SET name = NULL WHERE id = 2")) == {2: False}
    assert len(docs.step("UPDATE deck SET name = NULL WHERE id = 10")[2]["document"]["deck"]) == 2


def test_include_when(db):
    db.execute(FLEET)
    docs = Consumer(db, fleet(ship_where="seen > 0"), include_when="seen > 0")
    assert docs.step(ROWS) == {}
    assert gone(docs.step("UPDATE ship SET seen = id - 1")) == {2: False}
    assert gone(docs.step("UPDATE cabin SET name = 'x'")) == {2: False}
    assert gone(docs.step("UPDATE ship SET seen = 2 - id")) == {1: False, 2: True}
    assert gone(docs.step("DELETE FROM ship")) == {1: True}


def test_a_backfill_retracts_what_a_narrower_include_when_leaves_out(db):
    db.execute(FLEET)
    docs = Consumer(db, fleet(), include_when="id > 0")
    docs.step(ROWS)
    call(db, "alter_publisher", "docs", include_when="id > 1")
    docs.tree = fleet(ship_where="id > 1")
    published = docs.step("SELECT mdm_events.backfill('docs')")
    assert (gone(published), published[1]["changes"]) == ({1: True, 2: False}, [])
    assert gone(docs.step("SELECT mdm_events.backfill('docs')")) == {2: False}


def test_an_excluded_root_still_shows_in_other_trees(db):
    db.execute("CREATE TABLE staff (id int PRIMARY KEY, boss int REFERENCES staff, listed boolean, name text)")
    docs = Consumer(
        db, root("staff", lookup("staff", {"id": "boss"}, name="boss"), where="listed"), include_when="listed"
    )
    assert set(docs.step("INSERT INTO staff VALUES (1, NULL, false), (2, 1, true)")) == {2}
    assert set(docs.step("UPDATE staff SET name = 'new' WHERE id = 1")) == {2}
    assert gone(docs.step("UPDATE staff SET listed = NOT listed")) == {1: False, 2: True}


def test_tombstones_follow_null_documents(db, kafka):
    db.execute(FLEET)
    topic = kafka.topic(partitions=1)
    call(db, "create_sink", "broker", "kafka", kafka.sink_options())
    publish(db, fleet(), sink="broker", target=topic, options={"tombstones": True})
    for sql in (ROWS, "DELETE FROM ship WHERE id = 1"):
        db.execute(sql)
        db.flush()
    first, _, null, tombstone = kafka.read(topic)
    assert first.key == null.key == tombstone.key
    assert (null.json["document"], tombstone.value) == (None, None)


def test_skip_unchanged(db):
    db.execute(FLEET + "; ALTER TABLE ship ADD listed boolean DEFAULT true")
    docs = Consumer(db, root("ship"), columns=["id", "name"], include_when="listed", options={"skip_unchanged": True})
    call(db, "add_child", "docs", "deck", columns=["id"], order_by=["name"])
    db.execute(ROWS)
    docs.read()
    for update, keys in [
        ("ship SET seen = 1", []),
        ("ship SET name = name", []),
        ("deck SET seen = 1", []),
        ("ship SET name = 'new' WHERE id = 1", [1]),
        ("deck SET name = 'reordered' WHERE id = 20", [2]),
        ("deck SET ship = 1 WHERE id = 20", [1, 2]),
        ("ship SET listed = false WHERE id = 2", [2]),
    ]:
        db.execute(f"UPDATE {update}")
        assert sorted(message["key"]["id"] for message in docs.read()) == keys, update


def test_a_tree_altered_while_events_wait(db, docs):
    call(db, "pause", "docs")
    db.execute("UPDATE cabin SET name = 'removed' WHERE id = 100; UPDATE deck SET name = 'kept' WHERE id = 20")
    db.execute("CREATE TABLE flag (id int PRIMARY KEY, ship int REFERENCES ship); INSERT INTO flag VALUES (1, 2)")
    call(db, "remove_child", "docs", "cabin", under="deck")
    call(db, "add_child", "docs", "flag")
    call(db, "resume", "docs")
    docs.tree = root("ship", child("deck", {"ship": "id"}), child("flag", {"ship": "id"}))
    assert [message["document"] for message in docs.read()] == [docs.tree.expected(db)[2,]]
    assert set(docs.step("SELECT mdm_events.backfill('docs')")) == {1, 2}


def test_tables_altered_while_events_wait(db, docs):
    call(db, "pause", "docs")
    db.execute("UPDATE cabin SET deck = 20 WHERE id = 100")
    db.execute("""
        ALTER TABLE cabin RENAME deck TO level;
        ALTER TABLE cabin DROP name, ADD deck text;
        ALTER TABLE deck ALTER id TYPE bigint, ALTER seen TYPE text""")
    call(db, "resume", "docs")
    docs.tree.under[0].under[0].on = {"level": "id"}
    assert set(docs.step("SELECT")) == {1, 2}


def test_a_waiting_key_that_its_column_can_no_longer_hold(db):
    db.execute("CREATE TABLE tag (id text PRIMARY KEY)")
    docs = Consumer(db, root("tag"))
    docs.step("INSERT INTO tag VALUES ('one'), ('2')")
    call(db, "pause", "docs")
    db.execute("DELETE FROM tag WHERE id = 'one'; UPDATE tag SET id = id")
    db.execute("ALTER TABLE tag ALTER id TYPE int USING id::int")
    call(db, "resume", "docs")
    assert gone(docs.step("SELECT mdm_events.backfill('docs')")) == {"one": True, "2": True, 2: False}


def test_a_rewrite_that_commits_while_a_document_is_being_read(db, docs):
    """A rewritten table looks empty to older snapshots, and its columns may have new types."""
    for change in ("ALTER name TYPE text USING name || ''", "ALTER seen TYPE text"):
        db.execute("UPDATE deck SET seen = 1")
        docs.read()
        db.execute("UPDATE ship SET seen = 1")
        with db.connect(autocommit=False) as altering, db.connect() as flushing:
            altering.execute(f"ALTER TABLE deck {change}")
            flushing.pgconn.send_query(b"SELECT mdm_events.flush()")
            db.wait_for("SELECT count(*) FROM pg_locks WHERE relation = 'deck'::regclass AND NOT granted")
            altering.commit()
            while flushing.pgconn.get_result():
                pass
        assert set(docs.step("SELECT")) == {1, 2}


def test_old_values_that_are_not_in_wal(db, docs):
    db.execute("ALTER TABLE cabin REPLICA IDENTITY DEFAULT")
    assert set(docs.step("UPDATE cabin SET name = 'new' WHERE id = 100")) == {1}
    db.execute("DELETE FROM cabin WHERE id = 200")
    assert docs.read() == []
    assert any("cabin" in problem for problem in db.column("SELECT problem FROM mdm_events.diagnose()"))


def test_interrupted_detach_shows_until_its_documents_are_sent_again(db):
    db.script("""
        CREATE TABLE customer (id int PRIMARY KEY);
        CREATE TABLE payment (id int PRIMARY KEY, customer_id int REFERENCES customer) PARTITION BY LIST (id);
        CREATE TABLE payment_1 PARTITION OF payment FOR VALUES IN (1);
        INSERT INTO customer VALUES (1);
        INSERT INTO payment VALUES (1, 1);
        SELECT mdm_events.create_handler('h'), mdm_events.create_publisher('p', handler => 'h', root => 'customer');
        SELECT mdm_events.add_child('p', 'payment')""")
    db.script("SELECT mdm_events.backfill('p'); SELECT mdm_events.flush()")
    with db.connect(autocommit=False) as reader, db.connect() as migration:
        reader.execute("TABLE payment")
        pid = migration.info.backend_pid
        with ThreadPoolExecutor(1) as pool:
            detach = pool.submit(migration.execute, "ALTER TABLE payment DETACH PARTITION payment_1 CONCURRENTLY")
            db.wait_for("SELECT pg_cancel_backend(%s) FROM pg_inherits WHERE inhdetachpending", [pid])
            assert "canceling statement" in str(detach.exception())
    db.execute(db.value("SELECT fix FROM mdm_events.diagnose() WHERE problem ~ 'payment_1 is being detached'"))
    assert db.value("SELECT count(*) FROM mdm_events.diagnose() WHERE fix ~ 'backfill'") > 0


@pytest.mark.parametrize("under", ["", "top"])
def test_a_node_is_removed_under_the_name_that_it_was_added_under(db, under):
    db.script("CREATE TABLE top (id int PRIMARY KEY); CREATE TABLE leaf (id int PRIMARY KEY, top int REFERENCES top)")
    publish(db, root("top"))
    call(db, "add_child", "docs", "leaf", under=under)
    call(db, "remove_child", "docs", "leaf", under=under, if_exists=True)
    assert "leaf" not in call(db, "describe", "docs")
