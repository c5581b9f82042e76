"""Merges that end, what the calls decide, and how consumers and stewards learn of them."""

import hashlib
import hmac
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness import ROOT
from harness.installation import Installation
from harness.system import scratch
from match360_messages import take
from streams import findings

TABLES = """
    CREATE TABLE m (id int PRIMARY KEY, gone boolean NOT NULL DEFAULT false);
    CREATE TABLE r (id int PRIMARY KEY, m int);
    INSERT INTO m VALUES (1), (2), (3);
    INSERT INTO r VALUES (10, 1), (20, 2), (30, 3);
    SELECT mdm_events.define_entity('m', deleted_when => 'gone');
    SELECT mdm_events.define_membership('r', 'm', via => '{m}');
"""
HANDLER = "SELECT mdm_events.create_handler('h', max_wait => '10 ms'); SELECT mdm_events.watch('h', 'm');"
SHARE = "SELECT mdm_events.create_publisher('share', 'h', format => 'reltio');"
CRM = "SELECT mdm_events.create_publisher('crm', 'h', root => 'm');"
SOFTLY = "UPDATE m SET gone = true"


def merge(loser, winner, call=None, removal="DELETE FROM m"):
    sql = f"UPDATE r SET m = {winner} WHERE m = {loser}; {removal} WHERE id = {loser};"
    return sql + (f"SELECT mdm_events.record_merge('m', '{winner}', '{loser}', '{call}');" if call else "")


def links(db):
    db.flush()
    return db.rows('SELECT "loserId", "winnerId" FROM share.links ORDER BY 1')


def resolve(db, *keys):
    return [db.value("SELECT mdm_events.resolve('m', %s)", [json.dumps(key)])["id"] for key in keys]


def gone_documents(db):
    """Takes the keys that were sent as gone, each with its merged_into."""
    db.flush()
    values = db.column("WITH d AS (DELETE FROM crm RETURNING *) SELECT value FROM d ORDER BY value -> 'key', seq")
    assert not [value for value in values if value["document"] and "merged_into" in value]
    return [(value["key"]["id"], value.get("merged_into", {}).get("id")) for value in values if not value["document"]]


@pytest.mark.parametrize(
    ("call", "removal", "comeback"),
    [
        (None, "DELETE FROM m", "INSERT INTO m VALUES (1)"),
        ("MANUAL", "DELETE FROM m", "INSERT INTO m VALUES (9); UPDATE m SET id = 1 WHERE id = 9"),
        (None, SOFTLY, "UPDATE m SET gone = false"),
    ],
)
def test_a_merge_ends_when_its_loser_comes_back(db, call, removal, comeback):
    db.script(TABLES + HANDLER + SHARE)
    db.execute(merge(1, 2, call, removal))
    assert links(db) == [("m-1", "m-2")] and resolve(db, 1) == [2]
    db.execute(f"{comeback}; UPDATE r SET m = 1 WHERE id = 10")
    assert resolve(db, 1) == [1] and links(db) == []
    db.execute(merge(3, 1))
    assert links(db) == [("m-3", "m-1")] and resolve(db, 1, 2, 3, 4) == [1, 2, 1, 4]

    # An application that says so only afterwards is not refused, unless it does so twice.
    db.execute("SELECT mdm_events.record_unmerge('m', '1')")
    with pytest.raises(psycopg.errors.UndefinedObject, match="is not merged"):
        db.execute("SELECT mdm_events.record_unmerge('m', '1')")


def test_calls_and_resolve_need_no_capture(db):
    db.script(TABLES)
    db.execute("SET LOCAL mdm_events.modified_by = 'ann';" + merge(1, 2, "MANUAL"))
    db.execute(
        "BEGIN; SAVEPOINT s; SELECT mdm_events.record_merge('m', '2', '3'); ROLLBACK TO s;"
        "SELECT mdm_events.record_merge('m', '3', '2', 'auto'); DELETE FROM m WHERE id = 2; COMMIT"
    )
    assert resolve(db, 1, {"id": 2}, "3") == [3, 3, 3]
    db.execute("INSERT INTO m VALUES (2)")
    assert resolve(db, 1, 2) == [2, 2]
    assert db.column("SELECT winner FROM mdm_events.merges ORDER BY loser") == [{"id": 2}, None]
    db.execute(merge(3, 2, "MANUAL"))
    assert db.rows("""SELECT master::text, loser, direct_winner, winner, type, merged_by, unmerged_at > merged_at
                      FROM mdm_events.merges ORDER BY merged_at""") == [
        ("m", {"id": 1}, {"id": 2}, {"id": 2}, "MANUAL", "ann", None),
        ("m", {"id": 2}, {"id": 3}, None, "AUTO", "postgres", True),
        ("m", {"id": 3}, {"id": 2}, {"id": 2}, "MANUAL", "postgres", None),
    ]


def test_a_call_that_overtakes_capture_ends_no_merge_that_stands(db):
    db.script(TABLES + HANDLER + SHARE + "SELECT mdm_events.flush()")
    with db.connect(autocommit=False) as session:
        session.execute("LOCK mdm_events.member_state IN SHARE MODE")
        for sql in [merge(1, 2), merge(2, 3), "INSERT INTO m VALUES (1)", merge(3, 1, "MANUAL")]:
            db.execute(sql)
    assert links(db) == [("m-2", "m-1"), ("m-3", "m-1")]


def test_a_loser_that_is_kept_stays_merged_and_is_named(db):
    db.script(TABLES + HANDLER + SHARE)
    db.execute("INSERT INTO m VALUES (4); SELECT mdm_events.record_merge('m', '2', '4')")
    assert links(db) == [("m-4", "m-2")] and resolve(db, 4) == [2]
    assert len(findings(db, 'm {"id":4} lost a merge that still stands, but exists')) == 1
    db.execute("DELETE FROM m WHERE id = 4")
    assert links(db) == [("m-4", "m-2")] and not findings(db, "merge")


def test_diagnose_names_what_release_1_0_got_wrong_and_the_update_narrows_its_proposals(make_cluster):
    installation = Installation(scratch() / "merges-of-1.0")
    shutil.copy(ROOT / "test/released/1.0/mdm_events--1.0.sql", installation.extensions)
    db = make_cluster(installation=installation).create_database(extension=False)
    db.execute("CREATE EXTENSION mdm_events VERSION '1.0'")
    # The rows are those that 1.0 stores: this library's own calls need the update first.
    db.script("""
        CREATE TABLE m (id int PRIMARY KEY);
        CREATE TABLE r (id int PRIMARY KEY, m int);
        CREATE TABLE same (id int PRIMARY KEY, record_id int, related_record_id int, master_id int REFERENCES m);
        INSERT INTO m SELECT generate_series(1, 6);
        INSERT INTO mdm_events.entity (id, source, name, defined, layer)
        VALUES (101, 'm', 'm', true, 'master'), (102, 'r', 'r', true, 'instance'),
               (103, 'same', 'r_proposal_k', true, 'match_proposal');
        INSERT INTO mdm_events.reference (source_id, kind, target_id, via)
        VALUES (102, 'master', 101, '{m}'), (103, 'record', 102, '{record_id}'),
               (103, 'related_record', 102, '{related_record_id}');
        SELECT mdm_events.record_merge('m', '2', '1'), mdm_events.record_merge('m', '1', '3');
        SELECT mdm_events.record_merge('m', '5', '4');
        UPDATE mdm_events.merge_history SET merged_at = merged_at - interval '1 day';
        SELECT mdm_events.record_merge('m', '4', '6');
        DELETE FROM m WHERE id IN (3, 4, 6);
        ALTER EXTENSION mdm_events UPDATE""")
    assert db.value("SELECT master::text FROM mdm_events.proposals") == "m"
    db.script(HANDLER + SHARE + "SELECT mdm_events.backfill('share')")
    assert links(db) == [("m-1", "m-2"), ("m-3", "m-2"), ("m-4", "m-5"), ("m-6", "m-5")]

    found = findings(db, "lost a merge that still stands")
    assert [finding["problem"].partition(", so")[0] for finding in found] == [
        'm {"id":1} lost a merge that still stands, but exists',
        'm {"id":4} lost a merge that still stands, but has won another since',
    ]
    for finding in found:
        db.execute(finding["fix"])
    assert links(db) == [("m-3", "m-1"), ("m-6", "m-4")] and not findings(db, "merge")


def test_the_calls_decide_what_match360_says(db):
    db.script(
        TABLES
        + "INSERT INTO r VALUES (11, 1), (12, 1); INSERT INTO m VALUES (4);"
        + HANDLER
        + """SELECT mdm_events.create_publisher('p', 'h', 'm', 'match360');
             SELECT mdm_events.create_publisher('own', 'h', 'm', 'match360',
                                                options => '{"subscription": "record_change"}')"""
    )

    def actions(sql):
        db.execute(sql)
        return [[action for action, _, _ in take(db, table)] for table in ("p", "own")]

    unmerge = "INSERT INTO m VALUES (1); UPDATE r SET m = 1 WHERE id < 20; SELECT mdm_events.record_unmerge('m', '1')"
    automatic = "SET LOCAL mdm_events.linkage = 'auto';"
    assert actions(merge(1, 2, "AUTO")) == [["update"] * 3] * 2
    assert actions(unmerge) == [["unlink"] * 3, []]
    assert actions(automatic + merge(1, 4, "MANUAL")) == [["link"] * 3, []]
    assert actions(automatic + unmerge) == [["update"] * 3] * 2


def test_sequence_rises_into_a_restored_copy(db, make_cluster):
    db.script(TABLES + HANDLER + "SELECT mdm_events.create_publisher('p', 'h', 'm', 'match360')")
    db.execute("UPDATE mdm_events.stream SET began_at = began_at - interval '1 hour'")
    db.script("SELECT pg_switch_wal(); INSERT INTO r SELECT generate_series(100, 111), 1; SELECT mdm_events.flush()")
    copy = make_cluster().create_database(extension=False)
    copy.script(db.run("pg_dump"))
    copy.script("SELECT mdm_events.resync('h', backfill => false); DELETE FROM r WHERE id = 100")
    copy.flush()
    sequences = copy.column("SELECT headers ->> 'sequence' FROM p ORDER BY seq")
    assert len(sequences) == 13 and sequences == sorted(set(sequences))
    assert sequences[-1].split("-")[1] < sequences[0].split("-")[1], "the copy's LSN is lower"


def test_merged_into_follows_the_chain(db):
    db.script(TABLES + HANDLER + SHARE + CRM + "INSERT INTO m VALUES (4), (5)")
    db.execute("DELETE FROM m WHERE id = 4")
    assert gone_documents(db) == [(4, None)]
    db.execute(merge(1, 2, removal=SOFTLY))
    assert gone_documents(db) == [(1, 2)]
    db.execute(merge(2, 3, "MANUAL"))
    db.flush()
    changes = db.column(
        "SELECT jsonb_path_query_array(value, '$.changes[*].event_type') FROM crm WHERE key = '{\"id\": 2}'"
    )
    assert changes == [["PURGE"]]
    assert gone_documents(db) == [(1, 3), (2, 3)]
    db.execute("INSERT INTO m VALUES (2)")
    assert gone_documents(db) == [(1, 2)]
    db.execute("SELECT mdm_events.record_unmerge('m', '1')")
    db.flush()
    assert db.column("SELECT value -> 'changes' FROM crm") == [[]]
    assert gone_documents(db) == [(1, None)]
    db.execute("SELECT mdm_events.record_merge('m', '5', '1')")
    assert gone_documents(db) == [(1, 5)]
    assert db.value("SELECT mdm_events.preview('crm', '1')")["merged_into"] == {"id": 5}


def test_a_merge_is_not_sent_as_a_deletion_while_capture_is_behind(db):
    db.script(TABLES + HANDLER + SHARE + CRM + "SELECT mdm_events.flush(); SELECT mdm_events.pause('crm')")
    db.execute("UPDATE m SET gone = false")
    db.wait_for("SELECT count(*) = 3 FROM mdm_events.events('h')")
    with db.connect(autocommit=False) as session:
        session.execute("LOCK mdm_events.member_state IN SHARE MODE")
        db.execute(merge(1, 2))
        db.execute("SELECT mdm_events.resume('crm')")
        db.wait_for("SELECT count(*) >= 2 FROM crm")
    assert gone_documents(db) == [(1, 2)]


def test_merged_into_from_a_view(db):
    db.script(
        TABLES
        + HANDLER
        + SHARE
        + """CREATE VIEW card AS SELECT id AS ref, ARRAY(SELECT id FROM r WHERE r.m = m.id)
             FROM m WHERE NOT gone AND id < 9;
             SELECT mdm_events.create_publisher('crm', 'h', root => 'card');"""
    )
    last = "SELECT DISTINCT ON (key) key, value -> 'merged_into' FROM crm WHERE value -> 'document' = 'null'"
    db.execute(merge(1, 2, removal=SOFTLY))
    db.execute("INSERT INTO m VALUES (9)")
    db.flush()
    db.execute(merge(2, 3, "MANUAL"))
    db.flush()
    gone = [({"ref": 1}, {"ref": 3}), ({"ref": 2}, {"ref": 3}), ({"ref": 9}, None)]
    assert db.rows(f"{last} ORDER BY key, seq DESC") == gone


@pytest.mark.parametrize("also", ["", ", note = clock_timestamp()"])
def test_a_merge_is_inferred_from_where_the_records_end(db, also):
    db.script(TABLES + "ALTER TABLE r ADD note text;" + HANDLER + SHARE)
    db.execute("INSERT INTO m SELECT generate_series(4, 9)")
    db.execute("INSERT INTO r SELECT n, n / 2 FROM generate_series(8, 15) n WHERE n <> 10")

    def move(master, *ways):
        steps = [f"UPDATE r SET m = {to}{also} WHERE id = {record};" for record, *way in ways for to in way]
        db.execute("".join(steps) + f"DELETE FROM m WHERE id = {master}")

    move(1, (10, 2, 1, 3))  # a slip that is undone
    move(4, (8, 2, 3), (9, 3))
    move(5, (11, 2, 3, 2))
    move(6, (12, 2), (13, 2, 3))  # they end apart
    assert links(db) == [("m-1", "m-3"), ("m-4", "m-3"), ("m-5", "m-2")]


def test_a_call_keeps_its_details_when_the_records_move_later(db):
    db.script(TABLES + HANDLER + SHARE + "SELECT mdm_events.record_merge('m', '2', '1')")
    db.execute(merge(1, 2))
    db.flush()
    assert db.rows("SELECT type, merged_by, unmerged_at FROM mdm_events.merges") == [("MANUAL", "postgres", None)]
    db.execute("INSERT INTO m VALUES (1)")
    assert resolve(db, 1) == [1]


@pytest.mark.parametrize(
    ("ending", "afterwards", "expected"),
    [
        ("DELETE FROM m WHERE id = 1", "INSERT INTO m VALUES (1)", 1),
        (f"{SOFTLY} WHERE id = 1", "UPDATE m SET gone = false", 1),
        ("DELETE FROM m WHERE id = 1; INSERT INTO m VALUES (1)", "SELECT", 2),
    ],
)
def test_the_last_command_of_an_implicit_transaction_decides_if_the_loser_was_removed(db, ending, afterwards, expected):
    db.script(TABLES)
    db.execute(f"SELECT mdm_events.record_merge('m', '2', '1'); {ending}")
    db.execute(afterwards)
    assert resolve(db, 1) == [expected]


def make_long_chain(db, last):
    """Merges each master into the next, so that others commit while resolve is on its way from 1 to the last."""
    db.script(TABLES + HANDLER + SHARE + f"DELETE FROM r; INSERT INTO m SELECT generate_series(4, {last} + 20)")
    db.execute(
        f"""SELECT mdm_events.record_merge('m', to_jsonb(n + 1), to_jsonb(n)) FROM generate_series(1, {last} - 1) n;
            DELETE FROM m WHERE id < {last}"""
    )
    db.flush()


def test_resolve_stops_at_a_returned_loser_while_capture_ends_its_merge(db):
    make_long_chain(db, 500)
    for loser in range(1, 21):
        assert resolve(db, loser) == [500]
        db.execute("INSERT INTO m VALUES (%s)", [loser])
        assert resolve(db, loser) == [loser]


def test_resolve_sees_a_transaction_whole_or_not_at_all(db):
    make_long_chain(db, 500)
    steward = db.connect()
    with ThreadPoolExecutor(1) as pool:
        for loser, top in zip(range(1, 11), range(500, 510), strict=True):
            change = pool.submit(
                steward.execute,
                f"""SELECT mdm_events.record_unmerge('m', '{loser}');
                    SELECT mdm_events.record_merge('m', '{top + 1}', '{top}')""",
            )
            while not change.done():
                assert resolve(db, loser) in ([top], [loser])
            change.result()
            assert resolve(db, loser, loser + 1) == [loser, top + 1]


def test_merges_stay_with_the_key_that_they_were_made_by(db):
    db.execute(TABLES + "ALTER TABLE m ADD number int UNIQUE")
    db.execute(merge(1, 2, "MANUAL"))
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="while merges of it stand"):
        db.execute("SELECT mdm_events.define_entity('m', key => '{number}')")
    db.execute("ALTER TABLE m ALTER id TYPE bigint")
    assert not findings(db, "merges")
    db.execute("UPDATE m SET number = id; ALTER TABLE m ALTER id TYPE text")
    assert [finding["severity"] for finding in findings(db, "of another key")] == ["error"]
    db.execute("SELECT mdm_events.define_entity('m', key => '{number}')")
    assert not findings(db, "merges") and db.value("SELECT mdm_events.resolve('m', '1')") == {"number": 2}


def test_row_level_security_bounds_the_calls(db):
    db.script(
        TABLES
        + f"BEGIN; {merge(1, 2, 'MANUAL')} COMMIT;"
        + """CREATE ROLE clerk LOGIN; SELECT mdm_events.grant_usage('clerk'); GRANT SELECT, UPDATE ON m TO clerk;
             ALTER TABLE m ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON m USING (id = 3)"""
    )
    clerk = db.as_user("clerk")
    for call, problem in [("unmerge('m', '1')", "is not merged"), ("merge('m', '3', '1')", "does not exist")]:
        with pytest.raises(psycopg.Error, match=problem):
            clerk.execute(f"SELECT mdm_events.record_{call}")
    db.execute("ALTER POLICY own ON m USING (id = 2)")
    clerk.execute("SELECT mdm_events.record_unmerge('m', '1')")
    assert resolve(db, 1) == [1]


def test_merged_into_obeys_masks(db):
    db.cluster.write_secret("mask_key", "pepper")
    db.script(TABLES + HANDLER + CRM + "SELECT mdm_events.mask('crm', 'm', 'id', 'hmac', 'mask_key')")
    db.execute(merge(1, 2, "MANUAL"))
    assert gone_documents(db) == [tuple(hmac.new(b"pepper", key, hashlib.sha256).hexdigest() for key in (b"1", b"2"))]


def test_merges_and_resolve_show_only_what_the_caller_may_read(db):
    db.script(TABLES + HANDLER + SHARE + "CREATE ROLE clerk LOGIN; SELECT mdm_events.grant_usage('clerk')")
    db.execute("SET LOCAL mdm_events.modified_by = 'matcher';" + merge(1, 2))
    db.execute("SELECT mdm_events.record_merge('m', '2', '3')")
    db.flush()
    clerk = db.as_user("clerk")
    clerk.execute("""CREATE FUNCTION pg_temp.shows(text) RETURNS boolean COST 0.001 LANGUAGE plpgsql
                     AS $$BEGIN RAISE NOTICE '%', $1; RETURN true; END$$""")
    query = "SELECT merged_by FROM mdm_events.merges WHERE pg_temp.shows(merged_by) ORDER BY loser"
    for grant in [
        "GRANT SELECT (id), UPDATE ON m TO clerk",
        "GRANT SELECT ON m TO clerk; ALTER TABLE m ENABLE ROW LEVEL SECURITY",
        "ALTER TABLE m DISABLE ROW LEVEL SECURITY; CREATE SCHEMA hidden; ALTER TABLE m SET SCHEMA hidden",
    ]:
        db.execute(grant)
        table = db.value("SELECT source::oid FROM mdm_events.entities WHERE name = 'm'")
        assert clerk.rows(query) == [] and clerk.notices == [] and not findings(clerk, "merge")
        for call in [f"resolve({table}, '1')", f"internal_final_winner({table}, '\\x0431')"]:
            with pytest.raises(psycopg.errors.InsufficientPrivilege, match="to read the merges"):
                clerk.execute(f"SELECT mdm_events.{call}")
    db.execute("ALTER TABLE hidden.m SET SCHEMA public")
    assert clerk.column(query) == ["matcher", "postgres"] and resolve(clerk, 1) == [2]


def test_references_to_a_master_that_is_gone_stay_as_they_are(db):
    db.script(
        TABLES
        + """CREATE TABLE knows (id int PRIMARY KEY, a int, b int);
             SELECT mdm_events.define_relation('knows', '{a}', '{b}');"""
        + HANDLER
        + SHARE
        + "SELECT mdm_events.watch('h', 'knows'); INSERT INTO knows VALUES (1, 2, 3);"
    )
    db.execute(merge(1, 2))
    db.execute(f"DELETE FROM m WHERE id = 2; {SOFTLY} WHERE id = 3")
    assert links(db) == [("m-1", "m-2")] and resolve(db, 1) == [2]
    assert db.rows("TABLE share.entity_m") == []
    assert db.rows('SELECT "startObject", "endObject" FROM share.relation_knows') == [
        ({"objectURI": "entities/m-2", "crosswalks": []}, {"objectURI": "entities/m-3", "crosswalks": []})
    ]


def test_proposals_keep_to_their_kind_of_master(db):
    db.script(
        TABLES
        + """
        CREATE TABLE home (id int PRIMARY KEY);
        ALTER TABLE r ADD home int;
        INSERT INTO home VALUES (7), (8); UPDATE r SET home = 6 + m;
        CREATE TABLE same (id int PRIMARY KEY, record_id int, related_record_id int, master_id int REFERENCES home);
        SELECT mdm_events.define_proposals('same', 'r');
        SELECT mdm_events.define_membership('r', 'home', via => '{home}');"""
        + HANDLER
        + SHARE
        + "SELECT mdm_events.watch('h', 'home'), mdm_events.watch('h', 'same'); INSERT INTO same VALUES (1, 10, 20, 7)"
    )

    def matched():
        db.flush()
        return db.column('SELECT "entityId" FROM share.matches ORDER BY 1')

    assert matched() == ["home-7", "home-8"]
    with pytest.raises(psycopg.errors.WrongObjectType, match="table same is not a master of r"):
        db.execute("SELECT mdm_events.define_proposals('same', 'r', master => 'same')")
    db.execute("SELECT mdm_events.define_proposals('same', 'r', master => 'm')")
    assert findings(db, "the proposal table same changed")
    db.execute("SELECT mdm_events.backfill('share')")
    assert matched() == ["m-1", "m-2"]


@pytest.mark.parametrize(
    "removal",
    ["DROP TABLE r", "ALTER TABLE r DROP m CASCADE", "SELECT mdm_events.undefine_membership('r', 'm')"],
)
def test_history_outlasts_the_membership(db, removal):
    db.script(TABLES)
    db.script(f"SELECT mdm_events.undefine_entity('m'); BEGIN; {merge(1, 2, 'MANUAL')} COMMIT")
    db.script(removal)
    db.script("""
        CREATE TABLE other (id int PRIMARY KEY, m int);
        SELECT mdm_events.define_membership('other', 'm', via => '{m}')""")
    assert resolve(db, 1) == [2]


def test_another_mapping_of_proposals_asks_for_a_backfill(db):
    db.script(f"""{TABLES}
        CREATE TABLE p (id int PRIMARY KEY, record_id int REFERENCES r, related_record_id int REFERENCES r, no bool);
        SELECT mdm_events.define_proposals('p', 'r');
        {HANDLER} SELECT mdm_events.watch('h', 'p'); {SHARE}
        INSERT INTO p VALUES (1, 10, 20, true);
        SELECT mdm_events.flush();
        SELECT mdm_events.define_proposals('p', 'r')""")
    assert not findings(db, "backfill")
    db.execute("""SELECT mdm_events.define_proposals('p', 'r', columns => '{"is_rejected": "no"}')""")
    assert findings(db, '"share".*backfill')


def test_another_kind_of_id_asks_for_a_repair(db):
    db.script(f"{TABLES} {HANDLER} {SHARE} UPDATE r SET m = 2; SELECT mdm_events.flush()")
    db.execute("""SELECT mdm_events.alter_publisher('share', options => '{"id": "typed"}')""")
    assert not findings(db, "backfill|rows that are gone")
    db.execute("""SELECT mdm_events.alter_publisher('share', options => '{"id": "key"}')""")
    assert findings(db, "rows that are gone")
