"""Standbys: nothing is published before a synchronous one has it, and a promoted one never skips in silence."""

import pytest
from psycopg import errors

from harness import Database, wait_until
from harness.installation import major_version
from streams import (
    WORKERS,
    assert_flush_waits_for,
    assert_gap_until_resync,
    create_kafka_publisher,
    create_stream,
    delivered,
    findings,
    insert,
    status,
    wait_for_status,
)

COPYING_SLOTS = {"hot_standby_feedback": "on", "sync_replication_slots": "on"}


def test_promoted_standby_reports_a_gap(make_cluster):
    primary = make_cluster()
    db = primary.create_database()
    create_stream(db)
    insert(db, 1)
    db.flush()
    standby = make_cluster(standby_of=primary)
    standby.wait_for_replay(primary)

    copy = Database(standby, db.name)
    assert (status(copy)["published"], copy.column(WORKERS)) == (1, [])
    assert copy.value("SELECT state FROM mdm_events.capture_status") == "standby"
    assert copy.rows("SELECT severity, problem FROM mdm_events.diagnose()") == [("notice", "this server is a standby")]
    assert 'state="standby"} 1' in copy.value("SELECT mdm_events.metrics()")
    assert copy.rows("SELECT * FROM mdm_events.dead_letters, mdm_events.backfills") == []
    for call in ["pause('p')", "resume('p')", "redrive('p')", "backfill('p')", "replay('p', now())", "resync('h')"]:
        with pytest.raises(errors.ReadOnlySqlTransaction):
            copy.execute(f"SELECT mdm_events.{call}")

    primary.stop()
    standby.promote()
    insert(copy, 2)
    wait_for_status(copy, state="gap")
    copy.execute("SELECT mdm_events.resync('h')")
    copy.flush()
    assert delivered(copy) == [1, 1, 2]


def test_demoted_primary_drops_its_slot(make_cluster):
    old = make_cluster()
    db = old.create_database()
    create_stream(db)
    db.execute("SELECT pg_create_logical_replication_slot('of_a_user', 'mdm_events')")
    new = make_cluster(standby_of=old)
    old.stop()
    new.promote()
    old.follow(new)
    old.admin.wait_for("SELECT array_agg(slot_name) = '{of_a_user}' FROM pg_replication_slots")

    new.stop()
    old.promote()
    assert_gap_until_resync(db)


def test_nothing_is_published_before_the_synchronous_standby_has_it(make_cluster, mock_kafka):
    primary = make_cluster()
    db = primary.create_database()
    create_stream(db)
    topic = create_kafka_publisher(db, mock_kafka, "out")
    documents = create_kafka_publisher(db, mock_kafka, "documents", arguments=", root => 'item'")
    standby = make_cluster(standby_of=primary)
    primary.configure({"synchronous_standby_names": "standby"})
    db.wait_for("SELECT sync_state = 'sync' FROM pg_stat_replication")
    insert(db, 1)
    db.flush()

    standby.stop()
    db.execute("SET synchronous_commit = local")
    insert(db, 2)
    db.execute("SELECT mdm_events.backfill('out'), mdm_events.backfill('documents')")
    assert_flush_waits_for(db, "standby")
    assert "synchronous standby" in status(db)["hint"] and findings(db, "synchronous standbys: 0 of 1")
    assert delivered(db) == [1]
    assert {message.key_json["id"] for message in mock_kafka.read(topic) + mock_kafka.read(documents)} == {1}

    standby.start()
    db.flush()
    assert delivered(db) == [1, 2] and not findings(db, "standby")
    assert {message.key_json["id"] for message in mock_kafka.read(documents)} == {1, 2}


def copy_failover_slot(db, standby):
    db.cluster.configure({"synchronized_standby_slots": "standby"})

    def synchronised():
        """With no writer. The server logs such a snapshot itself, every 15 seconds."""
        db.execute("SELECT pg_log_standby_snapshot()")
        copied = "SELECT bool_and(synced AND NOT temporary) FROM pg_replication_slots WHERE slot_type = 'logical'"
        return standby.admin.value(copied)

    wait_until(synchronised, "the slot's copy", interval=0.2)


@pytest.mark.skipif(major_version() < 17, reason="failover slots came with PostgreSQL 17")
def test_failover_slot_carries_the_stream_over(make_cluster):
    primary = make_cluster()
    db = primary.create_database()
    create_stream(db)
    insert(db, 1)
    db.flush()
    standby = make_cluster(COPYING_SLOTS, standby_of=primary, slot="standby")
    copy_failover_slot(db, standby)
    insert(db, 2, 3)
    standby.wait_for_replay(primary)
    primary.kill()
    standby.promote()

    promoted = Database(standby, db.name)
    insert(promoted, 4)
    promoted.flush()
    assert delivered(promoted) == [1, 2, 3, 4]

    # The slot vouches for one promotion, and not for a later recovery of this server's disk.
    standby.stop()
    (standby.data / "recovery.signal").touch()
    standby.restart({"restore_command": "false", "hot_standby": "off"})
    assert "from timeline 2 to 3" in wait_for_status(promoted, state="gap")["last_error"]


@pytest.mark.skipif(major_version() < 17, reason="failover slots came with PostgreSQL 17")
def test_failover_slot_carries_the_stream_there_and_back(make_cluster):
    first = make_cluster(COPYING_SLOTS)
    db = first.create_database()
    create_stream(db)
    second = make_cluster(standby_of=first, slot="standby")
    copy_failover_slot(db, second)
    insert(db, 1)
    first.stop()
    second.promote()

    moved = Database(second, db.name)
    moved.execute("SELECT pg_create_physical_replication_slot('standby', true)")
    as_standby = {"primary_slot_name": "standby", "synchronized_standby_slots": None, "sync_replication_slots": "off"}
    first.follow(second, as_standby)
    # PostgreSQL would start the copy where this leftover stands, which can be in the middle of a record.
    first.admin.execute("SELECT pg_drop_replication_slot('standby')")
    first.configure(COPYING_SLOTS)
    copy_failover_slot(moved, first)
    insert(moved, 2)
    second.stop()
    first.promote()
    insert(db, 3)
    db.flush()
    assert delivered(db) == [1, 2, 3]
