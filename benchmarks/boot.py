"""A diskless cluster boots: every node enrols and pushes a batch, and then /metrics is read.

python -m benchmarks.boot [--nodes 10000]
"""

import argparse
import asyncio
import json
import os
import time

import requests

from benchmarks.common import cpu_seconds, new_site, serving
from joulebook.books.access import tokens
from joulebook.books.access.caller import operator

SITE = '[site.s]\nzone="FR"\n[machine.m]\nsite="s"\ncluster="c"\nnodes="n[1-{}]"\ncores=8\ncpu_tdp_w=99'
AT_ONCE = 400


def address(node: int) -> str:
    return f"127.1.{node // 250}.{node % 250 + 1}"


async def post(port: int, node: int, path: str, token: str, fields: dict[str, object]) -> bytes:
    reader, writer = await asyncio.open_connection("127.0.0.1", port, local_addr=(address(node), 0))
    body = json.dumps({"node": f"n{node}", **fields})
    head = f"POST /v1/{path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nConnection: close\r\n"
    writer.write(f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    head, _, reply = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    if head.startswith(b"HTTP/1.1 503"):  # too many new senders at once; a collector would wait longer
        await asyncio.sleep(1)
        return await post(port, node, path, token, fields)
    if not head.startswith(b"HTTP/1.1 20"):
        raise SystemExit(reply.decode())
    return reply


async def boot(pid: int, port: int, image: str, nodes: range) -> None:
    room = asyncio.Semaphore(AT_ONCE)

    async def in_turn(*request: object) -> bytes:
        async with room:
            return await post(port, *request)

    cpu = cpu_seconds(pid)
    replies = await asyncio.gather(*(in_turn(node, "enrolments", image, {}) for node in nodes))
    print(f"{len(nodes):,} enrolments: {cpu_seconds(pid) - cpu:.1f} s of the service's CPU")
    batch = {"t": [time.time() - 10, time.time()], "meters": [{"id": "n", "kind": "node", "energy_j": [0, 1]}]}
    own = {node: json.loads(reply)["token"] for node, reply in zip(nodes, replies, strict=True)}
    await asyncio.gather(*(in_turn(node, "readings", own[node], batch) for node in nodes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    nodes = range(1, parser.parse_args().nodes + 1)
    with new_site(SITE.format(len(nodes))) as (db, directory):
        (hosts := directory / "hosts").write_text("".join(f"{address(node)} n{node}\n" for node in nodes))
        os.environ["JOULEBOOK_NODE_HOSTS_FILE"] = str(hosts)
        image = tokens.create(db, operator(), tokens.TokenRequest(name="image", role="enrol"))["token"]
        with serving() as (pid, port):
            asyncio.run(boot(pid, port, image, nodes))
            cpu = cpu_seconds(pid)
            text = requests.get(f"http://127.0.0.1:{port}/metrics", timeout=60).text
            print(f"/metrics: {cpu_seconds(pid) - cpu:.2f} s of CPU, {len(text) / 1000:.0f} kB")
            print(next(line for line in text.splitlines() if 'state="reporting"' in line))


if __name__ == "__main__":
    main()
