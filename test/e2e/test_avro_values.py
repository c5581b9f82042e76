"""Confluent's client reads from an Avro publisher the values that its twin sends as JSON."""

import random
import re
import struct

import fastavro
import pytest

from avro_model import (
    avro_name,
    exact,
    expected,
    fits,
    narrowed_to,
    outline_of_schema,
    outline_of_table,
    outline_of_type,
    refined,
)
from column_values import ARRAYS, EDGES, OF_EXTENSIONS, PINNED, TYPES, RandomTable, literal, random_type, random_value
from trees import call
from typed_scenes import (
    CUSTOMER_STEPS,
    CUSTOMER_TABLES,
    MASTER_STEPS,
    MASTER_TABLES,
    RELTIO_TABLES,
    Topics,
    mask_customers,
    publish_customers,
    publish_masters,
    run_steps,
)

TWINS = {"json": {}, "avro": {"encoding": "avro"}}
CHANGE = dict.fromkeys(["key", "old_key", "old", "new", "meta"], "json")
OWN_IN_RELTIO = ("version", "ingestTime", "insertedTime")
ODD_NAMES = ["a b", "a_b", "a-b", "a.b", "A_b", "a_x0020_b", "a_x005F_x0020_b", "1st", "_1st", "größe", "gr__e"]
ODD_NAMES += ["😀", "_x1F600_", 'q"\\', "\n", "_", "null", "string", "Key", "Document"]


@pytest.fixture
def topics(db, kafka, registry, monkeypatch):
    """Where a year is past Python's, the client gives the number that the message holds."""

    def or_number(read):
        def reader(number, *schemas):
            try:
                return read(number, *schemas)
            except (OverflowError, ValueError):
                return number

        return reader

    for name in ("int-date", "long-timestamp-micros", "long-local-timestamp-micros"):
        monkeypatch.setitem(fastavro.read.LOGICAL_READERS, name, or_number(fastavro.read.LOGICAL_READERS[name]))
    db.execute(PINNED)
    return Topics(db, kafka, registry.sink_options())


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def publish_events(topics, table="t"):
    call(topics.db, "watch", "h", table)
    for twin, options in TWINS.items():
        topics.publish(twin, options=options)


def assert_same(registry, data, twin, known, own=()):
    """`known` outlines some fields, and `own` names those in which two publishers differ. Returns what was read."""
    value = registry.decode(data)
    if twin is None:
        assert value is None
        return None
    wanted = expected(refined(outline_of_schema(registry.schema_of(data)), known), exact(twin))
    assert list(value) == list(wanted)
    for name in wanted:
        assert value[name] == wanted[name] or (name in own and type(value[name]) is type(wanted[name])), name
    return value


def assert_twins(topics, registry, known, key, suffix="", own=("id", "version")):
    values = []
    for ours, twin in zip(topics.read("avro", suffix), topics.read("json", suffix), strict=True):
        assert_same(registry, ours.key, twin.key, key)
        values.append(assert_same(registry, ours.value, twin.value, known, own))
        if values[-1] and "version" in values[-1]:
            assert values[-1]["version"] == int(ours.headers["version"])
    assert values
    return values


def assert_events(topics, registry, rows):
    """`rows` outlines the table as of each event. What does not fit it, and nothing else, is a dead letter."""
    topics.db.flush()
    sent = {message.headers["id"]: message for message in topics.read("avro")}
    errors = topics.db.column("SELECT error FROM mdm_events.dead_letters ORDER BY id")
    for twin, row in zip(topics.read("json"), rows, strict=True):
        event = exact(twin.value)
        if fits(row, event["old"]) and fits(row, event["new"]):
            assert event["id"] in sent, errors
            message = sent.pop(event["id"])
            assert_same(registry, message.key, twin.key, {"id": "long"})
            assert_same(registry, message.value, twin.value, {"old": row, "new": row})
        else:
            assert event["id"] not in sent, registry.decode(sent[event["id"]].value)
            assert errors.pop()
    assert (sent, errors) == ({}, [])


def check_each_value(topics, registry, values):
    """Each type is a column, an array's element, a domain's base and a composite's field. Each value has a row."""
    db, columns = topics.db, []
    for n, name in enumerate(values):
        db.execute(f"CREATE DOMAIN domain{n} AS {name}; CREATE TYPE box{n} AS (n int, v {name})")
        columns += [f"v{n} {name}", f"a{n} {name}[]", f"d{n} domain{n}", f"c{n} box{n}[]"]
    db.execute(f"CREATE TABLE t (id serial PRIMARY KEY, {', '.join(columns)})")
    publish_events(topics)
    for n, (name, texts) in enumerate(values.items()):
        for value in (literal(text, name) for text in texts):
            listed = "NULL" if name in (*ARRAYS, "smallint[][]") else f"ARRAY[{value}, NULL]"
            db.execute(f"""INSERT INTO t (v{n}, a{n}, d{n}, c{n})
                           VALUES ({value}, {listed}, {value}, ARRAY[(1, {value})::box{n}, NULL])""")
    assert_events(topics, registry, [outline_of_table(db, "t")] * sum(map(len, values.values())))


def test_every_edge_of_every_type(db, topics, registry):
    db.execute(TYPES)
    more = {
        "numeric(2,5)": ["0.00099", "-0.00001"],
        "numeric(19)": [str(sign * 2**bits + step) for bits in (7, 8, 63) for sign in (1, -1) for step in (-1, 0)],
        "numeric(1000,500)": ["-1e-500", "9" * 500 + "." + "9" * 500],
        "smallint[][]": ["{}", "{{1,NULL},{3,4}}"],
        "time(0)": ["00:00", "23:59:59"],
        "timestamp(6)": ["1969-12-31 23:59:59.999999", "294247-01-10 04:00:54.775807", "294247-01-10 04:00:54.775808"],
    }
    check_each_value(topics, registry, EDGES | more)


@pytest.mark.parametrize("extension", OF_EXTENSIONS)
def test_every_type_of_an_extension(db, topics, registry, extension):
    db.require_extension(extension)
    check_each_value(topics, registry, {name: texts for name, texts in OF_EXTENSIONS[extension].items() if texts})


def test_a_real_is_rounded_once(db, topics, registry):
    """By way of a double, the first of these becomes its neighbour."""
    db.execute("CREATE TABLE t (id serial PRIMARY KEY, r real)")
    publish_events(topics)
    db.execute("INSERT INTO t (r) VALUES ('7.038531e-26'), ('1e-45'), ('3.4028235e38')")
    db.flush()
    sent = [struct.pack(">f", registry.decode(message.value)["new"]["r"]) for message in topics.read("avro")]
    assert sent == db.column("SELECT float4send(r) FROM t ORDER BY id")


def test_a_value_that_does_not_fit_is_a_dead_letter_that_names_its_column(db, topics, registry):
    unfit = {
        "due date": "infinity",
        "stamp timestamp": "-infinity",
        "far timestamptz": "294276-12-31",
        "closing time": "24:00",
        "price numeric(5, 2)": "NaN",
        "flat int[]": "{{1}}",
        "square int[][]": "{1}",
        "words text[]": "{{a}}",
        "days date[]": "{2031-05-06,infinity}",
    }
    db.execute(f"CREATE TABLE t (id serial PRIMARY KEY, {', '.join(unfit)})")
    publish_events(topics)
    names = [column.split()[0] for column in unfit]
    for name, text in zip(names, unfit.values(), strict=True):
        db.execute(f"INSERT INTO t ({name}) VALUES ('{text}'); INSERT INTO t DEFAULT VALUES")
    assert_events(topics, registry, [outline_of_table(db, "t")] * 2 * len(unfit))
    errors = db.column("SELECT error FROM mdm_events.dead_letters ORDER BY (key ->> 'id')::int")
    for name, error in zip(names, errors, strict=True):
        assert name in error


def test_events_of_each_kind(db, topics, registry):
    db.execute("""
        CREATE TABLE t (id int PRIMARY KEY, gone boolean DEFAULT false, note text, made date, ref jsonb);
        CREATE TABLE loose (n int);
        SELECT mdm_events.define_entity('t', deleted_when => 'gone',
                                        meta => '{"creation_date": "made", "source_id": "ref"}');
        SELECT mdm_events.watch('h', 't'), mdm_events.watch('h', 'loose')""")
    for twin, options in TWINS.items():
        topics.publish(twin, [".t", ".loose"], ".${meta.entity}", options=options)
    steps = [
        """SET LOCAL mdm_events.correlation_id = 'c'; SET LOCAL mdm_events.source_system = 'WEB';
           INSERT INTO t VALUES (1, false, 'a', '2031-05-06', '"r"'); INSERT INTO loose VALUES (1)""",
        "UPDATE t SET id = 2; UPDATE t SET gone = true; UPDATE t SET gone = false; TRUNCATE loose",
        "ALTER TABLE t REPLICA IDENTITY DEFAULT",
        "UPDATE t SET note = 'b'; DELETE FROM t",
    ]
    run_steps(db, steps)
    row = outline_of_table(db, "t")
    meta = {"commit_time": "timestamp-micros", "xid": "long", "creation_date": "date", "source_id": "json"}
    events = assert_twins(topics, registry, {"old": row, "new": row, "meta": meta}, {"id": "long"}, ".t", own=())
    assert {event["event_type"] for event in events} == {"INSERT", "UPDATE", "DELETE", "PURGE"}
    assert all(any(event[field] for event in events) for field in ("old_key", "unavailable"))
    assert_twins(topics, registry, {"new": {"n": "int"}}, None, ".loose", own=())


def test_a_backfilled_row_and_a_redriven_one(db, topics, registry):
    db.execute("CREATE TABLE t (id int PRIMARY KEY, name text, due date); INSERT INTO t VALUES (1, 'a', 'infinity')")
    publish_events(topics)
    call(db, "backfill", "avro")
    db.flush()
    assert topics.read("avro") == []
    call(db, "alter_publisher", "avro", columns=["id", "name"])
    run_steps(db, ["SELECT mdm_events.redrive('avro')"])
    [event] = (registry.decode(message.value) for message in topics.read("avro"))
    assert (event["new"], event["meta"]["backfill"], event["meta"]["redelivered"]) == (
        {"id": 1, "name": "a"},
        True,
        True,
    )


def test_keys_are_never_null_and_keep_their_schema_when_widened(db, topics, registry):
    db.execute("CREATE TABLE t (n smallint, amount numeric(5, 2), code varchar(3), PRIMARY KEY (n, amount, code))")
    publish_events(topics)
    widen = "ALTER TABLE t ALTER n TYPE bigint, ALTER amount TYPE numeric(20, 2), ALTER code TYPE text, ADD more int"
    run_steps(db, ["INSERT INTO t VALUES (1, 2.5, 'x')", widen, "DELETE FROM t"])
    assert_twins(topics, registry, {}, {"n": "long", "amount": "decimal(38,2)", "code": "string"}, own=())
    before, after = topics.read("avro")
    assert before.key == after.key
    assert not any(isinstance(field["type"], list) for field in registry.schema_of(after.key)["fields"])


# Documents and master data


@pytest.mark.parametrize("masked", [False, True])
def test_a_tree(db, topics, registry, masked):
    db.execute(CUSTOMER_TABLES)
    for twin, options in TWINS.items():
        publish_customers(topics, twin, options=options | {"tombstones": True, "changes": 3})
        if masked:
            mask_customers(db, twin)
    run_steps(db, CUSTOMER_STEPS)

    party, address, country, invoice, line = (
        outline_of_table(db, table) for table in ("party", "address", "country", "invoice", "line")
    )
    if masked:
        party |= dict.fromkeys(["id", "born", "pin", "tags", "extra"], "string")
        del party["name"], party["salary"]
        address["party_id"] = invoice["party_id"] = "string"
    document = party | {"address": [address | {"country": country}], "invoice": [invoice | {"line": [line]}]}
    key = {"id": "string" if masked else "long"}
    *values, tombstone = assert_twins(topics, registry, {"document": document, "changes": [CHANGE]}, key)
    assert (values[-1]["document"], tombstone) == (None, None)
    assert any(value["changes_omitted"] for value in values if value)


def test_a_view(db, topics, registry):
    db.execute(CUSTOMER_TABLES)
    for twin, options in TWINS.items():
        topics.publish(twin, root="card", options=options | {"changes": True})
    run_steps(db, CUSTOMER_STEPS)
    assert_twins(topics, registry, {"document": outline_of_table(db, "card")}, {"id": "long"})


def test_a_view_that_is_replaced(db, topics, registry):
    db.execute("CREATE TABLE t (id int PRIMARY KEY, n int); CREATE VIEW v AS SELECT id, n FROM t")
    for twin, options in TWINS.items():
        topics.publish(twin, root="v", options=options)
    wider = "CREATE OR REPLACE VIEW v AS SELECT id, n, (n / 4.0)::numeric(6, 2) AS part FROM t"
    run_steps(db, ["INSERT INTO t VALUES (1, 1)", wider, "UPDATE t SET n = 3"])
    documents = [value["document"] for value in assert_twins(topics, registry, {}, {"id": "long"})]
    assert documents == [{"id": 1, "n": 1}, {"id": 1, "n": 3, "part": 0.75}]


def test_a_master_that_lost_a_merge(db, topics, registry):
    db.script(MASTER_TABLES)
    for twin, options in TWINS.items():
        topics.publish(twin, root="person", options=options)
    run_steps(db, MASTER_STEPS)
    known = {"document": outline_of_table(db, "person"), "changes": [CHANGE]}
    assert {"id": 1} in [value["merged_into"] for value in assert_twins(topics, registry, known, {"id": "long"})]


def test_masks_in_reltio_topics(db, topics, registry):
    db.script(MASTER_TABLES)
    for twin, options in TWINS.items():
        publish_masters(topics, twin, options=options)
        for column in ("person.score", "phone.number", "knows.ref", "record.made"):
            call(db, "mask", twin, *column.split("."), "redact")
    run_steps(db, MASTER_STEPS)
    known = {"entity_person": {"attributes": {"score": "string"}}}
    for table in RELTIO_TABLES:
        assert_twins(topics, registry, known.get(table, {}), {}, f".{table}", OWN_IN_RELTIO)


def test_reltio_fields_take_the_types_of_their_columns(db, topics, registry):
    db.script(MASTER_TABLES)
    db.execute("""
        ALTER TABLE person ADD seen date DEFAULT '2020-02-02', ADD codes int[] DEFAULT '{1,2}';
        SELECT mdm_events.define_entity('person', layer => 'master',
                                        options => '{"fields": {"ingestTime": "seen", "tags": "codes"}}')""")
    for twin, options in TWINS.items():
        publish_masters(topics, twin, options=options)
        call(db, "mask", twin, "proposal", "confidence", "redact")
    run_steps(db, MASTER_STEPS)
    assert db.rows("SELECT error FROM mdm_events.dead_letters") == []
    schemas = dict(
        db.rows(
            "SELECT split_part(target, '.', -1), schema FROM mdm_events.schemas('avro', 'spark') WHERE part = 'value'"
        )
    )
    assert "`ingestTime` DATE" in schemas["entity_person"] and "`tags` ARRAY<INT>" in schemas["entity_person"]
    assert "`matchScore`: STRING" in schemas["matches"]


def test_the_six_reltio_topics(db, topics, registry):
    db.script(MASTER_TABLES)
    for twin, options in TWINS.items():
        publish_masters(topics, twin, options=options)
    run_steps(db, MASTER_STEPS)
    known = {
        "entity_person": {"attributes": outline_of_table(db, "person") | {"phone": [outline_of_table(db, "phone")]}},
        "relation_knows": {"attributes": outline_of_table(db, "knows"), "startRefPinned": "boolean"},
        "interaction_visit": {"attributes": outline_of_table(db, "visit"), "createdTime": "long"},
        "matches": {"potential_matches": [{"matchScore": "double", "matchRules": ["string"]}]},
    }
    for table in RELTIO_TABLES:
        outline = known.get(table, {}) | {"ingestTime": "timestamp-micros", "timestamp": "long"}
        rows = [row for row in assert_twins(topics, registry, outline, {}, f".{table}", OWN_IN_RELTIO) if row]
        assert [name for name in rows[0] if all(row[name] is None for row in rows)] == []


# Names


def names_in(schema, found):
    """Collects the full names of a parsed schema's records, and checks each name in it."""
    for each in schema if isinstance(schema, list) else [schema]:
        if isinstance(each, dict) and each["type"] == "record":
            fields = [field["name"] for field in each["fields"]]
            assert len(set(fields)) == len(fields)
            assert all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in each["name"].split(".") + fields)
            found.append(each["name"])
            for field in each["fields"]:
                names_in(field["type"], found)
        elif isinstance(each, dict):
            names_in(each.get("items", []), found)
    return found


def test_odd_names_are_legal_distinct_and_stable(db, topics, registry):
    columns = ", ".join(f"{quoted(name)} int DEFAULT {n}" for n, name in enumerate(ODD_NAMES))
    nodes = [name for name in ODD_NAMES if name not in ("a.b", "\n")]
    db.execute(f"""
        CREATE TYPE odd AS ({", ".join(f"{quoted(name)} int" for name in ODD_NAMES)});
        CREATE TABLE "9 lives" ("the id" int PRIMARY KEY);
        CREATE TABLE part (id int PRIMARY KEY, owner int REFERENCES "9 lives", inside odd, {columns});
        CREATE TABLE bit_of (id int PRIMARY KEY, part int REFERENCES part)""")
    for twin, options in TWINS.items():
        topics.publish(twin, root='"9 lives"', options=options)
        # Joined by underscores, the paths a.b and a_b would be one.
        for name in ["a", *nodes]:
            call(db, "add_child", twin, "part", name=name)
        call(db, "add_child", twin, "bit_of", name="b", under="a")
    steps = [
        f"""INSERT INTO "9 lives" VALUES (1); INSERT INTO part VALUES (1, 1, ROW{tuple(range(len(ODD_NAMES)))});
            INSERT INTO bit_of VALUES (1, 1)""",
        'ALTER TABLE part DROP "a b", ADD "a+b" int DEFAULT -1',
        "UPDATE part SET id = id",
    ]
    run_steps(db, steps)
    before, after = assert_twins(topics, registry, {"changes": [CHANGE]}, {"the_x0020_id": "long"})

    values = {avro_name(name): n for n, name in enumerate(ODD_NAMES)}
    assert len(values) == len(ODD_NAMES)
    assert {"a_x0020_b", "a_x005F_x0020_b", "_x0031_st", "gr_x00F6__x00DF_e", "_x1F600_"} <= set(values)
    assert before["document"]["a_b"] == [{"id": 1, "owner": 1, "inside": values} | values]
    kept = {name: n for name, n in values.items() if name != "a_x0020_b"}
    assert after["document"]["a_b"] == [{"id": 1, "owner": 1, "inside": values, "a_x002B_b": -1} | kept]

    first, second = (names_in(fastavro.parse_schema(registry.schema_of(m.value)), []) for m in topics.read("avro"))
    assert first == second
    assert first[0] == "mdm_events._x0039__x0020_lives.Document"
    assert len(set(first)) == len(first) > 2 * len(nodes)


def test_names_in_another_encoding(cluster, kafka, registry):
    db = cluster.create_database(encoding="EUC_JP")
    db.execute("SET client_encoding = 'UTF8'")
    db.execute("CREATE TYPE size AS (大 text); CREATE TABLE 品 (番 int PRIMARY KEY, 寸 size)")
    topics = Topics(db, kafka, registry.sink_options())
    publish_events(topics, "品")
    run_steps(db, ["INSERT INTO 品 VALUES (1, ROW('大きさ'))"])
    [event] = assert_twins(topics, registry, {}, {"_x756A_": "long"}, own=())
    assert (event["entity"], event["new"]) == ("品", {"_x756A_": 1, "_x5BF8_": {"_x5927_": "大きさ"}})


# Schemas that change


def test_events_that_wait_keep_their_types_when_those_are_dropped(db, topics, registry):
    db.execute("""
        CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN qty AS int;
        CREATE TABLE t (id int PRIMARY KEY, m mood, moods mood[], n qty, ns qty[], grid int[][])""")
    row = outline_of_table(db, "t")
    publish_events(topics)
    db.script("""
        SELECT mdm_events.pause('avro');
        INSERT INTO t VALUES (1, 'sad', '{glad}', 1, '{2}', '{{3}}');
        DROP TYPE mood, qty CASCADE; ALTER TABLE t DROP grid;
        SELECT mdm_events.resume('avro')""")
    assert_events(topics, registry, [row])


def test_a_waiting_object_stays_whole_in_a_field_that_has_become_text(db, topics, registry):
    db.execute("CREATE TYPE holder AS (v jsonb); CREATE TABLE t (id int PRIMARY KEY, b holder)")
    call(db, "watch", "h", "t")
    topics.publish("avro", options=TWINS["avro"])
    call(db, "pause", "avro")
    db.execute("INSERT INTO t VALUES (1, ROW(%s::jsonb)::holder)", [r'{"a": "x\ny"}'])
    db.execute("ALTER TYPE holder DROP ATTRIBUTE v, ADD ATTRIBUTE v text")
    call(db, "resume", "avro")
    db.flush()
    [message] = topics.read("avro")
    assert registry.decode(message.value)["new"]["b"] == {"v": r'{"a": "x\ny"}'}


def test_a_waiting_value_is_not_misread_when_its_composite_type_changes(db, topics, registry):
    """An event holds the types of its columns, but not those of a composite's fields."""
    cases = [
        ("text", "soon", "v date"),
        ("text", "12 monkeys", "v time"),
        ("text", "2031-02-31", "v date"),
        ("text", "nil", "v uuid"),
        ("text", "\\xno", "v bytea"),
        ("timestamp", "2031-05-06 07:08", "v date"),
        ("timestamp", "2031-05-06 07:08", "v timestamptz"),
        ("timestamptz", "2031-05-06 07:08", "v timestamp"),
        ("date", "2031-05-06", "v time"),
        ("timetz", "07:08+02", "v time"),
        ("numeric", "1.234", "v numeric(5, 2)"),
        ("bigint", "3000000000", "v int"),
        ("int", "1", "renamed int"),
    ]
    db.execute("CREATE TABLE t (id int PRIMARY KEY)")
    for n, (was, _, _) in enumerate(cases):
        db.execute(f"CREATE TYPE box{n} AS (v {was}); ALTER TABLE t ADD b{n} box{n}")
    call(db, "watch", "h", "t")
    topics.publish("avro", options=TWINS["avro"])
    call(db, "pause", "avro")
    for n, (_, text, becomes) in enumerate(cases):
        db.execute(f"INSERT INTO t (id, b{n}) VALUES ({n}, ROW('{text}'))")
        db.execute(f"ALTER TYPE box{n} DROP ATTRIBUTE v, ADD ATTRIBUTE {becomes}")
    call(db, "resume", "avro")
    db.flush()
    assert [cases[registry.decode(message.key)["id"]] for message in topics.read("avro")] == []
    assert db.value("SELECT count(*) FROM mdm_events.dead_letters") == len(cases)


WIDER = {"smallint": "integer", "integer": "bigint", "real": "float8", "varchar": "text"}
WIDER["numeric(8,4)"] = "numeric(30,4)"


class EvolvingTable(RandomTable):
    """Its DDL is all of the kinds that keep a subject compatible, and most of its values fit."""

    def __init__(self, db, rng):
        super().__init__(db, rng)
        self.outline = outline_of_table(db, "t")
        self.outlines = []

    def name(self):
        self.serial += 1
        return quoted(self.rng.choice(["{}{}", "{1} {0}"]).format(self.rng.choice(ODD_NAMES), self.serial))

    def value(self, type_name):
        result = self.db.execute(f"SELECT NULL::{type_name}").pgresult
        outline = outline_of_type(self.db, result.ftype(0), result.fmod(0))
        while True:
            value = random_value(self.rng, type_name)
            if fits(outline, exact(self.db.value(f"SELECT to_json({value})::text"))) or self.rng.random() < 0.03:
                return value

    def step(self):
        self.rng.choices([self.insert, self.update, self.delete, self.alter], weights=[4, 4, 1, 2])[0]()
        self.outlines += [self.outline] * (len(self.changes) - len(self.outlines))

    def alter(self):
        column, name, type_name = self.rng.choice(list(self.columns)), self.name(), random_type(self.rng)
        narrow = [each for each, its_type in self.columns.items() if its_type.removesuffix("[]") in WIDER]
        kind = self.rng.choice(["replace", "rename", "widen" if narrow else "label"])
        if kind == "replace":
            self.db.execute(f"ALTER TABLE t DROP {column}, ADD {name} {type_name}")
            del self.columns[column]
            self.columns[name] = type_name
        elif kind == "rename":
            self.db.execute(f"ALTER TABLE t RENAME {column} TO {name}")
            self.columns[name] = self.columns.pop(column)
        elif kind == "widen":
            column = self.rng.choice(narrow)
            element, bracket, _ = self.columns[column].partition("[")
            wider = WIDER[element] + "[]" * len(bracket)
            self.db.execute(f"ALTER TABLE t ALTER {column} TYPE {wider}")
            if WIDER[element] in EDGES:
                self.columns[column] = wider
        else:
            self.db.execute(f"ALTER TYPE mood ADD VALUE 'm{self.serial}'")
        self.outline = outline_of_table(self.db, "t")

    def alter_composite(self):
        """Events that are still waiting would become dead letters."""
        self.db.flush()
        field = self.db.value("SELECT attname FROM pg_attribute WHERE attrelid = 'pair'::regclass AND attnum = 1")
        self.db.execute(f"ALTER TYPE pair RENAME ATTRIBUTE {quoted(field)} TO {self.name()}")
        self.outline = outline_of_table(self.db, "t")


@pytest.mark.soak(seeds=3)
def test_random_rows_with_ddl_in_between(db, topics, registry, seed):
    rng = random.Random(seed)
    db.execute(TYPES)
    table = EvolvingTable(db, rng)
    for part in ("key", "value"):
        registry.set_compatibility(f"{topics.name('avro')}-{part}", "BACKWARD")
    publish_events(topics)
    for _ in range(20):
        with db.session.transaction():
            for _ in range(rng.randrange(1, 6)):
                table.step()
        if rng.random() < 0.2:
            table.alter_composite()
    assert_events(topics, registry, table.outlines)

    messages = topics.read("avro")
    assert len(registry.versions(f"{topics.name('avro')}-key")) == 1
    newest = registry.schema_of(messages[-1].value)
    for message in messages:
        assert registry.decode(message.value, newest) == narrowed_to(
            outline_of_schema(newest), registry.decode(message.value)
        )
