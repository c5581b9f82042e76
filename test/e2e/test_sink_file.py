"""The file sink."""

import fcntl
import json
from pathlib import Path

import psycopg
import pytest

from harness import wait_until
from harness.system import give_to_server_user
from sink_support import AWKWARD, count_up, create_sink, histories, probe, publish, wait_for_error
from streams import insert


@pytest.fixture
def db(make_cluster):
    cluster = make_cluster()
    cluster.configure({"mdm_events.file_directory": cluster.make_directory("files")})
    cluster.admin.wait_for("SHOW mdm_events.file_directory")
    return cluster.create_database()


@pytest.fixture
def root(db):
    return db.cluster.directory / "files"


def read(*files):
    return [json.loads(line) for file in files for line in file.read_bytes().split(b"\n")[:-1]]


def test_one_line_for_each_message_and_no_way_out(db, root):
    for outside in ["..", "a/../../b", str(root.parent), f"{root}-2"]:
        with pytest.raises(psycopg.Error, match="must lie inside"):
            create_sink(db, "file", {"directory": outside})
    create_sink(db, "file", {"directory": f"{root}/a/b/"})
    assert probe(db) == f'directory "{root}/a/b" is writable'
    with pytest.raises(psycopg.Error, match="not a legal file name"):
        publish(db, "../items.jsonl")
    publish(db, "${meta.entity}.jsonl")
    db.execute('CREATE TABLE "../../up"(id int PRIMARY KEY)')
    db.execute("SELECT mdm_events.watch('h', %s)", ['"../../up"'])
    db.execute('INSERT INTO "../../up" VALUES (1)')
    db.execute("INSERT INTO item VALUES (1, 0, %s, %s)", [AWKWARD, '{\r\n"a":\n[1,\n"\\n"]}'])
    db.flush()

    items, up = sorted(each for each in root.rglob("*") if each.is_file())
    assert (items, up.parent) == (root / "a/b/item.jsonl", root / "a/b")
    assert [event["new"] for event in read(items)] == [{"id": 1, "n": 0, "note": AWKWARD, "extra": {"a": [1, "\n"]}}]
    assert [event["entity"] for event in read(up)] == ["../../up"]
    assert items.stat().st_mode & 0o777 == 0o640


def test_torn_line_is_cut_and_files_rotate(db, root):
    current = root / "items.jsonl"
    create_sink(db, "file", {"rotate_bytes": 10_000})
    publish(db, current.name)
    insert(db, 1, 5)
    db.flush()
    with current.open("a") as file:
        file.write('{"id": "torn' + "x" * 5000)
    count_up(db, 40)
    db.flush()

    files = sorted(root.iterdir())
    assert len(files) > 3 and files[-1] == current
    assert all(file.stat().st_size <= 10_000 for file in files)
    assert histories(read(*files)) == {row: list(range(41)) for row in range(1, 6)}
    assert len(read(*files)) == 205


def test_link_is_not_followed_and_a_stuck_file_holds_up_nothing(db, root):
    elsewhere = db.cluster.make_directory("elsewhere") / "file"
    current = root / "items.jsonl"
    current.symlink_to(elsewhere)
    create_sink(db, "file", {})
    publish(db, current.name)
    publish(db, "copy", sink="table", name="copy")
    insert(db, 1, 1)
    wait_for_error(db, 'could not open file "items.jsonl"')
    assert not elsewhere.exists()

    with (root / "draft").open("w") as locked:
        fcntl.flock(locked, fcntl.LOCK_EX)
        give_to_server_user(root / "draft").rename(current)
        inode = f":{current.stat().st_ino} "
        wait_until(lambda: any("->" in line and inode in line for line in Path("/proc/locks").read_text().splitlines()))
        insert(db, 2, 2)
        db.wait_for("SELECT count(*) = 2 FROM copy")
        db.cluster.stop(timeout=5)
    db.cluster.start()
    db.flush()
    assert [event["key"]["id"] for event in read(current)] == [1, 2]
