"""republish builds one root's document anew, and sends it."""

import psycopg
import pytest

from streams import assert_flush_waits_for, rows_read
from trees import Consumer, call, child, publish, root, table_messages, topic_messages
from views import View

TABLES = """
    CREATE TABLE item (id int PRIMARY KEY, name text);
    CREATE TABLE tag (id int PRIMARY KEY, item int REFERENCES item);
    CREATE INDEX ON tag (item);
    INSERT INTO item SELECT g, 'old' FROM generate_series(1, 5000) g;
    INSERT INTO tag SELECT g, g FROM generate_series(1, 5000) g;
    ANALYZE item, tag"""
TAGGED = "SELECT i.*, (SELECT jsonb_agg(t ORDER BY t.id) FROM tag t WHERE t.item = i.id) AS tag FROM item i"


@pytest.fixture(params=["tree", "view"])
def form(request):
    return request.param


@pytest.fixture
def source(db, form):
    return create_source(db, form)


def create_source(db, form):
    db.execute(TABLES)
    if form == "view":
        return View("tagged", TAGGED).create(db)
    return root("item", child("tag", {"item": "id"}))


def sent(db):
    db.flush()
    return [(message["key"]["id"], message["document"]) for message in table_messages(db)]


def document(key, name="old"):
    return key, {"id": key, "name": name, "tag": [{"id": key, "item": key}]}


def test_sends_the_document_or_that_it_is_gone(db, source):
    publish(db, source)
    call(db, "republish", "docs", {"id": 7})
    call(db, "republish", "docs", '"9000"')
    assert sent(db) == [document(7), (9000, None)]
    assert not any(message.get("changes") for message in table_messages(db))


def test_reads_only_that_root(make_cluster, form):
    db = make_cluster().create_database()
    publish(db, create_source(db, form))
    before = rows_read(db)
    call(db, "republish", "docs", "7")
    assert sent(db) == [document(7)]
    assert 2 <= rows_read(db) - before < 10


def test_takes_effect_at_its_commit_and_never_sends_an_older_document(db, source):
    publish(db, source)
    with db.connect(autocommit=False) as session:
        session.execute("SELECT mdm_events.republish('docs', '1')")
        session.rollback()
        session.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        session.execute("SELECT mdm_events.republish('docs', '2')")
        db.execute("UPDATE item SET name = 'new' WHERE id = 2")
        assert sent(db) == [document(2, "new")]
    assert sent(db) == [document(2, "new")] * 2
    first, second = table_messages(db)
    assert first["version"] < second["version"]


def test_survives_a_crash_and_is_awaited_by_flush(make_cluster):
    db = make_cluster().create_database()
    db.execute(TABLES)
    publish(db, root("item"))
    db.execute("ALTER TABLE docs RENAME TO away")
    call(db, "republish", "docs", "3")
    db.wait_for("SELECT state = 'retrying' FROM mdm_events.status")
    assert_flush_waits_for(db, "a republish")
    db.cluster.kill()
    db.cluster.start()
    db.execute("ALTER TABLE away RENAME TO docs")
    call(db, "resume", "docs")
    assert sent(db) == [(3, {"id": 3, "name": "old"})]


def test_a_root_that_is_not_published_is_gone(db):
    db.execute(TABLES)
    call(db, "define_entity", "item", deleted_when="id = 1")
    publish(db, root("item"), include_when="id != 2")
    db.execute("SELECT mdm_events.republish('docs', to_jsonb(g)) FROM generate_series(1, 3) g")
    assert sent(db) == [(1, None), (2, None), (3, {"id": 3, "name": "old"})]


@pytest.mark.parametrize("as_view", [False, True])
def test_a_key_is_its_text(db, as_view):
    db.execute("""
        SET TimeZone = 'Asia/Tokyo';
        CREATE TABLE price (amount numeric, at timestamptz, note text, PRIMARY KEY (amount, at, note));
        INSERT INTO price VALUES (1.00, '2020-01-01 00:00Z', E'Å"\\n')""")
    key = ("amount", "at", "note")
    docs = Consumer(db, View("prices", "TABLE price", key).create(db) if as_view else root("price", key=key))
    for amount in "1.0", "1.00":
        call(db, "republish", "docs", {"amount": amount, "at": "2020-01-01 09:00+09", "note": 'Å"\n'})
    assert [message["document"] is None for message in docs.read()] == [True, False]
    db.execute("SET TimeZone = 'UTC'")
    docs.check()


def test_a_key_keeps_its_type_where_the_search_path_hides_that(db):
    db.execute("CREATE TABLE day (id date PRIMARY KEY); INSERT INTO day VALUES ('2020-01-02')")
    publish(db, root("day"))
    db.execute("CREATE DOMAIN public.date AS text; SET search_path = public, pg_catalog")
    call(db, "republish", "docs", '"20200102"')
    assert sent(db) == [("2020-01-02", {"id": "2020-01-02"})]


@pytest.mark.parametrize("exactly_once", [False, True])
def test_reaches_kafka_with_masks_and_tombstones(db, kafka, exactly_once):
    db.execute(TABLES)
    topic = kafka.topic(partitions=1)
    call(db, "create_sink", "broker", "kafka", kafka.sink_options())
    options = {"tombstones": True, "exactly_once": exactly_once}
    publish(db, root("item"), sink="broker", target=topic, options=options)
    call(db, "mask", "docs", "item", "name", "redact")
    db.execute("SELECT mdm_events.republish('docs', '4'), mdm_events.republish('docs', '-4')")
    db.flush()
    assert [message["document"] for message in topic_messages(kafka, topic)] == [{"id": 4, "name": "***"}, None]
    assert kafka.read(topic)[-1].value is None


def test_a_document_that_fails_is_a_dead_letter_and_can_be_redriven(db, source):
    publish(db, source)
    db.execute("ALTER TABLE docs ADD CONSTRAINT closed CHECK (false)")
    call(db, "republish", "docs", "5")
    assert sent(db) == []
    assert db.column("SELECT key FROM mdm_events.dead_letters") == [{"id": 5}]
    db.execute("ALTER TABLE docs DROP CONSTRAINT closed; SELECT mdm_events.redrive('docs')")
    assert sent(db) == [document(5)]


@pytest.mark.parametrize("new_format", ["event", "records"])
def test_is_dropped_if_the_publisher_no_longer_sends_documents(db, new_format):
    db.execute(TABLES)
    publish(db, root("item"), sink="log")
    call(db, "pause", "docs")
    call(db, "republish", "docs", "5")
    call(db, "alter_publisher", "docs", format=new_format)
    call(db, "resume", "docs")
    db.flush()
    assert db.rows("SELECT state, published, dead_letters FROM mdm_events.status") == [("running", 0, 0)]


def test_refusals(db):
    db.execute(TABLES)
    publish(db, root("item"))
    call(db, "create_publisher", "changes", handler="h")
    for publisher, key, problem in [
        ("changes", "1", 'no documents to republish, since its format is "event"'),
        ("docs", {"name": "old"}, "not a key"),
        ("docs", {"id": None}, "cannot hold a null"),
        ("docs", '"seven"', "invalid input syntax"),
        ("docs", None, "key"),
    ]:
        with pytest.raises(psycopg.Error, match=problem):
            call(db, "republish", publisher, key)
    call(db, "alter_publisher", "docs", enabled=False)
    with pytest.raises(psycopg.Error, match="is disabled"):
        call(db, "republish", "docs", "1")


def test_needs_a_member_of_an_owner_that_may_read_the_tables(db):
    owner, other = f"{db.name}_owner", f"{db.name}_other"
    db.execute(TABLES)
    for role in owner, other:
        db.execute(f"CREATE ROLE {role} LOGIN; SELECT mdm_events.grant_usage('{role}')")
    db.execute(f"ALTER TABLE item REPLICA IDENTITY FULL; GRANT SELECT ON item TO {owner}, {other}")
    db.execute(f"GRANT CREATE ON SCHEMA public TO {owner}")
    publish(db.as_user(owner), root("item"))
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        call(db.as_user(other), "republish", "docs", "1")
    call(db.as_user(owner), "republish", "docs", "1")
    assert sent(db) == [(1, {"id": 1, "name": "old"})]
    db.execute(f"REVOKE SELECT ON item FROM {owner}")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        call(db.as_user(owner), "republish", "docs", "1")
