"""Replay a real server's counters through the API, and see how far a bill moves with the neighbours.

Run: python -m tests.books.settlement.neighbours
"""

import gzip
import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from tests.harness import Books, batch, meter, record, shared

SERVER = {"cores": 96, "cpu_tdp_w": 330, "idle_w": 38, "rest_w": 0}
APART_S = 7200


def experiments():
    with gzip.open(shared("measured/neighbours.jsonl.gz")) as file:
        return [json.loads(line) for line in file]


def workloads(experiment):
    return {job["workload"] for job in experiment["jobs"]}


def replay(books, chosen, start_s=0):
    """Each experiment is on a node of its own. Return each job's workload, company and energy for one task."""
    jobs = {}
    for k, experiment in enumerate(chosen):
        node, times = f"n{start_s}x{k}", [start_s + t for t in experiment["t"]]
        began, ended = start_s + experiment["start"], start_s + experiment["end"]
        seen = {f"{node}-{j}": job for j, job in enumerate(experiment["jobs"])}
        meters = meter("cpu", experiment["package_j"]), meter("memory", experiment["dram_j"])
        sighted = [{"id": id_, "cpus": 48, "cpu_s": job["cpu_s"]} for id_, job in seen.items()]
        books.send(batch(times, *meters, node=node, cpus=96, cpu_s=experiment["cpu_s"], jobs=sighted))
        books.record(*(record(id_, began, ended, nodes=node, cores=48) for id_ in seen))
        jobs |= {id_: (job, len(seen) == 1, ended - began) for id_, job in seen.items()}
    billed = books.energies()
    return [
        (job["workload"], alone, billed[id_] * job["seconds_per_task"] / seconds)
        for id_, (job, alone, seconds) in jobs.items()
    ]


def moves(billed):
    """For each job that had a neighbour: |alone / beside it - 1|."""
    alone = {workload: joules for workload, is_alone, joules in billed if is_alone}
    return [abs(alone[workload] / joules - 1) for workload, is_alone, joules in billed if not is_alone]


def one_thread(books, start_s):
    """A one-thread job's energy alone, over its energy on a full node, at the powers that the server's authors give."""
    times, runs = [start_s, start_s + 600], {}
    for node, watts, jobs in (("lone", 112, {"alone": 1}), ("full", 357, {"crowded": 1, "others": 95})):
        sighted = [{"id": id_, "cpus": busy, "cpu_s": [0, 600 * busy]} for id_, busy in jobs.items()]
        used = [0, 600 * sum(jobs.values())]
        books.send(batch(times, meter("cpu", [0, 600 * watts]), node=node, cpus=96, cpu_s=used, jobs=sighted))
        runs |= {id_: record(id_, *times, nodes=node, cores=busy) for id_, busy in jobs.items()}
    books.record(*runs.values())
    billed = books.energies()
    return billed["alone"] / billed["crowded"]


def _new_site(directory):
    books = Books(f"sqlite:///{tempfile.mkdtemp(dir=directory)}/books.db", Path(directory))
    books.db.migrate()
    books.apply(machine=SERVER)
    return books


def _show(what, found):
    print(f"{what}: {len(found)} jobs, median {np.median(found):.1%}, 90th percentile {np.percentile(found, 90):.1%}")


if __name__ == "__main__":
    every = experiments()
    with tempfile.TemporaryDirectory() as directory:
        books = _new_site(directory)
        _show("All experiments", moves(replay(books, every)))
        print("Floor:", books.part("n0x0-0")["floor"], f"One thread: {one_thread(books, APART_S):.2f} times")
        books.close()
        names, unseen = sorted(set().union(*map(workloads, every))), []
        for half in (set(names[::2]), set(names[1::2])):
            books = _new_site(directory)
            replay(books, [e for e in every if not workloads(e) & half])
            with mock.patch("joulebook.books.settlement.floors._new_floors", return_value=[]):
                unseen += moves(replay(books, [e for e in every if workloads(e) <= half], APART_S))
            books.close()
        _show("With a floor learned from the other four workloads", unseen)
