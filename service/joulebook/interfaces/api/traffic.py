"""Counting and logging replies. Stored readings are most of the traffic, so they are only counted."""

import logging
import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client import Histogram, Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from joulebook.interfaces.api.relay import route_pattern

log = logging.getLogger(__name__)

KINDS = {f"/v1/{kind}": kind for kind in ("readings", "admissions", "enrolments")}
KINDS |= {"/healthz": "probes", "/metrics": "probes"}
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
BUCKETS_S = (0.005, 0.02, 0.1, 0.5, 2, 10, 60)
# Prometheus sees no rise in a series that starts at 1, so those that alerts watch start at 0.
WATCHED = (401, 403, 422, 500, 503)


class Traffic(Collector):
    def __init__(self) -> None:
        kinds = {*KINDS.values(), "api", "pages"}
        self._answers = Counter({(kind, status): 0 for kind in sorted(kinds) for status in WATCHED})
        what = "Time until the answer starts; not kept for readings"
        self._durations = Histogram("joulebook_request_seconds", what, ["kind"], buckets=BUCKETS_S, registry=None)

    def watch(self, app: ASGIApp) -> ASGIApp:
        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            began = time.perf_counter()

            async def noting(message: Message) -> None:
                if status := message.get("status"):
                    if status == 204 and scope["path"] == "/v1/readings":
                        self._answers["readings", 204] += 1
                    else:
                        self._note(scope, status, time.perf_counter() - began)
                await send(message)

            await app(scope, receive, noting)

        return watched

    def _note(self, scope: Scope, status: int, seconds: float) -> None:
        path = scope["path"]
        kind = KINDS.get(path) or ("api" if path.startswith("/v1/") else "pages")
        self._answers[kind, status] += 1
        if kind != "readings":
            self._durations.labels(kind).observe(seconds)
        # Being told to come back is routine, as is a browser's search for an icon.
        refused = status >= 400 and status not in (429, 503) and (kind, status) != ("pages", 404)
        if log.isEnabledFor(level := logging.INFO if refused else logging.DEBUG):
            facts = {
                "method": scope["method"] if scope["method"] in METHODS else "other",
                # The pattern, since a path or a query may hold a person's name or a sign-in code.
                "route": path if path in KINDS else route_pattern(scope),
                "status": status,
                "ms": round(seconds * 1000, 1),
                "peer": (scope.get("client") or [None])[0],
                "token_id": getattr(scope.get("caller"), "token_id", None),
            }
            log.log(level, "refused" if refused else "answered", extra={"facts": facts})

    def collect(self) -> Iterator[Metric]:
        answers = CounterMetricFamily("joulebook_requests", "Answers given", labels=["kind", "status"])
        for (kind, status), count in self._answers.copy().items():
            answers.add_metric([kind, str(status)], count)
        yield answers
        yield from self._durations.collect()
