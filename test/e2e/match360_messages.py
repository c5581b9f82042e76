"""Publishers of format match360, and their messages in short."""


def publisher(name="p", root="person_entity", more=""):
    return f"SELECT mdm_events.create_publisher('{name}', 'h', root => '{root}', format => 'match360'{more});"


def brief(key, value):
    """("link", 5, {1: ([5], []), 2: ([6], [5, 6])}), having checked the fields that follow from these."""
    manual = key["action"] in ("link", "unlink")
    assert key["trigger_type"] == ("manual_linkage" if manual else "record_change")
    details = value["record_details"]
    assert (
        details is None
        if manual
        else (details["action"], details["record_number"]) == (key["action"], key["partition_key"])
    )
    masters = {}
    for entity in value["entity_details"]["entities"]:
        before, current = entity["before"], entity["current"]
        assert entity["action"] == ("create" if not before else "delete" if not current else "update")
        masters[int(entity["entity_id"].removeprefix(entity["entity_type"] + "-"))] = (before, current)
    return key["action"], key["partition_key"], masters


def take(db, table="p"):
    db.flush()
    return [
        brief(*row)
        for row in db.rows(f"WITH d AS (DELETE FROM {table} RETURNING *) SELECT key, value FROM d ORDER BY seq")
    ]
