"""How long an admission takes over HTTP, with a year's runs stored and a queue held.

python benchmarks/admission.py [RUNS]
"""

import http.client
import json
import random
import subprocess
import sys
import time

import numpy as np
from common import COMMAND, new_site, serving
from jobs import HEADER, jobs, sacct

from joulebook.books.access import tokens
from joulebook.books.access.caller import operator
from joulebook.books.ledger.grants import GrantRequest, grant

ADMISSIONS, QUEUED = 3000, 20_000


def requests(count: int, seed: int) -> list[dict[str, object]]:
    """Make up a job. Users are as unevenly busy as in the log, and sizes and limits seldom repeat."""
    rng, made = random.Random(seed), []
    for _ in range(count):
        user, cores = int(rng.paretovariate(0.7)) % 500, rng.choice([1, 4, 16, 128, 256, 1024])
        job = {"user": f"u{user}", "project": f"p{user % 100}", "partition": "main", "cores": cores}
        made.append(job | {"gpus": int(rng.random() < 0.2), "time_limit_s": 60 * rng.randint(1, 1440)})
    return made


def main(count: int) -> None:
    with new_site() as (db, directory):
        with (directory / "log").open("w") as log:
            log.write(HEADER)
            log.writelines(map(sacct, jobs(count)))
        subprocess.run([*COMMAND, "import", "jobs", directory / "log"], check=True)
        for project in range(100):
            grant(db, operator(), GrantRequest(project=f"p{project}", amount=10**7, unit="EBA-kWh", enforce=True))
        token = tokens.create(db, operator(), tokens.TokenRequest(name="slurm", role="scheduler"))["token"]
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

        with serving() as (_, port):

            def timed(method: str, path: str, body: object) -> float:
                """Ask on a new connection, as Slurm's plugin does."""
                text, began = json.dumps(body), time.perf_counter()
                connection = http.client.HTTPConnection("127.0.0.1", port)
                connection.request(method, f"/v1/{path}", text, headers)
                reply = connection.getresponse()
                answer = reply.read()
                assert reply.status == 200, answer
                return 1000 * (time.perf_counter() - began)

            groups = [
                job | {"jobs": {str(10**7 + 20 * k + n): 1 for n in range(20)}}
                for k, job in enumerate(requests(QUEUED // 20, 1))
            ]
            first, again = (timed("PUT", "queue", {"groups": groups}) for _ in range(2))
            print(f"A queue of {QUEUED:,} jobs in {len(groups):,} groups: {first:.0f} ms, and {again:.0f} ms unchanged")
            p50, p99, most = np.percentile(
                [timed("POST", "admissions", j) for j in requests(ADMISSIONS, 2)], [50, 99, 100]
            )
            print(f"{ADMISSIONS:,} admissions, {count:,} runs: median {p50:.1f}, p99 {p99:.1f}, longest {most:.1f} ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
