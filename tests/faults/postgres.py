"""A PostgreSQL server that a test may stop. It listens only on a socket in its own directory."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

OWNER = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root


class Postgres:
    def __init__(self, programs, directory):
        self._programs, self._directory = programs, directory

    @classmethod
    @contextmanager
    def started(cls):
        if not (found := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))):
            pytest.skip("needs PostgreSQL's programs in /usr/lib/postgresql")
        with tempfile.TemporaryDirectory(prefix="joulebook-pg") as directory:
            server = cls(found[-1].parent, _handed_over(directory))
            server._run("initdb", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-sync")
            server.start()
            try:
                yield server
            finally:
                server._run("pg_ctl", "stop", "--mode=immediate", check=False)

    def start(self):
        # The kernel outlives these crashes, so syncs would only cost time. Commits still wait for their log's write.
        options = f"-k {self._directory} -c listen_addresses= -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "--timeout=180", "--log=log", "--options", options)

    def stop(self, mode):
        """`fast` is an admin's restart, and `immediate` a crash."""
        self._run("pg_ctl", "stop", "--wait", "--timeout=180", f"--mode={mode}")

    def database(self, name, on=None):
        """The URL of a new one, which may have its tables `on` another disk."""
        if on:
            on.mkdir()
            self._run("psql", "-c", f"CREATE TABLESPACE {name} LOCATION '{_handed_over(on)}'")
        self._run("createdb", name, *([f"--tablespace={name}"] if on else []))
        return f"postgresql://postgres@/{name}?host={self._directory}"

    def _run(self, program, *args, check=True):
        env = {"PGDATA": f"{self._directory}/data", "PGHOST": self._directory, "PGUSER": "postgres"}
        command = [self._programs / program, *args]
        subprocess.run(command, env=env, cwd=self._directory, user=OWNER, check=check, stdout=subprocess.DEVNULL)


def _handed_over(directory):
    if OWNER:
        shutil.chown(directory, OWNER)
    return directory
