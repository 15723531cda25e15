"""The real service as a process, and the seed of the faults."""

import os
import time

from tests import processes

SEED = int(os.environ.get("JOULEBOOK_TEST_SEED", "0"))
PATIENCE_S = 180


def eventually(condition):
    deadline, pause_s = time.monotonic() + PATIENCE_S, 0.01
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause_s)
        pause_s = min(1.5 * pause_s, 0.5)  # asking takes CPU time from those who are waited for
    return result


class Service:
    """Its worker hardly rests, so that a fault is likely to find it at work. `url` is None while it is down."""

    def __init__(self, env, directory):
        self._env, self._log, self.url = env, directory / "log", None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        print(self._log.read_text()[-5000:])  # shown if the test fails

    def start(self):
        self.process, out = processes.start("serve", "--port=0", "--settle-every=0.05", env=self._env, log=self._log)
        with out:
            serving = out.readline()
        assert serving, self._log.read_text()
        self.url = serving.split()[-1]

    def kill(self):
        self.url = None
        self.process.kill()
        self.process.join()
