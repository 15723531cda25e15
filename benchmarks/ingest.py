"""Readings taken in for each CPU-second of the server, beside Prometheus's remote write.

    python benchmarks/ingest.py [PROMETHEUS]

1,000 nodes with 8 meters, read every 10 s with 5% noise, over 64 connections.
"""

import asyncio
import json
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import cramjam
import numpy as np
import requests
from common import cpu_seconds, new_site, serving

from joulebook.access import tokens
from joulebook.access.caller import operator
from joulebook.ledger.settle import settle

NODES, CONNECTIONS, TRIALS = 1000, 64, 3
KINDS = ["cpu", "cpu", "memory", "memory", "gpu", "gpu", "gpu", "gpu"]
# Readings of each meter in a batch, and batches from each node. The first batch only warms up.
SHAPES = {"1 min": (6, 21), "5 min": (30, 13), "1 h": (360, 3)}

Batch = tuple[str, list[int], list[list[float]]]


def workload(size: int, rounds: int) -> Iterator[Batch]:
    rng = np.random.default_rng(1)
    t = int(time.time()) - 10 * np.arange(size * rounds, -1, -1)
    energy = (2000 * rng.normal(1, 0.05, (NODES, len(KINDS), len(t)))).cumsum(axis=2).round(3)
    for first in range(0, size * rounds, size):
        for node in range(NODES):
            span = slice(first, first + size + 1)
            yield f"n{node:04}", t[span].tolist(), energy[node, :, span].tolist()


def request(path: str, headers: str, body: bytes) -> bytes:
    return (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
    )


def for_joulebook(batch: Batch, token: str | None) -> bytes:
    node, t, energy = batch
    meters = [{"id": f"m{k}", "kind": kind, "energy_j": energy[k]} for k, kind in enumerate(KINDS)]
    body = json.dumps({"node": node, "t": t, "meters": meters}, separators=(",", ":"))
    return request("/v1/readings", f"Authorization: Bearer {token}", body.encode())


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


def cost(pid: int, port: int, requests_: list[bytes]) -> float:
    """The server's CPU time for all rounds but the first. Prometheus refuses a node that lags by a round."""

    async def send(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, mine: list[bytes]) -> None:
        for one in mine:
            writer.write(one)
            if not (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 204"):
                raise RuntimeError(head)

    async def rounds() -> float:
        lanes = [await asyncio.open_connection("127.0.0.1", port) for _ in range(CONNECTIONS)]
        used = []
        for first in range(0, len(requests_), NODES):
            some = requests_[first : first + NODES]
            await asyncio.gather(*(send(*lane, some[k::CONNECTIONS]) for k, lane in enumerate(lanes)))
            used.append(cpu_seconds(pid))
        return used[-1] - used[0]

    return asyncio.run(rounds())


def joulebook(batches: list[Batch], settling: bool) -> float:
    with new_site() as (db, _), serving() as (pid, port):
        wanted = {node: tokens.TokenRequest(name=node, role="node") for node, _, _ in batches}
        secrets = {node: tokens.create(db, operator(), want)["token"] for node, want in wanted.items()}
        seconds = cost(pid, port, [for_joulebook(batch, secrets[batch[0]]) for batch in batches])
        if settling:
            before = time.process_time()
            settle(db)
            print(f"  attributing all of it afterwards: {time.process_time() - before:.1f} CPU-s")
        return seconds


def prometheus(binary: str, requests_: list[bytes]) -> float:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory:
        flags = [
            "--config.file=/dev/null",
            f"--storage.tsdb.path={directory}",
            "--web.enable-remote-write-receiver",
        ]
        with subprocess.Popen(
            [binary, *flags, f"--web.listen-address=127.0.0.1:{port}"], stderr=subprocess.DEVNULL
        ) as peer:
            try:
                time.sleep(2)
                requests.get(f"http://127.0.0.1:{port}/-/ready", timeout=10).raise_for_status()
                return cost(peer.pid, port, requests_)
            finally:
                peer.terminate()


def main(binary: str | None = None) -> None:
    for name, (size, rounds) in SHAPES.items():
        batches, millions = list(workload(size, rounds)), NODES * len(KINDS) * size * (rounds - 1) / 1e6
        theirs = [for_prometheus(batch) for batch in batches] if binary else []
        ours, peer = [], []
        for trial in range(TRIALS):
            ours.append(millions / joulebook(batches, settling=trial == 0))
            peer += [millions / prometheus(binary, theirs)] if binary else []
        line = f"{name}: Joulebook {statistics.median(ours):.2f} M readings a CPU-second"
        if peer:
            ratio = statistics.median(a / b for a, b in zip(ours, peer, strict=True))
            line += f", Prometheus {statistics.median(peer):.2f} M, median ratio {ratio:.2f}"
        print(line, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
