"""After an outage, every node sends its backlog at once, to a service that has just started.

    python benchmarks/outage.py [--nodes 10000] [--batches 12] [--readings 30]

Each node has a connection of its own, sends one batch after another, and waits as long as `Retry-After` says.
"""

import argparse
import asyncio
import re
import resource
import time
from collections import Counter

from common import new_site, peak_memory_mb, request, serving
from ingest import as_json, node_tokens, workload
from sqlalchemy import func, select

from joulebook.books.facts.readings.tables import batches


async def drain(port: int, spool: list[bytes], answers: Counter[str]) -> None:
    while spool:
        wait = 1
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            while spool:
                writer.write(spool[-1])
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                answers[head.split()[1]] += 1
                if told := re.search(r"retry-after: (\d+)", head):
                    wait = int(told[1])
                    break
                assert head.split()[1] == "204", head
                spool.pop()
            writer.close()
        except (OSError, asyncio.IncompleteReadError):
            answers["none"] += 1
        await asyncio.sleep(wait * bool(spool))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--batches", type=int, default=12, help="of each node")
    parser.add_argument("--readings", type=int, default=30, help="of each meter in a batch")
    args, answers = parser.parse_args(), Counter[str]()
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with new_site() as (db, _):
        secrets = node_tokens(db, (f"n{node:04}" for node in range(args.nodes)))
        spools: dict[str, list[bytes]] = {node: [] for node in secrets}
        for batch in workload(args.readings, args.batches, args.nodes):
            spools[batch[0]] += [request("/v1/readings", f"Authorization: Bearer {secrets[batch[0]]}", as_json(batch))]

        async def flood(port: int) -> None:
            await asyncio.gather(*(drain(port, spool[::-1], answers) for spool in spools.values()))

        with serving(worker=True) as (pid, port):
            began = time.monotonic()
            asyncio.run(flood(port))
            seconds, memory = time.monotonic() - began, peak_memory_mb(pid)
        with db.read() as conn:
            heard = conn.scalar(select(func.count(batches.c.node.distinct())))
    print(f"Outage: {heard:,} nodes' backlogs in {seconds:.0f} s, {memory:.0f} MB at most; answers: {dict(answers)}")


if __name__ == "__main__":
    main()
