"""Sends the spool's batches to the service. It has its own thread, so that no reading waits for the network."""

from __future__ import annotations

import itertools
import json
import logging
import math
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import requests
from urllib3.exceptions import MaxRetryError

from .client import Client, describe, http_date, json_object
from .clock import uptime
from .settings import SetupError
from .spool import Spool

log = logging.getLogger(__name__)

FUTURE_READINGS = "urn:joulebook:future-readings"
MAX_BACKOFF_S = 300
MAX_RETRY_AFTER_S = 3600
MAX_FAILURES_IN_A_ROW = 5
LAST_TRY_S = 3
MAX_FLUSH_PAUSE_S = 5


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


class _Unavailable(Exception):
    """The service gave a reply that it would give to every batch."""

    def __init__(self, reply: requests.Response) -> None:
        super().__init__(describe(reply))
        self.status, self.retry_after_s = reply.status_code, _retry_after_s(reply)


class Sender:
    def __init__(
        self,
        client: Client,
        spool: Spool,
        on_time: Callable[[float], None] = lambda _: None,
        needs_time: Callable[[], bool] = lambda: False,
    ) -> None:
        """`on_time` receives the service's time minus uptime. If `needs_time()`, that is asked before sending."""
        self._client, self._spool, self._on_time, self._needs_time = client, spool, on_time, needs_time
        self._greeted = False
        self._identity: dict[str, Any] | None = None  # kept for one push, since the token may change
        self._failures = 0
        self._strikes: Counter[Path] = Counter()  # for each batch, the failures that it may have caused
        self._not_before: dict[Path, float] = {}
        self._flush_until = 0.0
        self._wake, self._stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="sender", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def push(self) -> None:
        self._wake.set()

    def finish(self, flush_s: float = 0) -> None:
        """Try once more without waiting, then keep trying for up to `flush_s` until the spool is empty."""
        self._flush_until = uptime() + flush_s
        self._stop.set()
        self._wake.set()
        self._thread.join(max(flush_s, LAST_TRY_S))
        if left := self._spool.unsent():
            log.warning("stopping with %d batches still in the spool", left)

    def drain(self) -> float:
        """Send the batches that are due. Return 0, or the seconds to wait if the service failed."""
        self._identity = None
        try:
            if not self._greeted or self._needs_time():
                self._whoami()
            self._send_due()
            if self._failures:
                log.info("the service answers again")
            self._failures = 0
            return 0
        except _Unavailable as error:
            if error.status == 401 and self._client.has_enrolled:
                self._greeted = False  # so that it enrols again
            return error.retry_after_s + self._failed(str(error))
        except (OSError, SetupError) as error:  # requests' errors are OSErrors
            return self._failed(str(error))
        finally:
            self._client.hang_up()

    def _run(self) -> None:
        while not self._stop.is_set():
            if pause_s := self._attempt():
                self._stop.wait(pause_s)
            else:
                due = min(self._not_before.values(), default=math.inf)
                self._wake.wait(min(due - uptime(), MAX_BACKOFF_S))
                self._wake.clear()
        for tries in itertools.count(1):
            self._not_before.clear()
            self._attempt()
            pause_s = min(backoff_s(tries), MAX_FLUSH_PAUSE_S * random.uniform(0.5, 1))
            if not self._spool.unsent() or uptime() + pause_s >= self._flush_until:
                return
            time.sleep(pause_s)

    def _attempt(self) -> float:
        try:
            return self.drain()
        except Exception as error:  # if this thread died, the node would stop sending and nobody would know
            return self._failed(repr(error))

    def _whoami(self) -> dict[str, Any]:
        """Ask whose token this is. That costs the service as much as ten batches, so ordinary pushes do not ask."""
        if self._identity is None:
            reply = self._client.whoami()
            if reply.status_code != 200:
                raise _Unavailable(reply)
            self._note_time(reply)
            identity = json_object(reply)
            if identity.get("role") == "enrol":
                if (reply := self._client.enrol()).status_code != 201:
                    raise _Unavailable(reply)
                log.info("enrolled in cluster %s", identity.get("cluster"))
            self._identity, self._greeted = identity, True
        return self._identity

    def _note_time(self, reply: requests.Response) -> None:
        self._on_time((http_date(reply.headers.get("Date", "")) or time.time()) - uptime())

    def _is_for_another_node(self, body: bytes) -> bool:
        who = self._whoami()
        return who.get("role") == "node" and who.get("name") != _node_of(body)

    def _send_due(self) -> None:
        waiting = self._spool.waiting()
        self._strikes = Counter({path: self._strikes[path] for path in waiting if path in self._strikes})
        self._not_before = {path: t for path in waiting if (t := self._not_before.get(path, 0)) > uptime()}
        # The service takes any order, so a batch that keeps failing goes to the back.
        due = sorted((path for path in waiting if path not in self._not_before), key=self._strikes.__getitem__)
        in_a_row = 0
        for index, path in enumerate(due):
            self._send(path)
            in_a_row = in_a_row + 1 if path in self._not_before else 0
            if in_a_row == MAX_FAILURES_IN_A_ROW:  # the service may be failing on all, so let the rest wait
                self._not_before.update(dict.fromkeys(due[index:], self._not_before[path]))
                break

    def _send(self, path: Path) -> None:
        """Send one batch. Raise if the service is unavailable; after any other failure only this batch waits."""
        try:
            body = path.read_bytes()
        except FileNotFoundError:  # dropped from a full spool
            return
        except OSError as error:
            log.error("cannot read %s, so it is set aside: %s", path, error)
            self._spool.set_aside(path)
            return
        try:
            reply = self._client.post_readings(body)
        except requests.RequestException as error:
            if error.args and isinstance(error.args[0], MaxRetryError):  # no connection was made
                raise
            self._postpone(path, str(error))
            return
        status = reply.status_code
        too_early = status == 422 and json_object(reply).get("type") == FUTURE_READINGS
        if 200 <= status < 300 or too_early:  # other replies may be a proxy's, with a clock of its own
            self._note_time(reply)
        if 200 <= status < 300:
            path.unlink(missing_ok=True)
        elif status in (401, 429, 503):
            raise _Unavailable(reply)
        elif (status in (413, 422) and not too_early) or (status == 403 and self._is_for_another_node(body)):
            log.error("the service refused %s, so it is set aside: %s", path.name, describe(reply))
            self._spool.set_aside(path)
        else:
            self._postpone(path, describe(reply), _retry_after_s(reply))

    def _postpone(self, path: Path, why: str, least_s: float = 0) -> None:
        self._strikes[path] += 1
        self._not_before[path] = uptime() + least_s + backoff_s(self._strikes[path])
        if self._strikes[path] == 1:
            log.warning("cannot push %s, so it is kept for later: %s", path.name, why)

    def _failed(self, why: str) -> float:
        self._failures += 1
        log.warning("cannot push, so the readings stay in the spool: %s", why)
        return backoff_s(self._failures)
