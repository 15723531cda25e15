"""A test runs on both databases unless it is marked otherwise."""

import os

import pytest

# How many rounds the tests of faults and the fuzzers run for.
ROUNDS = int(os.environ.get("JOULEBOOK_TEST_ROUNDS", "1"))


def only_on(*databases):
    return pytest.mark.parametrize("new_database", databases, indirect=True)


def briefly_on(database):
    """Run a test that should not depend on the database on this one alone. A longer run takes both."""
    return only_on(database) if ROUNDS == 1 else only_on("sqlite", "postgresql")
