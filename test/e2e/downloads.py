"""What to do when a peer cannot be fetched."""

import os

import pytest

from harness.java import JarsUnavailableError, jars


def can_fetch(name):
    try:
        jars(name)
    except JarsUnavailableError as error:
        if os.environ.get("CI") == "true":
            pytest.fail(str(error))
        return False
    return True
