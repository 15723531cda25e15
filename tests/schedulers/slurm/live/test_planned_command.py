"""The commands of the Plan page and of `quote`, given to a shell and the real sbatch."""

import html
import re
from datetime import timedelta

import pytest

from joulebook.support import clock
from tests.harness import MACHINE, T0, toml
from tests.schedulers.slurm.live.cluster import Cluster
from tests.schedulers.slurm.live.test_loop import soon
from tests.signing_in import signed_in

H = 3600
NAME = 'it\'s "$(mine)"; ü*'


@pytest.fixture
def submit(books, slurm):
    """Runs a command as sbx2, whose default account is not biology, and gives what Slurm then shows of the job."""
    cluster, jobs = Cluster(slurm), []
    books.apply(machine={"cores": 8, "gpus": 4, "memory_gb": 15, "partitions": ["main"], "nodes": "n[1-3]"})
    books.ok("member", "biology", "sbx2")

    def submitted(command):
        done = cluster.user("sbx2", "sh", "-c", command)
        assert done.returncode == 0, (command, done)
        jobs.append(re.match(r"Submitted batch job (\d+)", done.stdout)[1])
        return jobs[-1], cluster.admin("scontrol", "show", "job", jobs[-1])

    yield submitted
    if jobs:
        cluster.admin("scancel", "--quiet", *jobs)


@pytest.fixture
def script(slurm):
    """Its own options must give way to the command's."""
    path = slurm / "jobs/planned job.sh"
    options = "#SBATCH -n1 -c3 -t9 -A physics -J old -o planned-%j.out"
    path.write_text(f'#!/bin/sh\n{options}\necho "$SLURM_JOB_NAME|$SLURM_CPUS_ON_NODE|$SLURM_GPUS_ON_NODE|$1"\n')
    path.chmod(0o644)
    return path


def planned(books, **form):
    page = signed_in(books, "sbx2").get(f"{books.url}/plan", params=form)
    return html.unescape(re.search(r"<textarea[^>]*>(.*?)</textarea>", page.text)[1])


def output(slurm, job):
    path = slurm / f"jobs/planned-{job}.out"
    return soon(lambda: path.exists() and path.read_text())


def test_the_pages_command_runs_the_job_that_was_planned(books, slurm, submit, script):
    form = {"cores": 4, "gpus": 2, "memory_gb": 1.5, "hours": 1.5, "qos": "normal", "name": NAME, "script": script}
    job, shown = submit(planned(books, **form))
    for said in ("Account=biology", "QOS=normal", "Partition=main", "TimeLimit=01:30:00", "MinMemoryNode=1.50G"):
        assert said in shown.split()
    assert output(slurm, job) == f"{NAME}|4|2|\n"


def test_the_pages_command_waits_for_the_best_start(books, submit, script):
    now = clock.now() // 1000 // H * H - T0
    books.import_grid((now - H, now + 5 * H, 400), (now + 5 * H, now + 30 * H, 100))
    best = clock.moment((T0 + now) * 1000) + timedelta(hours=5)
    _, shown = submit(
        planned(books, cores=8, cores_per_task=4, hours=1, within=24, tasks=3, exclusive="on", script=script)
    )
    for said in (f"EligibleTime={best:%Y-%m-%dT%H:%M:%S}", "ArrayTaskId=0-2", "NumTasks=2", "CPUs/Task=4"):
        assert said in shown.split()
    assert re.search(r"OverSubscribe=NO\b", shown)


def test_the_command_of_quote_runs_the_users_script(books, slurm, submit, script):
    (option,) = books.json("quote", "--user=sbx2", "--project=biology", "-G1", "-J", NAME, script, "a $b")["options"]
    job, shown = submit(option["command"])
    assert {"Account=biology", "TimeLimit=00:09:00"} <= set(shown.split())
    assert output(slurm, job) == f"{NAME}|3|1|a $b\n"


def test_a_script_for_another_machines_nodes_and_cards_runs_here(books, slurm, submit, script):
    here = {"cores": 8, "gpus": 4, "memory_gb": 15, "partitions": ["main"], "nodes": "n[1-3]"}
    books.apply(machine=here, more=toml("[machine.x]", MACHINE | here | {"partitions": ["x"], "nodes": "x1"}))
    script.write_text(script.read_text().replace("-J old", "-J old -w x1 --gres=gpu:h200:2"))
    option, _ = books.json("quote", "--user=sbx2", "--project=biology", script)["options"]
    job, _ = submit(option["command"])
    assert output(slurm, job) == "old|3|2|\n"
