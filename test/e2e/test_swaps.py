"""Migrations that build a new column, key, table or schema beside the old one, and then swap the two."""

import pytest
from psycopg import errors

from streams import create_stream, delivered, findings, insert, wait_for_status

NEW_COLUMN = {
    "rename": "ALTER TABLE item RENAME note TO old_note; ALTER TABLE item RENAME draft TO note",
    "drop": "ALTER TABLE item DROP note; ALTER TABLE item RENAME draft TO note",
    "add": "ALTER TABLE item DROP note, DROP draft; ALTER TABLE item ADD note text",
    "rename and drop": """ALTER TABLE item RENAME note TO old_note; ALTER TABLE item RENAME draft TO note;
                          ALTER TABLE item DROP old_note""",
}
NEW_TABLE = {
    "rename": """CREATE TABLE fresh (note text, id int PRIMARY KEY);
                 ALTER TABLE item RENAME TO old_item; ALTER TABLE fresh RENAME TO item""",
    "move": """CREATE SCHEMA attic CREATE TABLE fresh (note text, id int PRIMARY KEY);
               ALTER TABLE item SET SCHEMA attic; ALTER TABLE attic.fresh SET SCHEMA public;
               ALTER TABLE fresh RENAME TO item""",
    "schema": """CREATE SCHEMA green CREATE TABLE item (note text, id int PRIMARY KEY);
                 ALTER SCHEMA public RENAME TO blue; ALTER SCHEMA green RENAME TO public;
                 ALTER TABLE blue.p SET SCHEMA public; ALTER TABLE blue.documents SET SCHEMA public""",
    "partition": """ALTER TABLE item RENAME TO item_early;
                    CREATE TABLE item (note text, id int PRIMARY KEY) PARTITION BY RANGE (id);
                    ALTER TABLE item ATTACH PARTITION item_early FOR VALUES FROM (0) TO (2);
                    CREATE TABLE item_late PARTITION OF item DEFAULT""",
}
TREE = """
    CREATE TABLE part (id int PRIMARY KEY, item_id int, note text);
    CREATE INDEX ON part (item_id);
    SELECT mdm_events.create_publisher('documents', 'h', 'item', columns => '{id, note}');
    SELECT mdm_events.add_child('documents', 'part', via => '{item_id}', columns => '{note}');"""


def last(db, table, field):
    db.flush()
    return db.value(f"SELECT value -> %s FROM {table} ORDER BY seq DESC LIMIT 1", [field])


def warned(db, text):
    return any(text in notice for notice in db.notices)


@pytest.mark.parametrize("run", ["execute", "script"], ids=["one transaction", "several"])
@pytest.mark.parametrize("swap", NEW_COLUMN.values(), ids=NEW_COLUMN)
def test_a_column_that_takes_a_name_takes_its_mask_and_its_place_in_lists(db, swap, run):
    create_stream(db)
    db.script(f"""{TREE}
        SELECT mdm_events.create_publisher('listed', 'h', columns => '{{id, note}}');
        SELECT mdm_events.mask('p', 'item', 'note', 'redact'), mdm_events.pause('p');
        ALTER TABLE item ADD draft text;
        ALTER TABLE part ADD draft text;
        INSERT INTO item (id, note) VALUES (1, 'secret');""")
    getattr(db, run)(f"{swap}; {swap.replace('item', 'part')}")
    db.script("""
        INSERT INTO part (id, item_id, note) VALUES (1, 2, 'new part');
        INSERT INTO item (id, note) VALUES (2, 'new secret');
        SELECT mdm_events.resume('p')""")
    assert last(db, "p", "new")["note"] == "***"
    assert not db.column("SELECT value FROM p WHERE value::text LIKE '%secret%'")
    assert last(db, "listed", "new")["note"] == "new secret"
    document = last(db, "documents", "document")
    assert (document["note"], document["part"][0]["note"]) == ("new secret", "new part")


def test_both_columns_stay_masked_until_each_is_unmasked(db):
    create_stream(db)
    db.script("ALTER TABLE item ADD draft text; SELECT mdm_events.mask('p', 'item', 'note', 'redact');")
    db.script(NEW_COLUMN["rename"] + "; INSERT INTO item VALUES (1, 'a', 'b')")
    assert last(db, "p", "new") == {"id": 1, "old_note": "***", "note": "***"}
    db.script("SELECT mdm_events.unmask('p', 'item', 'old_note'); INSERT INTO item VALUES (2, 'a', 'b')")
    assert last(db, "p", "new") == {"id": 2, "old_note": "a", "note": "***"}
    db.script("""
        ALTER TABLE item RENAME note TO remark;
        SELECT mdm_events.unmask('p', 'item', 'remark');
        ALTER TABLE item RENAME remark TO note;
        INSERT INTO item VALUES (3, 'a', 'b')""")
    assert last(db, "p", "new") == {"id": 3, "old_note": "a", "note": "b"}


def test_a_list_that_is_set_anew_forgets_its_former_names(db):
    create_stream(db, publisher_arguments=", columns => '{id, note}'")
    db.script("""
        ALTER TABLE item DROP note;
        SELECT mdm_events.alter_publisher('p', columns => '{id}');
        ALTER TABLE item ADD note text;
        INSERT INTO item VALUES (1, 'a')""")
    assert last(db, "p", "new") == {"id": 1}


def test_a_key_and_a_join_move_when_the_old_column_is_dropped(db):
    create_stream(db)
    db.script(f"""{TREE}
        SELECT mdm_events.define_entity('item', key => '{{id}}');
        SELECT mdm_events.alter_publisher('p', filter => 'id > 1');
        ALTER TABLE item ADD wide bigint NOT NULL UNIQUE""")
    db.execute("ALTER TABLE item RENAME id TO narrow; ALTER TABLE item RENAME wide TO id")
    assert warned(db, "still read by a join and an expression and the key")
    assert [finding["severity"] for finding in findings(db, "has taken the name")] == ["warning"]

    db.execute("SELECT mdm_events.alter_publisher('p', filter => 'id > 1')")
    assert findings(db, "still read by a join and the key")

    db.script(
        "ALTER TABLE item DROP narrow; INSERT INTO part VALUES (1, 2, 'x'); INSERT INTO item (id) VALUES (1), (2)"
    )
    assert not findings(db, "has taken the name")
    assert last(db, "p", "key") == {"id": 2} and delivered(db) == [2]
    assert db.value("SELECT mdm_events.preview('documents', '2') #>> '{document, part, 0, note}'") == "x"


@pytest.mark.parametrize("swap", NEW_TABLE.values(), ids=NEW_TABLE)
def test_a_table_that_takes_a_name_is_reported_and_the_fix_moves_everything(db, swap):
    create_stream(db)
    db.script(f"""{TREE}
        SELECT mdm_events.mask('p', 'item', 'note', 'redact'), mdm_events.pause('p');
        SELECT mdm_events.alter_publisher('p', filter => 'id < 3');
        INSERT INTO item VALUES (1, 'waiting');
        INSERT INTO part VALUES (1, 2, 'x')""")
    part = db.value("SELECT 'part'::regclass::oid")
    db.execute(swap)
    assert warned(db, "table public.item is not captured")
    [finding] = findings(db, "public.item is not captured")
    assert finding["severity"] == "error"

    db.execute(finding["fix"])
    assert not findings(db, "not captured|IDENTITY") and len(findings(db, "needs a backfill")) == 2
    db.script("INSERT INTO item (id, note) VALUES (3, 'c'), (2, 'b'); SELECT mdm_events.resume('p')")
    db.flush()
    assert db.column("SELECT value -> 'new' FROM p ORDER BY seq") == [{"id": n, "note": "***"} for n in (1, 2)]
    document = db.value("SELECT value -> 'document' FROM documents WHERE key ->> 'id' = '2' ORDER BY seq DESC LIMIT 1")
    assert document == {"id": 2, "note": "b", "part": [{"note": "x"}]}

    db.execute(f"DELETE FROM {db.value('SELECT %s::oid::regclass::text', [part])}")
    assert last(db, "documents", "document")["part"] == []
    db.script("SELECT mdm_events.backfill('p'), mdm_events.backfill('documents'); SELECT mdm_events.flush()")
    assert not findings(db, "needs a backfill|dead letters")


def test_a_replaced_record_table_has_its_membership_read_again(db):
    db.script("""
        CREATE TABLE golden (id int PRIMARY KEY);
        CREATE TABLE record (id int PRIMARY KEY, golden_id int);
        CREATE TABLE fresh (golden_id int, id int PRIMARY KEY);
        INSERT INTO golden VALUES (1);
        INSERT INTO record VALUES (10, 1);
        INSERT INTO fresh VALUES (1, 20);
        SELECT mdm_events.define_membership('record', 'golden', '{golden_id}');
        SELECT mdm_events.create_handler('h');
        SELECT mdm_events.create_publisher('links', 'h', 'golden', format => 'match360');
        SELECT mdm_events.replace_source('record', 'fresh');
        INSERT INTO fresh VALUES (1, 30);
        SELECT mdm_events.flush()""")
    assert '"current": [20, 30]' in db.value("SELECT value::text FROM links ORDER BY seq DESC LIMIT 1")


@pytest.mark.parametrize(
    "script",
    [
        "{create}; SELECT mdm_events.define_entity('fresh'); {swap}",
        "{create}; SELECT mdm_events.watch('h', 'fresh'); {swap}",
        "{create}; {swap}; SELECT mdm_events.watch('h', 'item')",
    ],
    ids=["defined", "watched before", "watched after"],
)
def test_a_swap_is_reported_and_put_right_though_the_new_table_is_configured(db, script):
    create_stream(db)
    db.script(f"{TREE} SELECT mdm_events.mask('p', 'item', 'note', 'redact')")
    create, swap = NEW_TABLE["rename"].split(";", 1)
    for statement in script.format(create=create, swap=swap).split(";"):
        db.execute(statement)
    db.execute("INSERT INTO item VALUES ('secret', 1)")
    assert warned(db, "name of the captured table that is now public.old_item")
    [finding] = findings(db, "name of the captured table")
    db.execute(finding["fix"])
    db.execute("INSERT INTO item VALUES ('secret', 2)")
    assert last(db, "documents", "document")["id"] == 2 and not findings(db, "name of the captured table")
    assert last(db, "p", "entity") == "item"
    assert set(db.column("SELECT value #>> '{new, note}' FROM p")) == {"***"}


def test_the_new_table_keeps_its_own_watches_and_masks_but_not_a_tree(db):
    create_stream(db)
    db.script(f"""{NEW_TABLE["rename"]};
        SELECT mdm_events.create_handler('other'), mdm_events.watch('other', 'item', $$note != 'skip'$$);
        SELECT mdm_events.create_publisher('q', 'other'), mdm_events.mask('q', 'item', 'note', 'redact');
        SELECT mdm_events.create_publisher('rooted', 'other', 'item');
        ALTER TABLE item RENAME note TO remark""")
    with pytest.raises(errors.DuplicateObject, match="out of every tree"):
        db.execute("SELECT mdm_events.replace_source('old_item', 'item')")
    db.script("""
        SELECT mdm_events.drop_publisher('rooted'), mdm_events.replace_source('old_item', 'item');
        INSERT INTO item VALUES ('secret', 1), ('skip', 2)""")
    assert last(db, "q", "new") == {"id": 1, "remark": "***"} and delivered(db) == [1, 2]


@pytest.mark.parametrize(
    ("view", "reported"),
    [
        ("CREATE VIEW item AS TABLE fresh", True),
        ("CREATE VIEW v AS TABLE fresh; ALTER VIEW v RENAME TO item", True),
        ("CREATE VIEW v AS TABLE old_item; CREATE VIEW item AS TABLE v", False),
    ],
)
def test_a_view_that_takes_a_name_is_reported_unless_it_reads_the_old_table(db, view, reported):
    create_stream(db)
    db.execute(f"CREATE TABLE fresh (LIKE item INCLUDING ALL); ALTER TABLE item RENAME TO old_item; {view}")
    assert warned(db, "view public.item is not captured") == bool(findings(db, "view public.item")) == reported
    db.execute("SELECT mdm_events.replace_source('old_item', 'fresh')")
    assert not findings(db, "not captured")


@pytest.mark.parametrize(
    ("table", "place", "repair"),
    [
        ("part", "in the tree", "add_child('documents', 'part', via => '{item_id}')"),
        ("part", "in the tree", "replace_source('part', 'part')"),
        ("item", "the root", "create_publisher('documents', 'h', 'item')"),
        ("item", "the root", "replace_source('item', 'item')"),
    ],
)
def test_a_table_of_a_tree_that_is_dropped_and_made_again_is_reported(db, table, place, repair):
    create_stream(db)
    db.script(f"""{TREE}
        SELECT mdm_events.unwatch('h', 'item');
        CREATE TABLE fresh (LIKE {table} INCLUDING ALL);
        DROP TABLE {table}""")
    db.execute(f"ALTER TABLE fresh RENAME TO {table}")
    db.execute(f"SELECT mdm_events.watch('h', '{table}')")
    problem = f'dropped table that was {place} of publisher "documents"'
    assert warned(db, problem) and [finding["severity"] for finding in findings(db, problem)] == ["error"]
    db.execute(f"SELECT mdm_events.{repair}")
    assert not findings(db, "name of a dropped table")


def test_the_old_table_can_be_kept(db):
    create_stream(db)
    db.script(NEW_TABLE["rename"] + "; SELECT mdm_events.replace_source('old_item', 'old_item')")
    assert not findings(db, "not captured|backfill")


def test_replace_source_refuses_what_would_not_work(db):
    create_stream(db)
    db.script(f"""{TREE}
        CREATE TABLE no_join (id int PRIMARY KEY, note text);
        CREATE TABLE keyless (LIKE item);
        CREATE UNLOGGED TABLE fleeting (LIKE item INCLUDING ALL);
        CREATE ROLE ann LOGIN;
        SELECT mdm_events.grant_usage('ann')""")
    for user, arguments, error, text in [
        (db, "'part', 'no_join'", errors.UndefinedColumn, 'has no column "item_id"'),
        (db, "'item', 'keyless'", errors.ObjectNotInPrerequisiteState, "has no key"),
        (db, "'item', 'fleeting'", errors.WrongObjectType, "unlogged"),
        (db, "'item', 'part'", errors.DuplicateObject, "already"),
        (db, "'no_join', 'keyless'", errors.UndefinedObject, "neither captured nor defined"),
        (db.as_user("ann"), "'item', 'no_join'", errors.InsufficientPrivilege, "must be owner"),
    ]:
        with pytest.raises(error, match=text):
            user.execute(f"SELECT mdm_events.replace_source({arguments})")


def test_a_table_that_is_dropped_and_made_again_is_reported_and_keeps_its_masks(db):
    create_stream(db)
    db.script("SELECT mdm_events.mask('p', 'item', 'note', 'redact');" + NEW_TABLE["rename"] + "; DROP TABLE old_item")
    [finding] = findings(db, "name of a dropped table")
    db.execute(finding["fix"])
    db.execute("INSERT INTO item VALUES ('secret', 1)")
    assert last(db, "p", "new") == {"id": 1, "note": "***"} and not findings(db, "not captured")

    db.execute("DROP TABLE item; CREATE TABLE item AS SELECT 1 AS id")
    assert warned(db, "name of a dropped table")
    db.execute("SELECT mdm_events.unwatch('h', 'item')")
    assert not findings(db, "not captured")


@pytest.mark.parametrize(
    "statement",
    ["DROP TABLE item", "SELECT mdm_events.drop_publisher('p')", "SELECT mdm_events.drop_handler('h')"],
)
def test_lost_events_are_counted(db, statement):
    create_stream(db, publisher_arguments=", root => 'item'")
    db.execute("SELECT mdm_events.pause('p')")
    insert(db, 1, 3)
    wait_for_status(db, pending_events=3)
    db.execute(statement)
    assert 'publisher "p" is dropped with 3 undelivered events' in db.notices


def test_unwatching_a_watched_table_that_has_a_dropped_ones_name(db):
    db.script("""
        CREATE TABLE t (id int PRIMARY KEY);
        CREATE TABLE new_t (id int PRIMARY KEY);
        SELECT mdm_events.create_handler('both');
        SELECT mdm_events.watch('both', 't'), mdm_events.watch('both', 'new_t');
        DROP TABLE t;
        ALTER TABLE new_t RENAME TO t""")
    assert findings(db, "not captured") == []
    db.execute("SELECT mdm_events.unwatch('both', 't')")
    assert db.rows("SELECT * FROM mdm_events.watches WHERE handler = 'both'") == []
    assert findings(db, "not captured") == []


def test_a_view_that_stays_with_the_old_column_is_diagnosed(db):
    view = "CREATE OR REPLACE VIEW inner_card AS SELECT id, phone FROM person"
    db.script(f"""
        CREATE TABLE person (id int PRIMARY KEY, phone text, new_phone text);
        {view};
        CREATE VIEW card AS TABLE inner_card;
        SELECT mdm_events.create_handler('cards'), mdm_events.create_publisher('cards', 'cards', 'card')""")
    db.execute("ALTER TABLE person RENAME phone TO old_phone; ALTER TABLE person RENAME new_phone TO phone")
    assert any("still read by view public.card" in notice for notice in db.notices)
    assert findings(db, "still read by view public.card")
    db.execute(view)
    assert not findings(db, "still read")


@pytest.mark.parametrize(
    ("use", "cure"),
    [
        ("watch('all', 'person', 'age > 1')", "watch('all', 'person')"),
        ("alter_handler('all', filter => 'age > 1')", "alter_handler('all', reset => '{filter}')"),
        ("alter_publisher('out', filter => 'age > 1')", "alter_publisher('out', filter => 'id > 1')"),
        ("define_entity('person', active_when => 'age > 1')", "define_entity('person')"),
        (
            """alter_publisher('out', format => 'template', options => '{"template": "${age}", "escape": "none"}')""",
            """alter_publisher('out', options => '{"template": "${id}"}')""",
        ),
    ],
)
def test_an_expression_that_has_lost_its_column_is_diagnosed(db, use, cure):
    db.script(f"""
        CREATE TABLE person (id int PRIMARY KEY, age int);
        SELECT mdm_events.create_handler('all'), mdm_events.watch('all', 'person');
        SELECT mdm_events.create_publisher('out', 'all');
        SELECT mdm_events.{use}""")
    assert not findings(db, '"age"')
    db.execute("ALTER TABLE person DROP age")
    assert len(findings(db, 'column "age"')) == 1
    db.execute(f"SELECT mdm_events.{cure}")
    assert not findings(db, '"age"')


def test_a_template_that_cannot_be_read_is_diagnosed(db):
    db.script("""
        CREATE TABLE person (id int PRIMARY KEY, name text);
        SELECT mdm_events.create_handler('all'), mdm_events.watch('all', 'person');
        SELECT mdm_events.create_publisher('out', 'all', format => 'template',
            options => '{"template": "$${ ${upper(new.name)} ${meta.event_type} ${id + 1}", "escape": "none"}')""")
    assert not findings(db, "template")
    db.execute("""UPDATE mdm_events.publisher SET options = options || '{"template": "${id +}"}'""")
    assert findings(db, 'template of publisher "out" is no longer valid')
