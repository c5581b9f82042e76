"""Each release's objects, configuration and stored events, opened by the present library."""

import difflib
import json
import shutil

import pytest

from harness import regress, release
from harness.database import Database
from harness.installation import Installation, shared_installation
from harness.system import give_to_server_user, scratch
from streams import create_stream, delivered, findings, insert, set_enabled, write_wal

OBJECTS = """
    WITH relation AS (SELECT * FROM pg_class WHERE relnamespace = 'mdm_events'::regnamespace)
    SELECT concat_ws(' ', pg_describe_object(classid, objid, 0), description)
    FROM pg_depend LEFT JOIN pg_description ON (classoid, objoid) = (classid, objid)
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'mdm_events')
    UNION ALL SELECT concat_ws(' ', pg_get_functiondef(oid), proacl)
    FROM pg_proc WHERE pronamespace = 'mdm_events'::regnamespace
    UNION ALL SELECT concat_ws(' ', relname, relkind, reloptions, relacl, pg_get_viewdef(oid), pg_get_indexdef(oid))
    FROM relation
    UNION ALL SELECT concat_ws(' ', relname, attname, format_type(atttypid, atttypmod), attnotnull, attstorage,
                               attidentity, attacl, pg_get_expr(adbin, adrelid))
    FROM relation JOIN pg_attribute ON attrelid = relation.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    UNION ALL SELECT concat_ws(' ', relname, conname, pg_get_constraintdef(c.oid))
    FROM relation JOIN pg_constraint c ON conrelid = relation.oid
    UNION ALL SELECT concat_ws(' ', pg_get_triggerdef(t.oid), tgenabled)
    FROM relation JOIN pg_trigger t ON tgrelid = relation.oid AND NOT tgisinternal
    UNION ALL SELECT concat_ws(' ', 'dumped', unnest(extconfig)::regclass, unnest(extcondition))
    FROM pg_extension WHERE extname = 'mdm_events'
    ORDER BY 1"""


def configuration(db):
    views = ("entities", "memberships", "handlers", "watches", "publishers", "sinks")
    shown = {view: db.column(f"SELECT v::text FROM mdm_events.{view} v ORDER BY 1") for view in views}
    assert all(shown.values())
    return shown, db.value("SELECT mdm_events.describe('documents')")


def dead_letters(db):
    return db.rows("SELECT publisher, key, error, value -> 'new' FROM mdm_events.dead_letters")


def upgrade_from(directory, make_cluster):
    """A database as that release left it, after ALTER EXTENSION UPDATE."""
    db = release.install(directory.name, make_cluster, {"mdm_events.enabled": "off"})
    write_wal(db, 3)  # past the positions of the stored events
    # And past their transaction ids: an event waits while a transaction with its id runs, which can cut a batch short.
    db.execute("DO $$ BEGIN WHILE pg_current_xact_id() < '2000' LOOP COMMIT; END LOOP; END $$")
    release.load_stored(db, directory.name)
    slot = db.value("SELECT 'mdm_events_' || oid FROM pg_database WHERE datname = current_database()")
    start = db.value("SELECT lsn::text FROM pg_create_logical_replication_slot(%s, 'mdm_events')", [slot])
    db.execute("UPDATE mdm_events.stream SET lsn = %s", [start])
    db.execute("ALTER EXTENSION mdm_events UPDATE")
    set_enabled(db, True)
    return db


@pytest.mark.parametrize("directory", release.releases(), ids=lambda directory: directory.name)
def test_fresh_upgraded_and_restored_are_alike_and_stored_events_deliver(directory, cluster, make_cluster):
    fresh = cluster.create_database()
    fresh.load(directory / "sample.sql")
    upgraded = upgrade_from(directory, make_cluster)
    restored = cluster.create_database(extension=False)
    restored.script(upgraded.run("pg_dump"))

    for other in upgraded, restored:
        assert other.column(OBJECTS) == fresh.column(OBJECTS), "a change to sql/install needs an update script"
        assert configuration(other) == configuration(fresh)
        assert dead_letters(other) == dead_letters(fresh) != []

    assert release.deliver(upgraded) == json.loads((directory / "messages.json").read_text())

    for db in upgraded, restored:
        db.execute("SELECT mdm_events.alter_publisher('failing', reset => '{filter}')")
    restored.execute("SELECT mdm_events.resync('audit', backfill => false)")
    for db in upgraded, restored:
        db.script("TRUNCATE failing; SELECT mdm_events.redrive('failing'); SELECT mdm_events.flush('audit')")
        assert db.column("SELECT value #>> '{new,name}' FROM failing") == ["Åse"] and dead_letters(db) == []

    upgraded.execute("INSERT INTO person (id, household_id) VALUES (9, 2)")
    upgraded.flush()
    last = upgraded.value("SELECT value::text FROM links ORDER BY seq DESC LIMIT 1")
    assert '"before": [4]' in last and '"current": [4, 9]' in last, "the stored membership is read"


ONLY_IN_WAL = """
    BEGIN;
    SET LOCAL mdm_events.correlation_id = 'before the upgrade';
    INSERT INTO household VALUES (3, 'Li');
    INSERT INTO person (id, household_id, system, name, balance) VALUES (5, 3, 'shop', 'Di', 2);
    COMMIT;
    BEGIN;
    UPDATE person SET household_id = 2 WHERE household_id = 3;
    SELECT mdm_events.record_merge('household', '2', '3');
    DELETE FROM household WHERE id = 3;
    COMMIT;
    SELECT mdm_events.watch('crm', 'person', $$system is not in {'test', 'late'}$$);
    ALTER TABLE person RENAME tags TO labels;
    INSERT INTO person (id, household_id, system, balance) VALUES (6, 1, 'late', 1), (7, 1, 'web', 1);
    TRUNCATE person;
    INSERT INTO person (id, household_id, system, name, balance) VALUES (8, 2, 'web', 'Ed', 0)"""


UNDER_WAY = """
    CREATE TABLE long (id int PRIMARY KEY);
    INSERT INTO long SELECT generate_series(1, 100);
    SELECT mdm_events.create_handler('loading'), mdm_events.watch('loading', 'long');
    SELECT mdm_events.create_publisher('halfway', 'loading');
    SELECT mdm_events.backfill('halfway', rows_per_second => 10);
    CREATE ROLE steward;
    SELECT mdm_events.grant_usage('steward'), mdm_events.grant_sink('unused', 'steward');
    REVOKE EXECUTE ON FUNCTION mdm_events.discard FROM steward"""
DENIED = """
    SELECT proname FROM pg_proc WHERE pronamespace = 'mdm_events'::regnamespace AND prorettype <> 'trigger'::regtype
      AND NOT has_function_privilege('steward', oid, 'EXECUTE')
    UNION SELECT relname FROM pg_class WHERE relnamespace = 'mdm_events'::regnamespace AND relkind = 'v'
      AND relname !~ '^internal_' AND NOT has_table_privilege('steward', oid, 'SELECT') ORDER BY 1"""


@pytest.fixture(
    params=[each for each in release.releases() if each.name != release.present_version()], ids=lambda each: each.name
)
def earlier(request):
    """The folder that keeps an earlier release, and its built source tree."""
    built = release.build(request.param.name)
    if not built:
        pytest.skip("the release cannot be built without git's history")
    return request.param, built


def test_cluster_of_a_release_sends_what_it_would_have_sent(earlier, make_cluster):
    """The oracle is a copy of the cluster that stays on the release's own library."""
    directory, built = earlier
    old = Installation(scratch() / f"library-{directory.name}", built)
    cluster = make_cluster(installation=old)
    db = cluster.create_database()
    assert db.value("SELECT extversion FROM pg_extension WHERE extname = 'mdm_events'") == directory.name
    db.load(directory / "sample.sql")
    db.script(UNDER_WAY)
    db.wait_for("SELECT rows_done > 0 FROM mdm_events.backfills")
    set_enabled(db, False)
    assert 0 < len(delivered(db, "halfway")) < 100
    denied = db.column(DENIED)
    assert "discard" in denied
    stored = db.value("SELECT count(*) FROM mdm_events.chunk")
    db.script(ONLY_IN_WAL)
    assert db.value("SELECT count(*) FROM mdm_events.chunk") == stored
    cluster.stop()

    stays = make_cluster({"mdm_events.enabled": "on"}, installation=old)
    stays.stop()
    shutil.rmtree(stays.data)
    give_to_server_user(shutil.copytree(cluster.data, stays.data))
    oracle = Database(stays.start(), db.name)

    cluster.installation = shared_installation()
    cluster.restart({"mdm_events.enabled": "on"})
    cluster.wait_for_log("so its workers wait")
    assert len(db.rows("SELECT * FROM mdm_events.status")) == 5
    assert "mdm_events_published_messages_total{" in db.value("SELECT mdm_events.metrics()")
    # Until the update, the application goes on under the new library's hooks and the old tables.
    for each in db, oracle:
        each.script("ALTER TABLE person ADD age int; TRUNCATE person; INSERT INTO person VALUES (9, 1, 'NO', 'web')")
    db.execute("ALTER EXTENSION mdm_events UPDATE")

    for each in db, oracle:
        each.execute("SELECT mdm_events.flush('audit')")
    sent, expected = release.deliver(db), release.deliver(oracle)
    assert len(sent["events"]) > len(json.loads((directory / "messages.json").read_text())["events"]) + 5
    # This field is an addition, which the release's own library does not send.
    winner = ', "merged_into": {"id": 2}'
    assert [json.loads(text)["key"] for text in sent["documents"] if winner in text] == [{"id": 3}]
    for each in sent, expected:
        each["documents"] = [text.replace(winner, "") for text in each["documents"]]
    for name in expected:
        assert without_places(sent[name]) == without_places(expected[name]), name
    assert sent["events"][:-2] == expected["events"][:-2], "ids and times are the same too"
    assert dead_letters(db) == dead_letters(oracle) and len(dead_letters(db)) > 1
    assert delivered(db, "halfway") == list(range(1, 101))

    restored = make_cluster().create_database(extension=False)
    restored.execute("CREATE ROLE steward")
    restored.script(oracle.run("pg_dump"))
    assert configuration(restored) == configuration(db) and dead_letters(restored) == dead_letters(db)
    for each in db, restored:
        assert each.value("SELECT mdm_events.resolve('household', '3')") == {"id": 2}
        assert each.value("SELECT grantees::text FROM mdm_events.sinks") == "{steward}"
    assert db.column(DENIED) == denied
    assert {"discard", "verify"} <= set(restored.column(DENIED)) and "define_proposals" not in restored.column(DENIED)
    restored.script("""
        SELECT mdm_events.resync('loading', backfill => false);
        INSERT INTO long VALUES (101);
        SELECT mdm_events.flush('loading')""")
    assert delivered(restored, "halfway") == list(range(1, 102))


# 1.0's script drops this publisher straight after an INSERT, which capture may or may not have stored yet.
OPTIONAL_WARNING = """\
WARNING:  publisher "shares" is dropped with 1 undelivered event
HINT:  To deliver them first, roll back if you still can, and call mdm_events.flush or redrive.
"""


def test_regress_scripts_of_a_release_differ_only_by_corrections(earlier, make_cluster):
    """The changelog lists the corrections."""
    directory, built = earlier
    changes = []
    for script in regress.scripts(built):
        cluster = make_cluster()
        regress.run_script(cluster, script)
        cluster.stop()
        texts = script.expected.read_text(), script.result.read_text().replace(OPTIONAL_WARNING, "")
        lines = (text.splitlines(keepends=True) for text in texts)
        changes += difflib.unified_diff(*lines, script.name, script.name, n=0)
    (regress.RESULTS / f"{directory.name}.diff").write_text("".join(changes))
    assert "".join(changes) == (release.RELEASED / f"{directory.name}.diff").read_text()


def without_places(messages):
    """The last two changes were made in each cluster separately, so their ids and times differ."""
    varying = {"id", "lsn", "xid", "commit_time", "source_timestamp", "timestamp", "transaction_id"}

    def strip(pairs):
        return {
            name: value
            for name, value in pairs
            if not (
                name in varying and isinstance(value, str) or name in {"xid", "timestamp"} or name.endswith("_date")
            )
        }

    return [json.loads(message, object_pairs_hook=strip) for message in messages]


def test_workers_wait_until_the_extension_is_updated(make_cluster):
    installation = Installation(scratch() / "update")
    db = make_cluster(installation=installation).create_database()
    version = db.value("SELECT extversion FROM pg_extension WHERE extname = 'mdm_events'")
    (installation.extensions / f"mdm_events--0.9--{version}.sql").write_text("")
    create_stream(db)
    db.execute("UPDATE pg_extension SET extversion = '0.9' WHERE extname = 'mdm_events'")
    db.cluster.restart()

    insert(db, 1, 3)
    db.cluster.wait_for_log("this database has version 0.9, so its workers wait")
    [finding] = findings(db, "SQL objects are version 0.9")
    assert "ALTER EXTENSION mdm_events UPDATE" in finding["fix"] and delivered(db) == []

    db.execute("ALTER EXTENSION mdm_events UPDATE")
    db.flush()
    assert delivered(db) == [1, 2, 3]
