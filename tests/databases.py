"""A test runs on both databases unless it is marked otherwise."""

import os

import pytest

# Faults and fuzzing go on for so many rounds.
ROUNDS = int(os.environ.get("JOULEBOOK_TEST_ROUNDS", "1"))


def only_on(*databases):
    return pytest.mark.parametrize("new_database", databases, indirect=True)


def briefly_on(database):
    """For what the database should make no difference to. A longer run takes both."""
    return only_on(database) if ROUNDS == 1 else only_on("sqlite", "postgresql")
