"""The logs that a test is failed for, if they show a fault."""

import pytest

watched_logs = pytest.StashKey[list]()


def watch_log(request, cluster):
    request.node.stash.setdefault(watched_logs, []).append((cluster, cluster.log_position()))
