"""PBS and Torque accounting logs, in a few lines of our own."""

import pytest

from tests.databases import briefly_on
from tests.harness import GPUS, KWH, T0, batch, joules, meter

pytestmark = briefly_on("sqlite")
H = 3600
PRO = {
    "user": "ada",
    "group": "staff",
    "account": '"physics"',
    "project": "_pbs_project_default",
    "jobname": "sim",
    "queue": "main",
    "start": T0,
    "exec_host": "n1/0*8",
    "exec_vnode": "(n1:ncpus=8)",
    "Resource_List.ncpus": 8,
    "Resource_List.place": "scatter:shared",
    "end": T0 + H,
    "Exit_status": 0,
    "resources_used.walltime": "01:00:00",
    "run_count": 1,
}


def line(id="1", type="E", fields=None):
    pairs = " ".join(f"{key}={value}" for key, value in (PRO | (fields or {})).items() if value is not None)
    return f"01/01/2026 01:00:00;{type};{id}.server;{pairs}\n"


def load(books, *lines, options=()):
    return books.run("import", "jobs", books.file("".join(lines)), *options)


def test_ends_and_reruns_count_and_events_and_an_arrays_parent_do_not(books):
    books.apply()
    again = {"start": T0 + 2 * H, "end": T0 + 4 * H, "resources_used.walltime": "03:00:00", "run_count": 2}
    events = [line(1, "Q"), line(1, "S"), "01/01/2026 01:00:00;A;9.server;Job deleted; of a dependency\n"]
    array = [line("2[]"), line("2[0]"), line("2[1]"), "01/01/2026 01:00:00;R;3.server;\n"]
    for _ in range(2):
        assert load(books, *events, line(1, "R"), line(1, "E", again), *array).status == 0
    runs = sorted((run["job_id"], run["core_hours"], run["project"]) for run in books.json("jobs"))
    assert runs == [("1", 8, "physics"), ("1", 16, "physics"), ("2[0]", 8, "physics"), ("2[1]", 8, "physics")]


@pytest.mark.parametrize(
    ("field", "value"),
    [("x-joules", KWH), ("resources_used.x-joules", KWH), ("x-joules:kWh", 1), ("x-joules:Wh", 1000)],
)
def test_the_nodes_energy_counts_only_for_an_exclusive_run(books, field, value):
    books.apply()
    used = {"resources_used.x-joules": value, "resources_used.x-joules-init": 5, "resources_used.cput": "04:00:00"}
    alone = used | {"Resource_List.place": "scatter:exclhost"}
    one_vnode = used | {"Resource_List.place": "excl", "exec_vnode": "(n1[0]:ncpus=8)"}
    load(books, line(1, "E", alone), line(2, "E", used), line(3, "E", one_vnode), options=["--energy-field", field])
    # An eighth of 160 W idle, and four busy cores at 7.5 W.
    assert books.energies() == joules({"1": KWH, "2": 50 * H, "3": 50 * H})


def test_a_prologue_is_the_runs_but_a_suspension_or_an_impossible_figure_is_not(books):
    books.apply()
    alone = {"resources_used.joules": KWH, "Resource_List.place": "excl"}
    changes = {"resources_used.walltime": "00:58:00"}, {"end": T0 + 4 * H}, {"resources_used.joules": 100 * KWH}
    load(books, *(line(id, "E", alone | c) for id, c in enumerate(changes)), options=["--energy-field", "joules"])
    assert books.energies() == joules({"0": KWH, "1": KWH / 4, "2": 640 * H})


def test_an_energy_field_that_is_not_named_or_not_there_is_pointed_out(books):
    books.apply()
    log = line(fields={"resources_used.x-energy": 5})
    assert "only if --energy-field names one" in load(books, log).err
    assert "no record has resources_used.x-enrgy" in load(books, log, options=["--energy-field", "x-enrgy"]).err
    assert "got 'x-energy:cal'" in load(books, log, options=["--energy-field", "x-energy:cal"]).err


@pytest.mark.parametrize(
    ("fields", "cores", "gpus"),
    [
        ({"exec_host": "n1/0+n1/1+n2/0"}, 3, 0),
        ({"exec_host": "n-1/0-3,7+n-2/0-7", "exec_gpus": "n-1-gpu/0+n-2-gpu/0-1"}, 13, 3),
        ({"exec_host": None, "Resource_List.nodes": "2:ppn=8:gpus=1:fast+n7:ppn=2"}, 18, 2),
    ],
)
def test_torques_cores_come_from_its_hosts(books, fields, cores, gpus):
    books.apply(machine=GPUS)
    load(books, line(fields={"exec_vnode": None, "Resource_List.ncpus": 1, "account": None} | fields))
    run = books.runs()["1"]
    assert (run["core_hours"], run["gpu_hours"], run["project"]) == (cores, gpus, "staff")


def test_a_run_finds_its_readings_under_the_id_with_the_server(books):
    books.apply()
    job = {"id": "1.server", "cpus": 8, "cpu_s": [0, 8 * H]}
    books.send(batch([0, H], meter("node", [0, 400 * H]), cpus=64, cpu_s=[0, 32 * H], jobs=[job]))
    load(books, line(), line().replace("1.server", "1"))
    # An eighth of 160 W idle, and a quarter of the 240 W above it.
    assert (books.energies(), len(books.json("jobs"))) == (joules({"1": 80 * H}), 1)
    assert books.json("explain", "1") == books.json("explain", "1.server")


def test_a_quoted_value_hides_what_is_in_it(books):
    books.apply()
    load(books, line(fields={"account": '"big lab"', "jobname": "'x; user=bob Resource_List.ncpus=1'"}))
    run = books.runs()["1"]
    assert (run["user"], run["project"], run["core_hours"]) == ("ada", "big lab", 8)


def test_a_day_on_which_nothing_ended(books):
    books.apply()
    assert load(books, line(1, "Q"), options=["--energy-field", "x"]).out.startswith("0 records stored")


def test_vnodes_say_what_a_job_held_and_hosts_lose_their_domain(books):
    books.apply(machine=GPUS)
    held = {"exec_host": "n1.example.org/0*8+n2.example.org/0*8", "exec_vnode": "(n1:ncpus=8:ngpus=2)+(n2:ncpus=8)"}
    load(books, line(fields=held | {"Resource_List.ncpus": 16, "Resource_List.nodes": "2:ncpus=8"}))
    assert [books.runs()["1"][key] for key in ("core_hours", "gpu_hours", "nodes")] == [16, 2, "n1,n2"]
