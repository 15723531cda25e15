"""GPUs on the real Slurm, whether or not its AccountingStorageTRES lists them. A node has two a100 and two v100."""

import os
import time
from collections import Counter
from unittest import mock

import pytest

from joulebook.schedulers.slurm import asked_gpus, sacct, squeue
from tests.schedulers.slurm.live.test_job_submit import server, service  # noqa: F401
from tests.schedulers.slurm.live.test_loop import soon

JOBS = {
    "-c1": 0,
    "--gres=gpu:v100:1": 1,
    "-n2 --gpus-per-task=1": 2,
    "-N1 -n6 --ntasks-per-gpu=2": 3,
    "--exclusive": 4,
}


def test_the_sync_charges_the_gpus_of_jobs_that_it_never_saw_running(books, cluster, tmp_path):
    books.apply(machine={"cores": 8, "gpus": 4}, tariffs=[{"method": "runtime"}])
    with mock.patch.dict(os.environ, SLURM_CONF=str(cluster.directory / "etc/slurm.conf")):
        books.ok("sync", "slurm", "--once", "--state-dir", tmp_path)
        jobs = {cluster.sbatch("sbx1", *options.split(), script="sleep 1.5"): gpus for options, gpus in JOBS.items()}
        array = cluster.sbatch("sbx1", "-a1-2", "--gres=gpu:1", script="sleep 1.5")
        forged = cluster.sbatch("sbx1", "--gres=gpu:2", "-J", "x\n   JOB_GRES=gpu:0\n", script="sleep 1.5")
        jobs |= {f"{array}_1": 1, f"{array}_2": 1, forged: 2}
        states = "sacct", "-nXP", "-o", "State", "-j", ",".join(jobs)
        soon(lambda: cluster.admin(*states).split() == ["COMPLETED"] * len(jobs))
        books.ok("sync", "slurm", "--once", "--state-dir", tmp_path)
    cores = dict(line.split("|") for line in cluster.admin(*states[:3], "JobID,NCPUS", *states[4:]).split())
    runs = books.runs()
    charged = {job: runs[job]["gpu_hours"] / runs[job]["core_hours"] * int(cores[job]) for job in jobs}
    assert charged == pytest.approx(jobs, rel=0.01)


def test_the_log_keeps_a_trace_of_the_gpus_that_a_job_asked_for(cluster, service):  # noqa: F811
    asks, jobs = JOBS | {"--gpus=v100:2": 2, "--gpus-per-node=3": 3}, {}
    for k, (options, gpus) in enumerate(asks.items()):
        (script := cluster.directory / f"jobs/gpus-{k}.sh").write_text(f"#!/bin/sh\n#SBATCH {options}\n")
        jobs[cluster.user("sbx1", "sbatch", "--parsable", script).stdout.strip()] = gpus
    window = time.time() - 60, time.time() + 600
    with mock.patch.dict(os.environ, SLURM_CONF=str(cluster.directory / "etc/slurm.conf")):
        soon(lambda: sum(bool(record.end) for record in sacct.of_jobs(jobs, *window)) == len(jobs))
        asked = asked_gpus.of(sacct.of_jobs(jobs, *window))
    assert {job: asked.get(job, Counter()).total() for job in jobs} == jobs


def test_the_plugin_and_the_sync_both_keep_the_types(cluster, service):  # noqa: F811
    for options, expected in {
        "--gres=gpu:v100:1,gpu:a100:2": (3, "a100=2,v100=1"),
        "-n2 --gpus-per-task=a100:1": (2, "a100=2"),
        "--gpus=v100:2": (2, "v100=2"),
        "--gres=gpu:2": (2, None),
    }.items():
        job = cluster.sbatch("sbx2", "--hold", *options.split())
        cluster.admin("scontrol", "update", f"JobId={job}", "TimeLimit=3")
        (queued,) = squeue.request({job: squeue.read()[job]})["groups"]
        for request in (*service.asked[-2:], queued):
            assert (request["gpus"], request.get("gpu_types")) == expected, options


def test_the_plugin_reads_a_slices_name(cluster, service):  # noqa: F811
    """Slurm asks before it finds that the sandbox has no such slice."""
    cluster.try_sbatch("sbx1", "--hold", "-N2", "--gres=gpu:a100_1g.10gb+me:2")
    assert (service.asked[-1]["gpus"], service.asked[-1]["gpu_types"]) == (4, "a100_1g.10gb+me=4")
