"""Random master-data work with the publishers paused, then resumed and crashed, against a simple model."""

import contextlib
import random
from dataclasses import dataclass

import pytest

from match360_messages import brief, publisher
from reltio_model import ORACLE, PUBLISH, SCHEMA, check_tables, move_all

KINDS = ("person", "household")
# What a change to a record's membership alone is called: by the lists, as automatic, by a merge or by an unmerge.
MOVES = (None, "auto", "merge", "unmerge")


@dataclass
class Merge:
    kind: str
    loser: int
    winner: int
    type: str
    called: bool
    records: list[int]
    ended: bool = False


class Model:
    """Each step is one transaction. It returns its SQL, and notes the messages that it must give."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.serial = 4
        self.masters = {"person": set(), "household": {1, 2, 3, 4}}
        self.links = {"person": {}, "household": {}}  # record -> its masters
        self.gone = set()
        self.history = []
        self.unannounced = set()  # losers that are back, with no call of record_unmerge yet
        self.capture_is_held = False  # record_unmerge would then wait for it
        self.messages = {"person": [], "household": []}

    def standing(self, kind):
        return {merge.loser: merge for merge in self.history if merge.kind == kind and not merge.ended}

    def resolve(self, kind, key):
        standing = self.standing(kind)
        while key in standing:
            key = standing[key].winner
        return key

    def new_id(self):
        self.serial += 1
        return self.serial

    def pick(self, choices):
        return self.random.choice(sorted(choices))

    def live(self):
        return self.links["person"].keys() - self.gone

    def members(self, kind, master):
        return sorted(record for record in self.live() if master in self.links[kind][record])

    def change(self, record, action, gone=None, **masters):
        """With an action among MOVES, only the record's membership changes."""
        before = {kind: {master: self.members(kind, master) for master in self.masters[kind]} for kind in self.links}
        for kind, links in self.links.items():
            links[record] = masters.get(kind, links.get(record, set()))
        if gone is not None:
            self.gone = self.gone | {record} if gone else self.gone - {record}
        for kind, old in before.items():
            lists = {master: (old[master], self.members(kind, master)) for master in old}
            lists = {m: (b, c) for m, (b, c) in lists.items() if b != c or (action not in MOVES and record in c)}
            left = any(len(c) < len(b) for b, c in lists.values())
            joined = [b for b, c in lists.values() if len(c) > len(b)]
            names = {
                None: "unlink" if left and not any(joined) else "link",
                "auto": "update",
                "merge": "link" if joined else "unlink",
                "unmerge": "unlink",
            }
            if lists or action not in MOVES:
                self.messages[kind].append((names.get(action, action), record, lists))

    def some_homes(self):
        return set(self.random.sample(sorted(self.masters["household"]), self.random.randrange(3)))

    def new_person(self):
        person = self.new_id()
        self.masters["person"].add(person)
        return person, f"INSERT INTO person VALUES ({person}, 'P{person}');"

    def some_person(self):
        return self.new_person() if self.random.random() < 0.5 else (self.pick(self.masters["person"]), "")

    def create(self):
        record = self.new_id()
        person, sql = self.some_person() if self.masters["person"] else self.new_person()
        homes = self.some_homes()
        self.change(record, "create", person={person}, household=homes)
        return (
            sql + f"INSERT INTO record (id, src, src_id) VALUES ({record}, 'S{record % 2}', 'x{record}');"
            f"UPDATE record SET person_id = {person} WHERE id = {record};"
            + "".join(f"INSERT INTO lives_in VALUES ({record}, {home});" for home in homes)
        )

    def update(self):
        record = self.pick(self.live())
        self.change(record, "update")
        return f"UPDATE record SET note = '{self.new_id()}', changed = clock_timestamp() WHERE id = {record}"

    def set_person(self, record, person, action):
        """An update that changes nothing is still an update."""
        self.change(record, action if self.links["person"][record] != person else "update", person=person)
        return f"UPDATE record SET person_id = {next(iter(person), 'NULL')} WHERE id = {record};"

    def move(self):
        record = self.pick(self.live())
        person, sql = self.some_person()
        if self.random.random() < 0.3:
            return sql + "SET LOCAL mdm_events.linkage = 'auto';" + self.set_person(record, {person}, "auto")
        return sql + self.set_person(record, {person}, None)

    def unlink(self):
        return self.set_person(self.pick(self.live()), set(), None)

    def relink_homes(self):
        record = self.pick(self.links["household"])
        homes = self.some_homes()
        self.change(record, None, household=homes)
        return f"DELETE FROM lives_in WHERE record_id = {record};" + "".join(
            f"INSERT INTO lives_in VALUES ({record}, {home});" for home in homes
        )

    def flip_soft_delete(self):
        record = self.pick(self.links["person"])
        gone = record not in self.gone
        self.change(record, "delete" if gone else "create", gone=gone)
        return f"UPDATE record SET gone = {gone} WHERE id = {record}"

    def delete(self):
        record = self.pick(self.links["person"])
        if record not in self.gone:
            self.change(record, "delete", gone=True)
        for links in self.links.values():
            del links[record]
        return f"DELETE FROM record WHERE id = {record}"

    def add_master(self, kind, key):
        self.masters[kind].add(key)
        return f"INSERT INTO {kind} VALUES ({key});"

    def move_home(self, record, source, target, action):
        homes = self.links["household"][record]
        self.change(record, action, household=(homes - {source} | {target}) - {None})
        return f"DELETE FROM lives_in WHERE record_id = {record} AND household_id = {source or 'NULL'};" + (
            f"INSERT INTO lives_in VALUES ({record}, {target});" if target and target not in homes else ""
        )

    def remove_master(self, kind, master, heir, action):
        """Its records go to the heir, which may be None."""
        records = sorted(record for record, masters in self.links[kind].items() if master in masters)
        if kind == "person":
            sql = "".join(self.set_person(record, {heir} - {None}, action) for record in records)
            sql += move_all(master, heir) if heir else f"DELETE FROM person WHERE id = {master};"
        else:
            sql = "".join(self.move_home(record, master, heir, action) for record in records)
            sql += f"DELETE FROM household WHERE id = {master};"
        self.masters[kind].remove(master)
        self.unannounced.discard((kind, master))
        return sql

    def purge(self):
        kind = self.random.choice(KINDS)
        return self.remove_master(kind, self.pick(self.masters[kind]), None, None)

    def merge(self):
        """Winners are often merged in their turn, which makes chains."""
        kind = self.random.choice(KINDS)
        winners = self.masters[kind] & {merge.winner for merge in self.standing(kind).values()}
        loser = self.pick(winners if winners and self.random.random() < 0.5 else self.masters[kind])
        return self.merge_into(kind, loser, self.pick(self.masters[kind] - {loser}), None)

    def merge_into(self, kind, loser, winner, action):
        members = self.members(kind, loser)
        called = self.random.random() < 0.5
        inferred = members and not set(members) & set(self.members(kind, winner))
        name, rules = "AUTO", "{}"
        if called:
            name, rules = self.random.choice(["MANUAL", "MANUAL", "AUTO", "ON_THE_FLY", "GROUP_MERGE"]), "{r1}"
            action = "merge" if name == "MANUAL" else "auto"
        sql = self.remove_master(kind, loser, winner, action)
        if called:
            call = f"SELECT mdm_events.record_merge('{kind}', '{winner}', '{loser}', '{name}', '{rules}');"
            sql = self.random.choice([call + sql, sql + call])
        elif not inferred:
            return sql
        self.history.append(Merge(kind, loser, winner, name, called, members))
        return sql + f"INSERT INTO merged VALUES ({loser}, {winner}, '{name}', '{rules}', '{kind}');"

    def bring_back(self):
        """With or without record_unmerge. The loser gets its records again or, in a reversal, swallows its winner."""
        merge = self.random.choice([merge for merge in self.history if not merge.ended])
        kind, loser, winner = merge.kind, merge.loser, self.resolve(merge.kind, merge.loser)
        merge.ended = True
        sql = self.add_master(kind, loser) + f"DELETE FROM merged WHERE (kind, loser) = ('{kind}', {loser});"
        call, action = "", None
        if self.random.random() < 0.4 and (merge.called or not self.capture_is_held):
            call, action = f"SELECT mdm_events.record_unmerge('{kind}', '{loser}');", "unmerge"
        else:
            self.unannounced.add((kind, loser))
        if winner in self.masters[kind] and self.random.random() < 0.4:
            members = self.members(kind, winner)
            return call + sql + self.merge_into(kind, winner, loser, action) if members else call + sql
        for record in sorted(self.live() & set(merge.records)):
            if kind == "person":
                sql += self.set_person(record, {loser}, action)
            else:
                sql += self.move_home(record, winner, loser, action)
        return self.random.choice([call + sql, sql + call])

    def announce_return(self):
        kind, loser = self.pick(self.unannounced)
        self.unannounced.remove((kind, loser))
        return f"SELECT mdm_events.record_unmerge('{kind}', '{loser}')"

    def other_tables(self):
        a, b, n = self.pick(self.masters["person"]), self.pick(self.masters["person"]), self.new_id()
        x, y = self.random.sample(sorted(self.links["person"]), 2)
        table = self.random.choice(["proposal", "same_person", "same_home"])
        return self.random.choice(
            [
                f"INSERT INTO knows VALUES ({n}, {a}, {b})",
                f"INSERT INTO visit VALUES ({n}, {a}); INSERT INTO guest VALUES ({n}, {b}), ({n}, {a})",
                f"INSERT INTO phone VALUES ({n}, {a}, '{n}'); UPDATE person SET name = 'N{n}' WHERE id = {b}",
                *[f"INSERT INTO {table} VALUES ({n}, {x}, {y}, {n % 17}, 'r{n % 3}')"] * 3,
                f"UPDATE {table} SET is_rejected = true WHERE id % 7 = {n % 7}",
                f"UPDATE {table} SET eng_active = NOT eng_active WHERE id % 5 = {n % 5}",
                f"DELETE FROM knows WHERE id % 5 = {n % 5}; DELETE FROM guest WHERE person_id = {a}",
            ]
        )

    def step(self):
        if len(self.live()) < 4 or len(self.masters["person"]) < 3:
            return self.create()
        if len(self.masters["household"]) < 3:
            return self.add_master("household", self.new_id())
        steps = [self.create] * 3 + [self.other_tables, self.merge] * 5 + [self.move, self.relink_homes] * 2
        steps += [self.update, self.unlink, self.flip_soft_delete, self.delete, self.purge]
        steps += [self.bring_back] * 3 * any(not merge.ended for merge in self.history)
        steps += [self.announce_return] * bool(self.unannounced and not self.capture_is_held)
        return self.random.choice(steps)()


def resolved(db, kind, keys):
    query = "SELECT key, (mdm_events.resolve(%s, to_jsonb(key)) ->> 'id')::int FROM unnest(%s::int[]) key"
    return dict(db.rows(query, [kind, sorted(keys)]))


def check_merges(db, model):
    for kind in KINDS:
        history = sorted((merge for merge in model.history if merge.kind == kind), key=lambda merge: merge.loser)
        assert db.rows(
            """SELECT (loser -> 'id')::int, (direct_winner -> 'id')::int, (winner -> 'id')::int, type,
                      unmerged_at IS NOT NULL
               FROM mdm_events.merges WHERE master = %s::regclass ORDER BY 1, merged_at""",
            [kind],
        ) == [(m.loser, m.winner, None if m.ended else model.resolve(kind, m.loser), m.type, m.ended) for m in history]
        keys = range(1, model.serial + 1)
        assert resolved(db, kind, keys) == {key: model.resolve(kind, key) for key in keys}
        assert not db.rows(f"""SELECT id FROM {kind} JOIN share.links ON "loserId" = '{kind}-' || id""")

    documents = "SELECT (key -> 'id')::int, (value #> '{merged_into, id}')::int FROM crm ORDER BY value -> 'version'"
    assert {key: winner for key, winner in dict(db.rows(documents)).items() if winner} == {
        loser: model.resolve("person", loser) for loser in model.standing("person")
    }


def check_consumer(messages, model):
    """It reads the partitions at any pace, and keeps each master's list from the highest sequence."""
    model.random.shuffle(messages)
    newest = {}
    for message in messages:
        for entity in message.json["entity_details"]["entities"]:
            if message.headers["sequence"] > newest.get(entity["entity_id"], ("",))[0]:
                newest[entity["entity_id"]] = message.headers["sequence"], entity["current"]
    assert {message.partition for message in messages} == {0, 1, 2}
    assert {master: records for master, (_, records) in newest.items() if records} == {
        f"{kind}-{master}": records
        for kind in KINDS
        for master in model.masters[kind]
        if (records := model.members(kind, master))
    }


@contextlib.contextmanager
def capture_held(db, model):
    """Calls then find a history that lacks what capture has yet to infer."""
    with db.connect(autocommit=False) as session:
        session.execute("LOCK mdm_events.member_state IN SHARE MODE")
        model.capture_is_held = True
        yield
        model.capture_is_held = False


@pytest.mark.soak(seeds=2)
def test_messages_equal_the_model_and_tables_equal_sql(request, kafka, seed):
    crashes = seed % 4 == 1
    cluster = request.getfixturevalue("make_cluster")() if crashes else request.getfixturevalue("cluster")
    db = cluster.create_database()
    model = Model(seed)
    topic = kafka.topic(partitions=3)

    def work(transactions):
        for _ in range(transactions):
            db.execute(model.step())

    db.execute(SCHEMA + ORACLE + "INSERT INTO household VALUES (1), (2), (3), (4)")
    for _ in range(15):
        db.execute(model.create())
    model.messages = {"person": [], "household": []}
    db.script(
        PUBLISH
        + f"SELECT mdm_events.create_sink('k', 'kafka', '{kafka.sink_options()}');"
        + publisher("persons", "person", ", batch_size => 7")
        + publisher("homes", "household")
        + "".join(publisher(kind, kind, f", sink => 'k', target => '{topic}'") for kind in KINDS)
        + """SELECT mdm_events.create_publisher('crm', 'h', root => 'person');
             SELECT mdm_events.backfill('share'); SELECT mdm_events.flush();
             SELECT mdm_events.backfill('person'), mdm_events.backfill('household')"""
    )
    for _ in range(2):
        db.execute("SELECT mdm_events.pause(name) FROM mdm_events.publishers")
        work(30)
        with capture_held(db, model):
            work(40)
            for kind, live in model.masters.items():
                assert resolved(db, kind, live) == {key: key for key in live}
        delivered = db.value("SELECT count(*) FROM persons")
        db.execute("SELECT mdm_events.resume(name) FROM mdm_events.publishers")
        work(model.random.randrange(5))
        if crashes:
            db.wait_for("SELECT count(*) > %s FROM persons", [delivered])
            cluster.kill()
            cluster.start()
        work(30)
        db.flush()
        check_tables(db)
        check_merges(db, model)

    for kind, table in [("person", "persons"), ("household", "homes")]:
        assert [brief(*row) for row in db.rows(f"SELECT key, value FROM {table} ORDER BY seq")] == model.messages[kind]
    check_consumer(kafka.read(topic), model)
    assert db.value("SELECT count(*) FROM mdm_events.dead_letters") == 0
    assert not db.rows("SELECT * FROM mdm_events.diagnose() WHERE problem ~ 'merge'")
