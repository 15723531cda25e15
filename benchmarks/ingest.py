"""Readings taken in for each CPU-second of the server, beside Prometheus's remote write.

    python benchmarks/ingest.py [--nodes N] [--trials N] [--victoria-metrics]

1,000 nodes with 8 meters, read every 10 s with 5% noise, over 64 connections.
"""

import argparse
import asyncio
import json
import statistics
import struct
import time
from collections.abc import Callable, Iterable, Iterator

import cramjam
import numpy as np
from common import cpu_seconds, database_cpu_seconds, new_site, peer_serving, serving

from joulebook.books.access import tokens
from joulebook.books.access.caller import operator
from joulebook.db.database import Database

NODES, CONNECTIONS, TRIALS = 1000, 64, 3
KINDS = ["cpu", "cpu", "memory", "memory", "gpu", "gpu", "gpu", "gpu"]
# Readings of each meter in a batch, and batches from each node. The first batch only warms up.
SHAPES = {"1 min": (6, 21), "5 min": (30, 13), "1 h": (360, 3)}

Batch = tuple[str, list[int], list[list[float]]]


def workload(size: int, rounds: int, nodes: int, end: int = 0, digits: int = 3) -> Iterator[Batch]:
    """Make readings that last until `end`, or until now. The counters are rounded to `digits` decimals of a joule."""
    rng = np.random.default_rng(1)
    t = (end or int(time.time())) - 10 * np.arange(size * rounds, -1, -1)
    energy = (2000 * rng.normal(1, 0.05, (nodes, len(KINDS), len(t)))).cumsum(axis=2).round(digits)
    for first in range(0, size * rounds, size):
        for node in range(nodes):
            span = slice(first, first + size + 1)
            yield f"n{node:04}", t[span].tolist(), energy[node, :, span].tolist()


def request(path: str, headers: str, body: bytes) -> bytes:
    return (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
    )


def as_json(batch: Batch) -> bytes:
    node, t, energy = batch
    meters = [{"id": f"m{k}", "kind": kind, "energy_j": energy[k]} for k, kind in enumerate(KINDS)]
    return json.dumps({"node": node, "t": t, "meters": meters}, separators=(",", ":")).encode()


def node_tokens(db: Database, nodes: Iterable[str]) -> dict[str, str]:
    return {node: tokens.create(db, operator(), tokens.TokenRequest(name=node, role="node"))["token"] for node in nodes}


def for_prometheus(batch: Batch) -> bytes:
    def varint(n: int) -> bytes:
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    def field(number: int, content: bytes) -> bytes:
        return bytes([number << 3 | 2]) + varint(len(content)) + content

    node, t, energy = batch
    stamps, series = [b"\x10" + varint(1000 * s) for s in t[1:]], []
    for k, values in enumerate(energy):
        labels = {"__name__": "energy_joules_total", "meter": f"m{k}", "node": node}
        parts = [field(1, field(1, name.encode()) + field(2, value.encode())) for name, value in labels.items()]
        parts += [field(2, b"\x09" + struct.pack("<d", v) + stamp) for v, stamp in zip(values[1:], stamps, strict=True)]
        series.append(field(1, b"".join(parts)))
    return request("/api/v1/write", "Content-Encoding: snappy", bytes(cramjam.snappy.compress_raw(b"".join(series))))


def push(port: int, requests_: list[bytes], nodes: int, cpu: Callable[[], float] = lambda: 0) -> float:
    """The CPU time of all rounds but the first. Prometheus refuses a node that lags by a round."""

    async def send(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, mine: list[bytes]) -> None:
        for one in mine:
            writer.write(one)
            if not (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 204"):
                raise RuntimeError(head)

    async def rounds() -> float:
        lanes = [await asyncio.open_connection("127.0.0.1", port) for _ in range(min(CONNECTIONS, nodes))]
        for first in range(0, len(requests_), nodes):
            some = requests_[first : first + nodes]
            await asyncio.gather(*(send(*lane, some[k::CONNECTIONS]) for k, lane in enumerate(lanes)))
            if not first:
                before = cpu()
        return cpu() - before

    return asyncio.run(rounds())


def joulebook(batches: list[Batch], nodes: int) -> float:
    with new_site() as (db, _), serving() as (pid, port):
        secrets = node_tokens(db, (node for node, _, _ in batches[:nodes]))
        sent = [request("/v1/readings", f"Authorization: Bearer {secrets[b[0]]}", as_json(b)) for b in batches]
        return push(port, sent, nodes, lambda: cpu_seconds(pid) + database_cpu_seconds(db))


def other(package: str, requests_: list[bytes], nodes: int) -> float:
    with peer_serving(package) as (pid, port, _):
        return push(port, requests_, nodes, lambda: cpu_seconds(pid))


def median_ratio(tops: list[float], bottoms: list[float]) -> float:
    return statistics.median(top / bottom for top, bottom in zip(tops, bottoms, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=NODES)
    parser.add_argument("--trials", type=int, default=TRIALS)
    parser.add_argument("--victoria-metrics", action="store_true", help="run that too")
    args = parser.parse_args()
    peers = ["prometheus", *["victoria-metrics"] * args.victoria_metrics]
    for name, (size, rounds) in SHAPES.items():
        batches = list(workload(size, rounds, args.nodes))
        theirs = [for_prometheus(batch) for batch in batches]
        trials = [
            [joulebook(batches, args.nodes), *(other(package, theirs, args.nodes) for package in peers)]
            for _ in range(args.trials)
        ]
        millions = args.nodes * len(KINDS) * size * (rounds - 1) / 1e6
        ours, *others = map(list, zip(*trials, strict=True))
        line = f"Ingest, batches of {name}: {millions / statistics.median(ours):.2f} M readings a CPU-second"
        for package, seconds in zip(peers, others, strict=True):
            line += (
                f"; {package} {millions / statistics.median(seconds):.2f} M, ratio {median_ratio(seconds, ours):.2f}"
            )
        print(line, flush=True)


if __name__ == "__main__":
    main()
