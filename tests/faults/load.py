"""A small centre at work, whose books are known from what it sends.

Each job holds a whole node for a quarter of an hour, so it pays for exactly what that node's meter counted meanwhile.
"""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import accumulate, count, islice
from typing import NamedTuple

import pytest
import requests

from tests.faults.processes import PATIENCE_S, eventually
from tests.harness import KWH, batch, joules, meter, record

NODES = ["n1", "n2", "n3", "n4"]


class Fact(NamedTuple):
    path: str
    token: str
    body: dict
    key: str | None = None


class Load:
    """Each fact is sent until it is acknowledged, and never after, so that nothing makes up for a loss."""

    def __init__(self, books, random):
        books.apply(tariffs=[{"method": "energy"}])
        self._books, self._random, self.services = books, random, []
        self._tokens = {node: books.token("node", node) for node in NODES}
        self._scheduler, self._admin = books.token("scheduler"), books.token("admin")
        self._pool, self._stop, self._sending = ThreadPoolExecutor(6), threading.Event(), []
        self._hours, self._energy_j, self._granted = 0, {}, 0
        self.refusals = Counter()  # by status; None for no answer
        self._turns = count()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)

    def begin_hour(self, twice=0):
        """Start to send the next hour's facts, in any order, and some of them `twice` at once."""
        facts = self._hour(self._hours * 3600)
        self._random.shuffle(facts)
        facts = [fact for k, fact in enumerate(facts) for _ in range(2 if k < twice else 1)]
        self._hours += 1
        self._sending += (sending := [self._pool.submit(self._deliver, fact) for fact in facts])
        return sending

    def midway(self, twice=0):
        """Return at a random moment of the next hour's sending."""
        sending = self.begin_hour(twice)
        for sent in islice(as_completed(sending), self._random.randint(1, len(sending) - 8)):
            sent.result()
        time.sleep(self._random.uniform(0, 0.03))

    def finish(self):
        for sent in self._sending:
            sent.result()

    def check(self):
        """Nothing is settled by hand until a worker has charged every job."""
        self.finish()
        books, total_j = self._books, sum(self._energy_j.values())
        slack_j = 0.02 * len(self._energy_j)
        eventually(lambda: books.json("report")["total"]["energy_j"] == pytest.approx(total_j, abs=slack_j))
        assert books.energies() == {job: joules(energy_j) for job, energy_j in self._energy_j.items()}
        balance = books.json("balance", "physics")["kWh"]
        assert balance["granted"] == self._granted
        assert balance["charged"] * KWH == pytest.approx(total_j, abs=slack_j)
        assert books.json("report")["total"]["runs"] == len(self._energy_j)

    def _hour(self, start):
        facts = []
        for node in NODES:
            minutes_j = [self._random.randint(200, 600) * 60 for _ in range(60)]
            counter = [0, *accumulate(minutes_j)]
            for first in range(0, 60, 10):
                t = [start + 60 * minute for minute in range(first, first + 11)]
                body = batch(t, meter("node", counter[first : first + 11]), node=node)
                facts.append(Fact("readings", self._tokens[node], body))
            for first in range(0, 60, 15):
                job, began = str(len(self._energy_j) + 1), start + 60 * first
                self._energy_j[job] = sum(minutes_j[first : first + 15])
                run = record(job, began, began + 900, nodes=node, cores=64)
                facts.append(Fact("runs", self._scheduler, {"runs": [run]}))
            self._granted += (amount := self._random.randint(1, 1000))
            grant = {"project": "physics", "amount": amount, "unit": "kWh", "since": "2026-01-01"}
            facts.append(Fact("grants", self._admin, grant, key=f"{node} {start}"))
        return facts

    def _deliver(self, fact):
        """As through a load balancer: the services that are up take turns."""
        headers = {"Authorization": f"Bearer {fact.token}", "Idempotency-Key": fact.key}
        deadline = time.monotonic() + PATIENCE_S
        while True:
            if urls := [url for service in self.services if (url := service.url)]:
                turn = next(self._turns)
                try:
                    address = f"{urls[turn % len(urls)]}/v1/{fact.path}"
                    reply = requests.post(address, json=fact.body, headers=headers, timeout=PATIENCE_S)
                except requests.RequestException:
                    self.refusals[None] += 1
                else:
                    if reply.ok:
                        return
                    # Any other answer would make a sender give up, or call for an admin.
                    assert (reply.status_code, "Retry-After" in reply.headers) == (503, True), reply.text
                    self.refusals[503] += 1
            assert time.monotonic() < deadline, "never acknowledged"
            if self._stop.wait(0.2):
                return
