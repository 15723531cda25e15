"""A disk that can be filled."""

import errno
import resource
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil


class Disk:
    """A small tmpfs. Where none can be mounted, the process that uses the directory is forbidden to write instead."""

    def __init__(self, path, mounted):
        self.path, self.mounted = path, mounted

    @classmethod
    @contextmanager
    def made(cls):
        with tempfile.TemporaryDirectory(prefix="joulebook-disk") as path:  # PostgreSQL cannot enter pytest's
            mount = ["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", path]
            mounted = subprocess.run(mount, capture_output=True).returncode == 0
            try:
                yield cls(Path(path), mounted)
            finally:
                if mounted:
                    subprocess.run(["umount", "--lazy", path], check=True)

    @contextmanager
    def full(self, process):
        with self._filled() if self.mounted else _forbidden_to_write(process):
            yield

    @contextmanager
    def _filled(self):
        with tempfile.TemporaryFile(dir=self.path, buffering=0) as ballast:
            try:
                while True:
                    ballast.write(bytes(2**20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            yield


@contextmanager
def _forbidden_to_write(process):
    service = psutil.Process(process.pid)
    usual, parts = service.rlimit(resource.RLIMIT_FSIZE), service.children()
    for part in parts:
        part.rlimit(resource.RLIMIT_FSIZE, (0, usual[1]))
    yield
    for part in parts:
        part.rlimit(resource.RLIMIT_FSIZE, usual)
