"""One run is charged once under any zone, id or cluster, and its fullest record counts."""

import pytest

from joulebook.files import table
from tests.databases import only_on
from tests.harness import GPUS, KWH, MACHINE, T0, record, shared, toml

H = 3600
DENEB = MACHINE | {"cluster": "deneb"}


def dump(books, *rows, ids="JobID|JobIDRaw", user="User", options=("--cluster", "vega")):
    """Each row is ids, a start, a length and optionally a state."""
    lines = [f"{ids}|{user}|Account|State|Start|End|AllocTRES|NodeList|JobName"]
    for job, start, length, *state in rows:
        who, state = "ada" if user == "User" else 1001, state[0] if state else "COMPLETED"
        lines.append(f"{job}|{who}|p|{state}|{T0 + start}|{T0 + start + length}|cpu=64,node=1|n1|thesis")
    return books.run("import", "jobs", books.file("\n".join([*lines, ""])), *options)


def count(books):
    books.runs()
    return len(books.json("jobs"))


@pytest.mark.parametrize(("shift", "said"), [(-H, "exactly 1 h later"), (5.5 * H, "exactly 5.5 h earlier")])
def test_a_log_in_another_time_zone_stops(books, shift, said):
    books.apply()
    dump(books, ("7|7", 0, 1800))
    rows = ("8|8", 0, 99), ("7|7", int(shift), 1800)
    result = dump(books, *rows)
    assert f"line 3: job 7 is already stored by import 1, {said}" in result.err
    assert (result.status, count(books), len(books.json("imports"))) == (1, 1, 1)
    assert dump(books, *rows, options=["--force"]).status == dump(books, *rows).status == 0
    assert count(books) == 3


def test_a_copy_late_in_a_long_file_takes_the_earlier_rows_back(books, monkeypatch):
    books.apply()
    dump(books, ("70|70", 0, 1800))
    before = books.json("report")
    monkeypatch.setattr(table, "CHUNK_ROWS", 2)
    result = dump(books, *((f"{job}|{job}", 0, 99) for job in range(1, 7)), ("70|70", H, 1800))
    assert "Nothing was stored" in result.err
    assert (count(books), books.json("report"), books.json("imports")[0]["stored"] > 0) == (1, before, True)


def test_attempts_that_only_look_shifted_are_all_kept(books):
    books.apply()
    dump(books, ("7|7", 0, 1800, "REQUEUED"), ("8|8", 0, 1800), ("9|9", 0, 1800))
    rows = ("7|7", H, 1800, "REQUEUED"), ("8|8", H + 1, 1800), ("9|9", 0, 1800), ("9|9", H, 1800)
    assert (dump(books, *rows).status, count(books)) == (0, 6)


@pytest.mark.parametrize("order", [1, -1])
def test_a_task_under_its_other_id_stops_until_a_log_has_both(books, order):
    books.apply()
    first, second = [("JobIDRaw", "101"), ("JobID", "100_1")][::order]
    dump(books, (first[1], 0, H), ids=first[0])
    assert "may be its other id" in dump(books, (second[1], 0, H), ids=second[0]).err
    assert dump(books, ("100_1|101", 0, H), ("100_2|102", 0, H)).status == 0
    assert dump(books, (second[1], 0, H), ids=second[0]).status == 0
    assert count(books) == 2


@pytest.mark.parametrize(("stored", "again"), [("12", "12.server"), ("12[3]", "12_3"), ("12", "0012")])
def test_an_id_that_is_spelt_otherwise_stops(books, stored, again):
    books.apply()
    books.import_jobs(record(stored, 0, H))
    assert f"as job {stored}; spell the ids alike" in books.run("import", "jobs", books.csv(record(again, 0, H))).err


def test_the_same_runs_under_another_cluster_stop_but_the_same_ids_do_not(books):
    books.apply(more=toml("[machine.d]", DENEB))
    dump(books, ("7|7", 0, H))
    deneb = ["--cluster", "deneb"]
    assert "under cluster vega; is this the right cluster?" in dump(books, ("7|7", 0, H), options=deneb).err
    sent = books.post("runs", {"cluster": "deneb", "runs": [record(7, 0, H, cores=64), record(8, 0, H)]})
    assert (sent["stored"], [refusal["line"] for refusal in sent["refusals"]]) == (1, [1])
    assert (dump(books, ("7|7", 5, H), options=deneb).status, count(books)) == (0, 3)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"nodes": "d1"}, "ran on d1, a node of deneb"),
        ({"nodes": "x1"}, "ran on x1, which it does not list"),
        ({"cores": 128}, "has 128 cores on a node, and its nodes have at most 64"),
        ({"gpus": 1}, "has GPUs, and its nodes have none"),
    ],
)
def test_a_log_that_does_not_fit_the_cluster_stops(books, fields, said):
    books.apply(machine={"nodes": "n[1-4]"}, more=toml("[machine.d]", DENEB | {"nodes": "d[1-4]", "cores": 128}))
    command = ["import", "jobs", books.csv(record(1, 0, H, **fields), record(2, 0, H, **fields), record(3, 0, H))]
    result = books.run(*command, "--cluster", "vega")
    assert f"2 of the first 3 runs do not fit cluster vega: job 1 {said}" in result.err
    assert (result.status, count(books)) == (1, 0)
    assert books.json(*command, "--cluster", "vega", "--force")["stored"] == 3
    assert books.import_jobs(record(4, 0, H, **fields), *(record(job, 0, H) for job in range(5, 9)))["stored"] == 5


@only_on("sqlite")
def test_real_logs_of_two_clusters_import_but_not_under_each_others_name(books):
    books.apply(machine=GPUS | {"cores": 256, "gpus": 4}, more=toml("[machine.d]", DENEB | GPUS | {"cores": 8}))
    days = [shared(f"jobs/pbs/derecho-2026010{day}") for day in (1, 2)]
    assert "do not fit cluster deneb" in books.run("import", "jobs", days[0], "--cluster", "deneb").err
    for day in days:
        books.ok("import", "jobs", day, "--cluster", "vega")
    for name in ("sacct-P-X.txt", "sacct-P-D.txt", "sacct-D.json", "sacct-P-D-extern-idreuse.txt"):
        books.ok("import", "jobs", shared(f"jobs/sandbox-22.05/{name}"), "--cluster", "deneb")
    new_york = shared("jobs/sandbox-22.05/sacct-P-X-D-new-york.txt")
    assert "another time zone" in books.run("import", "jobs", new_york, "--cluster", "deneb").err
    utc = shared("jobs/sandbox-22.05/sacct-P-X-D.txt")
    assert "under cluster deneb" in books.run("import", "jobs", utc, "--cluster", "vega").err


@pytest.mark.parametrize("other", [{"end": record(0, 0, 2 * H)["end"]}, {"nodes": "n2"}, {"energy_j": 7}])
@pytest.mark.parametrize("chunk", [1, 100])
def test_distinct_rows_under_one_id_are_refused_and_never_called_known(books, monkeypatch, other, chunk):
    books.apply()
    monkeypatch.setattr(table, "CHUNK_ROWS", chunk)
    one = record(70, 0, H, energy_j=5)
    result = books.run("import", "jobs", books.csv(one, one | other))
    assert (result.status, result.out) == (1, "1 records stored, 0 already known, 1 refused.\n")
    assert "give each task its own id" in result.err


@pytest.mark.parametrize("order", [1, -1])
def test_a_poorer_record_takes_nothing_from_a_fuller_one(books, order):
    books.apply(machine=GPUS)
    full = record(1, 0, H, gpus=1, qos="high", energy_j=KWH, elapsed_s=H / 2)
    for one in [full, record(1, 0, H, user="1001", project="unassigned", nodes="")][::order]:
        books.record(one)
    run = books.runs()["1"]
    assert [run[key] for key in ("user", "project", "qos", "nodes")] == ["ada", "physics", "high", "n1"]
    assert (run["core_hours"], run["gpu_hours"], run["quality"]) == (4, 0.5, "reported")


def test_a_corrected_end_keeps_the_sizes_but_not_the_energy(books):
    books.apply(machine=GPUS)
    books.import_jobs(record(1, 0, H, gpus=2, energy_j=KWH))
    books.import_jobs(record(1, 0, 2 * H))
    assert (books.runs()["1"]["gpu_hours"], books.runs()["1"]["quality"]) == (4, "estimated")


@pytest.mark.parametrize("forgotten_first", [True, False])
def test_a_dump_with_uids_names_no_job_of_a_forgotten_person(books, forgotten_first):
    books.apply()
    dump(books, ("7|7", 0, H))
    steps = [lambda: dump(books, ("7|7", 0, H), user="UID"), lambda: books.ok("person", "forget", "ada", "--yes")]
    for step in steps[:: -1 if forgotten_first else 1]:
        step()
    assert [(run["user"], run["name"]) for run in books.json("jobs")] == [("forgotten~1", None)]
    books.ok("undo", 1, "--reason", "only the dump with UIDs is left")
    assert [run["name"] for run in books.json("jobs")] == [None]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("one", "other", "cluster", "said"),
    [
        (record(1, 17, H + 42), record(1, 2 * H, 3 * H), "vega", "another time zone"),
        (record(1, 17, H + 42), record(1, 0, H), "deneb", "the right cluster"),
        (record(1, 17, H + 42), record(1, 2 * H, 3 * H), "deneb", "the right cluster"),
        (record("100_1", 17, H + 42), record(101, 0, H), "vega", "its other id"),
        (record("100_1", 17, H), record(101, 2 * H + 17, 3 * H), "vega", "another time zone"),
        (record("100_1", 17, H), record(101, 17, H), "deneb", "the right cluster"),
        (record(12, 17, H), record("12.pbs", 2 * H + 17, 3 * H), "vega", "another time zone"),
        (record(1, 5 * H + 17, None, state="RUNNING"), record(1, 17, H, state="COMPLETED"), "vega", "time zone"),
        (record(1, 17, None), record(1, 17, H), "deneb", "the right cluster"),
    ],
)
@only_on("sqlite")
def test_a_copy_in_two_disguises_or_of_a_running_job_stops(books, order, one, other, cluster, said):
    books.apply(more=toml("[machine.d]", DENEB))
    first, second = [one, other][::order]
    books.import_jobs(first)
    assert said in books.run("import", "jobs", books.csv(second), "--cluster", cluster).err
    assert len(books.json("jobs")) == 1


def test_a_weak_sign_of_a_copy_refuses_no_run_of_the_sync_nor_one_among_many(books):
    books.apply(more=toml("[machine.d]", DENEB))
    books.import_jobs(record("100_1", 17, H), record(7, 5 * H, None))
    books.record(record(101, 2 * H + 17, 3 * H), record(7, 0, H))
    books.import_jobs(record(102, 4 * H + 17, 5 * H), record(103, 0, 99), record(104, 0, 98))
    assert count(books) == 7


@pytest.mark.parametrize("order", [1, -1])
def test_names_cut_short_and_a_missing_flag_overrule_nothing(books, order):
    books.apply()
    full = record(1, 0, H, user="alexandra", qos="priority", exclusive=True)
    for one in [full, record(1, 0, H, user="alex+", project="phys+", qos="prio+")][::order]:
        books.import_jobs(one)
    run = books.runs()["1"]
    assert [run[key] for key in ("user", "project", "qos")] == ["alexandra", "physics", "priority"]
    assert run["energy_j"] >= 160 * H  # the whole node's idle power, where 8 shared cores draw 80 W
    books.import_jobs(record(1, 0, H, user="alexandra", project="c++"))
    assert books.runs()["1"]["project"] == "c++"


def test_a_request_may_give_a_final_state_with_no_end(books):
    books.apply()
    books.record(record(1, 0, None, state="FAILED", elapsed_s=H / 2))
    assert books.runs()["1"]["core_hours"] == 4


@pytest.mark.parametrize("told_by", ["a log with both", "a run under each"])
@pytest.mark.parametrize("forgotten_first", [True, False])
def test_other_runs_under_a_forgotten_persons_uid_have_no_names(books, told_by, forgotten_first):
    books.apply()
    books.record(record(7, 0, H, cores=64, uid=1001 if told_by == "a log with both" else None))
    if told_by == "a run under each":
        dump(books, ("7|7", 0, H), user="UID")
    steps = [lambda: dump(books, ("8|8", 9, H), user="UID"), lambda: books.ok("person", "forget", "ada", "--yes")]
    for step in steps[:: -1 if forgotten_first else 1]:
        step()
    books.record(record(9, 0, H, user="1002", name="kept"))
    assert {run["job_id"]: run["name"] for run in books.json("jobs")} == {"7": None, "8": None, "9": "kept"}


def sacct(books, start, end, **more):
    row = {"JobID": 5, "User": "ada", "Account": "p", "State": "COMPLETED", "Start": T0 + start, "End": T0 + end}
    row |= {"ElapsedRaw": end - start, "AllocTRES": "cpu=64,node=1", "NodeList": "n1"} | more
    row = {name: str(value) for name, value in row.items() if value is not None}
    return books.run("import", "jobs", books.file(f"{'|'.join(row)}\n{'|'.join(row.values())}\n"), "--cluster", "vega")


def test_a_record_with_poorer_times_or_names_changes_nothing(books):
    books.apply()
    sacct(books, 17, 3 * H + 45, ElapsedRaw=2 * H, ConsumedEnergyRaw=3_600_000)
    whole = books.runs()
    poorer = [
        (0, 3 * H, {"User": "1001"}),
        (0, 3 * H + 60, {"User": "ad+"}),
        (17, 0, {"End": None, "ElapsedRaw": 2 * H}),
        (17, H, {}),
        (H, 2 * H, {}),
        (2 * H, 3 * H + 45, {"ConsumedEnergyRaw": 3_600_000}),
        (17, 3 * H + 45, {"ElapsedRaw": 2 * H, "User": "NA", "Account": "NA"}),
    ]
    for start, end, more in poorer:
        assert (sacct(books, start, end, **more).status, books.runs()) == (0, whole), (start, end, more)
    sacct(books, 17, H + 9)  # a correction
    assert books.runs()["5"]["end"][11:19] == "01:00:09"


def test_a_copy_is_found_however_it_spells_its_nodes_user_and_state(books):
    books.apply(more=toml("[machine.other]", DENEB))
    books.json("import", "jobs", books.csv(record(5, 17, 1000, nodes="n[1-2]", state="completed")), "--cluster", "vega")
    for other in [{"nodes": "n2,n1"}, {"nodes": "n1.hpc.org,n2.hpc.org"}, {"user": "ADA"}, {"state": "failed"}]:
        for cluster, shift in [("deneb", 0), ("vega", H)]:
            copy = record(5, 17 + shift, 1000 + shift, nodes="n[1-2]") | other
            assert "already stored" in books.run("import", "jobs", books.csv(copy), "--cluster", cluster).err, other
    elsewhere = books.csv(record(5, 17, 1000, nodes="n1,n3"))
    assert books.run("import", "jobs", elsewhere, "--cluster", "deneb").status == 0


@pytest.mark.parametrize(("state", "cleaning"), [("PREEMPTED", 40), ("COMPLETED", 0)])
def test_a_shifted_copy_is_told_from_an_equally_long_requeue_by_its_submission(books, state, cleaning):
    books.apply()
    # Each attempt waits as long, so that all its times are an hour after those of the one before.
    sacct(books, 12, 1500, State=state, Submit=T0 + 1500 + cleaning - H)
    copy = sacct(books, 12 + 2 * H, 1500 + 2 * H, State=state, Submit=T0 + 1500 + cleaning + H)
    assert "exactly 2 h earlier" in copy.err
    for hour in (1, -1, 2):
        at = hour * H
        assert sacct(books, 12 + at, 1500 + at, State=state, Submit=T0 + 1500 + cleaning - H + at).status == 0
    assert count(books) == 4


def test_a_preempted_run_with_no_submission_is_a_copy_if_another_job_has_its_shift(books):
    books.apply()

    def log(shift):
        return [record(5, 12 + shift, 1500 + shift, state="preempted"), record(6, 9 + shift, 700 + shift)]

    books.import_jobs(*log(0))
    runs = [*log(H), record(7, 0, H)]
    assert (books.post("runs", {"cluster": "vega", "runs": runs})["refused"], count(books)) == (2, 3)
