"""Empties the spool into the service, on a thread of its own so that no reading waits for the network."""

from __future__ import annotations

import json
import logging
import math
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import requests

from .client import Client, describe, document, http_date
from .clock import uptime
from .settings import SetupError
from .spool import Spool

log = logging.getLogger(__name__)

FUTURE_READINGS = "urn:joulebook:future-readings"
MAX_BACKOFF_S = 300
MAX_RETRY_AFTER_S = 3600
MAX_FAILURES_IN_A_ROW = 5


def backoff_s(failures: int) -> float:
    """Doubles from about a second; the jitter keeps a cluster's nodes from returning together."""
    return min(MAX_BACKOFF_S, 2.0 ** min(failures - 1, 20)) * random.uniform(0.5, 1)


def _retry_after_s(reply: requests.Response) -> float:
    text = reply.headers.get("Retry-After", "")
    sent = http_date(reply.headers.get("Date", "")) or time.time()
    seconds = float(text) if text.isdecimal() else (http_date(text) or sent) - sent
    return min(max(seconds, 0), MAX_RETRY_AFTER_S)


def _node_of(body: bytes) -> object:
    try:
        return json.loads(body)["node"]
    except (ValueError, TypeError, KeyError):
        return None


class Sender:
    def __init__(self, client: Client, spool: Spool, on_time: Callable[[float], None] = lambda _: None) -> None:
        """`on_time` is given the service's time less uptime, before anything is sent."""
        self._client, self._spool, self._on_time = client, spool, on_time
        self._failures = 0
        self._strikes: Counter[Path] = Counter()  # failures that may be the batch's own
        self._not_before: dict[Path, float] = {}
        self._wake, self._stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="sender", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def push(self) -> None:
        self._wake.set()

    def finish(self, timeout_s: float) -> None:
        """Try once more, whatever the back-off, and give up after `timeout_s`."""
        self._stop.set()
        self._wake.set()
        self._thread.join(timeout_s)

    def drain(self) -> float:
        """Send what is due. Return the pause that a failure of the service calls for, or 0."""
        try:
            reply = self._client.whoami()
            if reply.status_code != 200:
                return _retry_after_s(reply) + self._failed(describe(reply))
            self._on_time((http_date(reply.headers.get("Date", "")) or time.time()) - uptime())
            who = document(reply)
            if pause_s := self._send_due(who.get("name") if who.get("role") == "node" else None):
                return pause_s
            if self._failures:
                log.info("the service answers again")
            self._failures = 0
            return 0
        except (OSError, SetupError) as error:  # requests' errors are OSErrors
            return self._failed(str(error))
        finally:
            self._client.hang_up()

    def _run(self) -> None:
        while True:
            last_try = self._stop.is_set()
            try:
                pause_s = self.drain()
            except Exception as error:  # were this thread to die, the node would fall silent unnoticed
                pause_s = self._failed(repr(error))
            if last_try:
                return
            if pause_s:
                self._stop.wait(pause_s)
            else:
                due = min(self._not_before.values(), default=math.inf)
                self._wake.wait(min(due - uptime(), MAX_BACKOFF_S))
                self._wake.clear()

    def _send_due(self, node: str | None) -> float:
        waiting = self._spool.waiting()
        self._strikes = Counter({path: self._strikes[path] for path in waiting if path in self._strikes})
        self._not_before = {path: t for path in waiting if (t := self._not_before.get(path, 0)) > uptime()}
        # The service takes any order, so a batch that keeps failing goes to the back.
        due = sorted((path for path in waiting if path not in self._not_before), key=self._strikes.__getitem__)
        in_a_row = 0
        for index, path in enumerate(due):
            if pause_s := self._send(path, node):
                return pause_s
            in_a_row = in_a_row + 1 if path in self._not_before else 0
            if in_a_row == MAX_FAILURES_IN_A_ROW:  # spare a service that fails on everything the whole backlog
                self._not_before.update(dict.fromkeys(due[index:], self._not_before[path]))
                break
        return 0

    def _send(self, path: Path, node: str | None) -> float:
        """The service has just answered, so a failure is the batch's own unless the reply says otherwise."""
        try:
            body = path.read_bytes()
        except FileNotFoundError:  # dropped from a full spool
            return 0
        except OSError as error:
            log.error("cannot read %s, so it is set aside: %s", path, error)
            self._spool.set_aside(path)
            return 0
        try:
            reply = self._client.post_readings(body)
        except requests.RequestException as error:
            self._postpone(path, str(error))
            return 0
        status = reply.status_code
        if 200 <= status < 300:
            path.unlink(missing_ok=True)
        elif status in (401, 429, 503):
            return _retry_after_s(reply) + self._failed(describe(reply))
        elif (status in (413, 422) and document(reply).get("type") != FUTURE_READINGS) or (
            status == 403 and node and _node_of(body) != node
        ):
            log.error("the service refused %s, so it is set aside: %s", path.name, describe(reply))
            self._spool.set_aside(path)
        else:
            self._postpone(path, describe(reply), _retry_after_s(reply))
        return 0

    def _postpone(self, path: Path, why: str, least_s: float = 0) -> None:
        self._strikes[path] += 1
        self._not_before[path] = uptime() + least_s + backoff_s(self._strikes[path])
        if self._strikes[path] == 1:
            log.warning("cannot push %s, so it is kept for later: %s", path.name, why)

    def _failed(self, why: str) -> float:
        self._failures += 1
        log.warning("cannot push, so the readings stay in the spool: %s", why)
        return backoff_s(self._failures)
