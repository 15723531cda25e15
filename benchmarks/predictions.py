"""How well quotes predict energy on two logs of measured jobs, with the predictor that live quotes use.

    python benchmarks/predictions.py DIRECTORY [--jobs N]

DIRECTORY has emmy-raw.csv.gz, job_log.csv and endpoints.json. The error is the mean of
|actual - predicted| / (actual + predicted). Each log is scored twice:

- earlier: a job sees all the jobs before it, though some were still running.
- ended: it sees only those that had ended when it was submitted, as a live quote does.
"""

import argparse
import csv
import gzip
import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

from joulebook.core.planning.prediction import predict
from joulebook.core.planning.prediction_history import DEPTH, Ask, History
from joulebook.core.planning.prediction_ratios import ratios
from joulebook.features.quotes.places import DEFAULT_LIMIT_S

EMMY_NODE_W = 210  # a nominal model; it matters only to each user's first job
RATIOS_EVERY = 50  # jobs


@dataclass(frozen=True)
class Log:
    """A prediction may use the jobs whose `known` is below its own `asked`. A higher `known` is a newer job."""

    runs: History
    asked: np.ndarray
    known: np.ndarray


def _history(rows: list[tuple]) -> History:
    person, machine, name, *figures = zip(*rows, strict=True)
    people = np.unique(person, return_inverse=True)[1]
    return History(people, np.array(machine), np.array(name), *np.array(figures, float), np.ones(len(rows), bool))


def emmy(path: Path) -> dict[str, Log]:
    """It has no times, but its ids are in order of submission, and between headers its rows in order of ending.

    So a job is taken to have ended before another was submitted if, at its end, none from that one on had ended.
    """
    blocks: list[list[list[str]]] = []
    with gzip.open(path, "rt") as file:
        for row in csv.reader(file, skipinitialspace=True):
            if row[1] == "Job Id":
                blocks.append([])
            elif len(row) == 7:
                blocks[-1].append(row)
    rows = [row for block in sorted(blocks, key=lambda b: np.median([int(r[1]) for r in b])) for row in block]
    watts, ids, _, cores, limit, time = np.array([row[:6] for row in rows], float).T
    ended = np.maximum.accumulate(ids) + np.arange(len(ids)) / len(ids)
    kept = [k for k in np.argsort(ids, kind="stable") if watts[k] > 0 and time[k] > 0]
    runs = _history([(rows[k][6], "emmy", "", cores[k], 0, limit[k], time[k], watts[k] / EMMY_NODE_W) for k in kept])
    return {"earlier": Log(runs, ids[kept], ids[kept]), "ended": Log(runs, ids[kept], ended[kept])}


def job_log(path: Path, endpoints: Path) -> dict[str, Log]:
    """Tasks of one core, with their share of idle power added. One is taken to be submitted when it starts."""
    machines = {machine["endpoint_id"]: machine for machine in json.loads(endpoints.read_text())}
    rows, ends = [], []
    with path.open() as file:
        for task in sorted(csv.DictReader(file), key=lambda task: task["time_completed"]):
            machine, time = machines[task["endpoint_id"]], float(task["running_duration"])
            node_w = float(task["energy_consumed"]) / time * machine["cores_per_node"] + machine["idle_power"]
            load = node_w / machine["per_node_tdp"]
            rows.append((task["user_id"], machine["display_name"], task["name"], 1, 0, np.nan, time, load))
            ends.append(datetime.fromisoformat(task["time_completed"] + "Z").timestamp())
    runs, order = _history(rows), np.arange(len(rows))
    return {"earlier": Log(runs, order, order), "ended": Log(runs, ends - runs.elapsed_s, np.array(ends))}


def replay(log: Log, jobs: range) -> np.ndarray:
    """For each job, the low end, the expected value and the high end of its energy, over the actual one."""
    runs, newest_first = log.runs, np.argsort(log.known, kind="stable")[::-1]
    theirs = {person: newest_first[runs.person[newest_first] == person] for person in set(runs.person)}
    histories = {person: (runs[rows], -log.known[rows]) for person, rows in theirs.items()}

    def seen(person: int, k: int) -> slice:
        first = histories[person][1].searchsorted(-log.asked[k], "right")
        return slice(first, first + DEPTH)

    found, between, several = [], {}, len(set(runs.machine)) > 1
    for k in jobs:
        if several and k % RATIOS_EVERY == 0:
            between = ratios(runs[np.concatenate([rows[seen(person, k)] for person, rows in theirs.items()])])
        person, limit = runs.person[k], runs.limit_s[k]
        stated = not np.isnan(limit)
        ask = Ask(runs.machine[k], runs.name[k], runs.cores[k], 0, limit if stated else DEFAULT_LIMIT_S, stated)
        work = predict(ask, histories[person][0][seen(person, k)], None, between).work_s
        found.append(work / (runs.load[k] * runs.elapsed_s[k]))
    return np.array(found)


def score(relative: np.ndarray) -> tuple[float, float]:
    """The error, and the share of outcomes within their range."""
    low, expected, high = relative.T
    return float(np.mean(abs(1 - expected) / (1 + expected))), float(np.mean((low <= 1) & (high >= 1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--jobs", type=int, default=10**9, help="score only the first so many of each log")
    options = parser.parse_args()
    logs = {
        "emmy": emmy(options.directory / "emmy-raw.csv.gz"),
        "job_log": job_log(options.directory / "job_log.csv", options.directory / "endpoints.json"),
    }
    print(f"{'Log':<9}{'Sees':<9}{'Jobs':>7}   Error, and share in range: all jobs; second half")
    for name, views in logs.items():
        for view, log in views.items():
            relative = replay(log, range(min(len(log.runs), options.jobs)))
            scores = (score(part) for part in (relative, relative[len(relative) // 2 :]))
            print(f"{name:<9}{view:<9}{len(relative):>7,}", *(f"  {e:.3f} {held:.1%}" for e, held in scores))


if __name__ == "__main__":
    main()
