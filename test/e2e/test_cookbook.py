"""Each recipe of the cookbook, run as it stands on the page."""

import contextlib
import json
import sqlite3
import subprocess
import sys
import uuid

import pytest
from confluent_kafka import Producer

from harness import ROOT, manual, wait_until
from harness.debezium import json_converters
from harness.installation import program
from harness.system import run
from streams import status

BLOCKS = manual.blocks(ROOT / "docs/cookbook.md")
TABLES, HANDLER = (block for block in BLOCKS if not block.section)


def recipe(title):
    return [block for block in BLOCKS if block.section == title]


class Reader:
    """Has a database with the page's tables, and topics of its own."""

    def __init__(self, cluster, kafka):
        self.db = cluster.create_database(extension=False)
        self.kafka = kafka
        self.prefix = f"t{uuid.uuid4().hex[:12]}_"
        self.follow([TABLES])

    def own(self, text):
        for topic in ("parties", "party-news", "crm"):
            for before in ("'prod', target => '", "-t ", 'subscribe(["'):
                text = text.replace(before + topic, before + self.prefix + topic)
        return text.replace(manual.BROKER_IN_THE_MANUAL, self.kafka.bootstrap)

    def psql(self, script, *options):
        return self.db.script(self.own(script), *options)

    def shell(self, script):
        environment = self.db.environment
        environment["PATH"] = f"{program('psql').parent}:{environment['PATH']}"
        return run(["bash", "-euo", "pipefail", "-c", self.own(script)], env=environment)

    def follow(self, blocks):
        return manual.run_blocks(blocks, self.psql, self.kafka.bootstrap, self.shell)


@pytest.fixture
def reader(cluster, kafka):
    return Reader(cluster, kafka)


@pytest.mark.parametrize(
    "title",
    ["Shape a document with a view", "Use a table as a queue", "Send an application's own messages"],
)
def test_recipe_gives_what_the_page_shows(reader, title):
    assert reader.follow([HANDLER, *recipe(title)]) == 1
    assert reader.db.rows("SELECT problem FROM mdm_events.diagnose() WHERE severity <> 'notice'") == []


def test_compacted_topic_and_its_consumer(reader, kafka, tmp_path):
    assert reader.follow([HANDLER, *recipe("Keep a compacted topic")]) == 1
    reader.db.script("UPDATE party SET name = 'Ada Berg'; SELECT mdm_events.flush()")
    topic = f"{reader.prefix}parties"
    producer = Producer(kafka.client_settings())
    for stale in kafka.read(topic)[:2]:
        producer.produce(topic, stale.value, stale.key, headers=stale.headers)
    assert producer.flush(60) == 0
    reader.db.script("INSERT INTO party VALUES (9, 'Noor'); SELECT mdm_events.flush()")

    def copied():
        assert consumer.poll() is None
        with contextlib.closing(sqlite3.connect(tmp_path / "parties.db")) as copy:
            rows = copy.execute("SELECT name FROM sqlite_master").fetchall() and dict(
                copy.execute("SELECT key, document FROM party")
            )
        return "9" in rows and {key: text and json.loads(text)["name"] for key, text in rows.items()}

    [code] = recipe("Write a consumer")
    with subprocess.Popen([sys.executable, "-c", reader.own(code.text)], cwd=tmp_path) as consumer:
        try:
            assert wait_until(copied, "the copy") == {"7": "Ada Berg", "8": None, "9": "Noor"}
        finally:
            consumer.kill()


def test_testing_needs_no_broker(reader, kafka):
    assert reader.follow([HANDLER, *recipe("Test in your application's CI")]) == 2
    assert reader.db.rows(recipe("Test in your application's CI")[-1].text) == []


def test_online_migration_shows_no_masked_value(reader):
    assert reader.follow([HANDLER, *recipe("Replace a column online")]) == 1
    assert reader.db.rows("SELECT value FROM parties WHERE value::text ~ '555 ?01[09][09]\"'") == []
    assert reader.db.rows("SELECT problem FROM mdm_events.diagnose() WHERE severity <> 'notice'") == []


def test_erasure_leaves_no_trace(reader):
    db = reader.db
    deletion, *erasure = recipe("Erase a person")
    publish, blank, delete = deletion.text.partition("\n\n")
    reader.follow([HANDLER, manual.Block("sql", publish)])
    db.script("""
        ALTER TABLE parties ADD CONSTRAINT refuses CHECK (false) NOT VALID;
        UPDATE address SET city = 'Bergen';
        SELECT mdm_events.flush();
        ALTER TABLE parties DROP CONSTRAINT refuses""")
    db.script("""
        SELECT mdm_events.create_handler('other', retention => '30 days'), mdm_events.watch('other', 'party');
        SELECT mdm_events.alter_handler('crm', retention => '1 s')""")
    db.script(blank + delete)
    places = ["parties", "mdm_events.dead_letters", "mdm_events.events('other')"]

    def traces():
        return [db.value(f"SELECT count(*) > 0 FROM {place} p WHERE p::text ~ 'Ada|Oslo|Bergen'") for place in places]

    assert traces() == [True] * 3
    reader.follow(erasure)
    assert traces() == [False] * 3
    assert db.value("SELECT count(*) FROM mdm_events.chunk") == 0
    assert db.column("SELECT retention::text FROM mdm_events.handlers ORDER BY name") == ["00:00:01", "30 days"]
    assert db.column("SELECT value -> 'document' FROM parties") == [None]


def test_moving_over_from_a_running_debezium(reader, kafka, debezium):
    db, prefix = reader.db, f"{reader.prefix}crm"
    defaults = dict.fromkeys(["slot.name", "publication.name", "publication.autocreate.mode", "schema.exclude.list"])
    debezium.add_connector(prefix, db, defaults | json_converters(schemas=True))
    debezium.wait_until_streaming(prefix, db, "debezium")
    assert db.value("SELECT puballtables FROM pg_publication WHERE pubname = 'dbz_publication'")
    prepare, switch = recipe("Move over from Debezium")

    def rename(name):
        db.execute("UPDATE party SET name = %s WHERE id = 7", [name])

    rename("before")
    reader.follow([prepare])
    rename("between")
    kafka.wait_for(f"{prefix}.public.party", 4)
    debezium.check(prefix)
    debezium.remove_connector(prefix)
    db.wait_for("SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'debezium'")
    rename("stopped")
    reader.follow([switch])
    rename("after")
    db.flush()

    ada = [each for each in kafka.read(f"{prefix}.public.party") if each.key_json["payload"] == {"id": 7}]
    names = [each.json["payload"]["after"]["name"] for each in ada]
    assert names == ["Ada", "before", "between", "between", "stopped", "after"]
    assert len({(each.key, each.partition) for each in ada}) == 1
    assert status(db, "cdc")["state"] == "running"


def test_output_plugin_alone(reader):
    assert reader.follow(recipe("Use the output plugin alone")) == 1


def test_each_recipe_is_tested():
    tests = (ROOT / "test/e2e/test_cookbook.py").read_text()
    assert [block.section for block in BLOCKS if f'"{block.section}"' not in tests] == []
