"""Readings taken in for each CPU-second of the server, beside Prometheus's remote write.

    python benchmarks/ingest.py [--nodes N] [--trials N] [--minutes 1 5 60] [--connections 24 64] [--victoria-metrics]

1,000 nodes with 8 meters, read every 10 s with 5% noise, and no jobs. All of a server's processes count. With the
worker on, so does whatever attribution it does while the readings arrive.
"""

import argparse
import asyncio
import json
import statistics
import struct
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import cramjam
import numpy as np
from common import cpu_seconds, database_cpu_seconds, new_site, new_tokens, peer_serving, request, serving

from joulebook.db.database import Database

NODES, CONNECTIONS, TRIALS = 1000, 64, 3
KINDS = ["cpu", "cpu", "memory", "memory", "gpu", "gpu", "gpu", "gpu"]
# By a batch's minutes: the readings of each meter in it, and the batches from each node. The first only warms up.
SHAPES = {1: (6, 21), 5: (30, 13), 60: (360, 3)}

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


def as_json(batch: Batch) -> bytes:
    node, t, energy = batch
    meters = [{"id": f"m{k}", "kind": kind, "energy_j": energy[k]} for k, kind in enumerate(KINDS)]
    return json.dumps({"node": node, "t": t, "meters": meters}, separators=(",", ":")).encode()


def node_tokens(db: Database, nodes: Iterable[str]) -> dict[str, str]:
    return new_tokens(db, dict.fromkeys(nodes, "node"))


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


def push(
    port: int, requests_: list[bytes], nodes: int, cpu: Callable[[], float] = lambda: 0, connections: int = CONNECTIONS
) -> float:
    """The CPU time of all rounds but the first. Prometheus refuses a node that lags by a round."""

    async def send(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, mine: list[bytes]) -> None:
        for one in mine:
            writer.write(one)
            if not (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 204"):
                raise RuntimeError(head)

    async def rounds() -> float:
        lanes = [await asyncio.open_connection("127.0.0.1", port) for _ in range(min(connections, nodes))]
        for first in range(0, len(requests_), nodes):
            some = requests_[first : first + nodes]
            await asyncio.gather(*(send(*lane, some[k::connections]) for k, lane in enumerate(lanes)))
            if not first:
                before = cpu()
        return cpu() - before

    return asyncio.run(rounds())


def joulebook(batches: list[Batch], bodies: list[bytes], nodes: int, connections: int, worker: bool) -> float:
    with new_site() as (db, _), serving(worker) as (pid, port):
        secrets = node_tokens(db, (node for node, _, _ in batches[:nodes]))
        sent = [
            request("/v1/readings", f"Authorization: Bearer {secrets[node]}", body)
            for (node, _, _), body in zip(batches, bodies, strict=True)
        ]
        return push(port, sent, nodes, lambda: cpu_seconds(pid) + database_cpu_seconds(db), connections)


def other(package: str, requests_: list[bytes], nodes: int, connections: int) -> float:
    with peer_serving(package) as (pid, port, _):
        return push(port, requests_, nodes, lambda: cpu_seconds(pid), connections)


def median_ratio(tops: list[float], bottoms: list[float]) -> float:
    return statistics.median(top / bottom for top, bottom in zip(tops, bottoms, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=NODES)
    parser.add_argument("--trials", type=int, default=TRIALS)
    parser.add_argument("--victoria-metrics", action="store_true", help="run that too")
    parser.add_argument("--minutes", type=int, nargs="+", choices=SHAPES, default=SHAPES, help="a batch's lengths")
    parser.add_argument("--connections", type=int, nargs="+", default=[24, CONNECTIONS])
    args = parser.parse_args()
    peers = ["prometheus", *["victoria-metrics"] * args.victoria_metrics]
    for minutes in args.minutes:
        size, rounds = SHAPES[minutes]
        batches = list(workload(size, rounds, args.nodes))
        ours, theirs = list(map(as_json, batches)), list(map(for_prometheus, batches))
        millions = args.nodes * len(KINDS) * size * (rounds - 1) / 1e6
        for connections in args.connections:
            seconds = defaultdict[str, list[float]](list)
            for _ in range(args.trials):
                for package in peers:
                    seconds[package].append(other(package, theirs, args.nodes, connections))
                for name, worker in ("joulebook, worker off", False), ("joulebook, worker on", True):
                    seconds[name].append(joulebook(batches, ours, args.nodes, connections, worker))
            print(f"Batches of {minutes} min, {connections} connections, in M readings a CPU-second:")
            for name, taken in seconds.items():
                rate, ratio = millions / statistics.median(taken), median_ratio(seconds["prometheus"], taken)
                print(f"  {name:22} {rate:5.2f}, or {ratio:.2f} of Prometheus's", flush=True)


if __name__ == "__main__":
    main()
