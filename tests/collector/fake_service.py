"""A real HTTP server on loopback that answers as the service does, and the wire format's rules."""

from __future__ import annotations

import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "jb_node_secret"
FUTURE = (422, {"type": "urn:joulebook:future-readings"}, {})
JOB_KEYS = {"id", "attempt", "start", "end", "cpus", "memory_gb", "gpus", "gpu_shares"}
JOB_KEYS |= {"cpu_s", "memory_used_gb", "gpu_s"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # keeps the connection open, as the service does
    disable_nagle_algorithm = True

    def do_GET(self):
        self._reply(lambda: (200, self.server.identity, {}) if self.path == "/v1/whoami" else (404, {}, {}))

    def do_POST(self):
        batch = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.attempts.append((time.monotonic(), batch))
        self._reply(lambda: self._store(batch) if self.path == "/v1/readings" else (404, {}, {}))

    def _store(self, batch):
        if refusal := self.server.refuse(batch):
            return refusal
        if batch["t"][-1] > time.time() + self.server.skew_s + 300:
            return FUTURE
        self.server.batches.append(batch)
        return 204, None, {}

    def _reply(self, answer):
        self.server.requests.append(self.command)
        known = self.headers["Authorization"] == f"Bearer {self.server.token}"
        status, document, headers = answer() if known else (401, {"detail": "unknown token"}, {})
        body = b"" if document is None else json.dumps(document).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def date_time_string(self, timestamp=None):
        return super().date_time_string(time.time() + self.server.skew_s)

    def log_message(self, *args):
        pass


class FakeService(ThreadingHTTPServer):
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.token = TOKEN
        self.skew_s = 0
        self.identity = {"name": "n1", "role": "node", "cluster": "vega"}
        self.refuse = lambda batch: None  # or (status, document, headers)
        self.requests: list[str] = []  # the method of each
        self.batches: list[dict] = []
        self.attempts: list[tuple[float, dict]] = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *args):
        self.shutdown()
        self.server_close()


def check(batches: list[dict]) -> list[dict]:
    """Assert what the service asks of one node's batches; return them in order, without repeats."""
    batches = sorted({json.dumps(batch): batch for batch in batches}.values(), key=lambda batch: batch["t"])
    for batch in batches:
        t, jobs = batch["t"], batch["jobs"]
        assert batch.keys() <= {"format", "node", "t", "meters", "cpus", "cpu_s", "memory_used_gb", "jobs"}
        assert batch["format"] == 1
        assert len(t) >= 2
        assert all(round(a * 1000) < round(b * 1000) for a, b in zip(t, t[1:]))
        assert t[-1] - t[0] <= 32 * 86400
        assert all(meter.keys() <= {"id", "kind", "source", "energy_j"} for meter in batch["meters"])
        assert all(job.keys() <= JOB_KEYS for job in jobs)
        assert len({job["id"] for job in jobs}) == len(jobs) <= 4096
        cards = {meter["id"] for meter in batch["meters"] if meter["kind"] == "gpu"}
        cards |= {card for job in jobs for card in job.get("gpus", ())}
        work = len(jobs) * (len(t) + (t[-1] - t[0]) / 300)
        assert (work <= 10**6, work * len(cards) <= 10**7, len(cards) <= 256) == (True, True, True)
        counters = [meter["energy_j"] for meter in batch["meters"]]
        counters += [part["cpu_s"] for part in (batch, *jobs) if "cpu_s" in part]
        counters += [series for job in jobs for series in job.get("gpu_s", {}).values()]
        for counter in counters:
            read = [value for value in counter if value is not None]
            assert len(counter) == len(t)
            assert read == sorted(read)
    assert all(a["t"][-1] <= b["t"][0] for a, b in zip(batches, batches[1:]))
    return batches


def gain(counter: list, t: list | None = None, start: float = 0, end: float = float("inf")) -> float:
    """How far a counter rose between the values that were read, optionally from `start` to `end`."""
    inside = [t is None or start <= t[n] <= end for n in range(len(counter))]
    read = [value for value, keep in zip(counter, inside) if keep and value is not None]
    return read[-1] - read[0] if read else 0


def metered_j(batches: list[dict], meter_id: str, start: float = 0, end: float = float("inf")) -> float:
    meters = [(meter, batch["t"]) for batch in check(batches) for meter in batch["meters"]]
    return sum(gain(meter["energy_j"], t, start, end) for meter, t in meters if meter["id"] == meter_id)


def listings(batches: list[dict], job_id: str) -> list[dict]:
    return [job for batch in check(batches) for job in batch["jobs"] if job["id"] == job_id]
