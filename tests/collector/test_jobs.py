import shutil

import pytest

from joulebook_collector.hooks import Event
from joulebook_collector.jobs import Jobs
from joulebook_collector.sensors.base import Sample

from .fake_node import LAYOUTS, write
from .rig import T0, Rig


def start(job_id, attempt=0, gpus=(), on_time=True):
    return Event("start", job_id, attempt, list(gpus), on_time)


def end(job_id, attempt=0, on_time=True):
    return Event("end", job_id, attempt, [], on_time)


def listed(rig):
    return [[job.id for job in reading.jobs] for reading in rig.readings]


def test_the_node_s_busy_time_leaves_out_idle_iowait_steal_and_a_second_guest(node):
    rig = Rig(node)
    write(node.root / "proc/stat", "cpu  0 0 0 0 0 0 0 0 0 0\ncpu0 0\ncpu1 0\nintr 1")
    rig.read(0)
    write(node.root / "proc/stat", "cpu  100 200 400 9000 9000 800 1600 9000 50 50\ncpu0 0\ncpu1 0\nintr 1")
    node.set_memory_used_gb(2.5)
    rig.read(20)
    (batch,) = rig.batches
    assert (batch["cpus"], batch["cpu_s"], batch["memory_used_gb"]) == (2, [0, 31], [1, 2.5])
    assert batch["meters"] == batch["jobs"] == []


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_one_job(node, layout):
    job = node.add_job(7, cpus="0-1,4,6-7", memory_gb=2, layout=layout)
    rig = Rig(node)
    rig.read(0)
    job.add_cpu_s(12.5), job.set_memory_used_gb(1.5)
    assert rig.read(10).problems == []
    expected = {"id": "7", "cpus": 5, "memory_gb": 2, "cpu_s": [0, 12.5], "memory_used_gb": [0, 1.5]}
    assert rig.batches[0]["jobs"] == [expected]


@pytest.mark.parametrize("layout", ["v1", "v2"])
def test_an_unconstrained_job_does_not_claim_the_whole_node(node, layout):
    node.add_job(7, layout=layout)
    rig = Rig(node)
    rig.read(0), rig.read(10)
    assert rig.job("7").keys() == {"id", "cpu_s", "memory_used_gb"}


def test_the_freezer_alone_shows_a_job_but_no_use(node):
    (node.root / "sys/fs/cgroup/freezer/slurm_n1/uid_5/job_7/step_batch").mkdir(parents=True)
    rig = Rig(node)
    rig.read(0), rig.read(10)
    assert rig.job("7") == {"id": "7"}


def test_an_unknown_layout_is_reported(node):
    node.add_job(7)
    (node.root / "sys/fs/cgroup/system.slice/slurmstepd.scope/alloc-8").mkdir()
    sample = Rig(node).read(0)
    assert list(sample.usage) == ["7"]
    assert [p.what for p in sample.problems] == ["unknown cgroup layout: /system.slice/slurmstepd.scope/alloc-8"]


def test_a_job_whose_cgroup_is_never_found_is_reported(node):
    rig = Rig(node)
    assert rig.read(0, start("7")).problems == []
    assert "no cgroup" in rig.read(70).problems[0].what


def test_a_user_s_own_cgroups_and_titles_make_no_job(node):
    mount = node.root / "sys/fs/cgroup"
    (mount / "user.slice/user-5.slice/user@5.service/slurmstepd.scope/job_9").mkdir(parents=True)
    write(mount / "system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0/cgroup.procs", 55)
    write(node.root / "proc/55/cmdline", "slurmstepd: [9.0]")
    assert Rig(node).read(0).usage == {}


def test_a_requeued_job_s_new_sluid_beats_the_one_left_behind(node):
    node.add_job(7, layout="sluid").add_cpu_s(500)
    rig = Rig(node)
    rig.read(0)
    node.add_job(7, layout="sluid").add_cpu_s(3)
    assert rig.read(10).usage["7"].cpu_s == 3


def test_a_job_counts_from_zero_at_its_prolog_and_is_null_once_its_cgroup_is_gone(node):
    rig = Rig(node)
    rig.read(0)
    rig.read(4, start("7", attempt=2))
    job = node.add_job(7, cpus="0-1")
    job.add_cpu_s(11)
    rig.read(10)
    job.remove()
    rig.read(13, end("7"))
    rig.read(20)
    assert rig.job("7") == {
        "id": "7",
        "attempt": 2,
        "start": T0 + 4,
        "end": T0 + 13,
        "cpus": 2,
        "gpus": [],
        "cpu_s": [None, 0, 11, None, None],
        "memory_used_gb": [None, None, 0, None, None],
    }


def test_a_cgroup_left_behind_is_not_listed_after_the_epilog_even_across_a_restart(node, tmp_path):
    node.add_job(1)
    rig = Rig(node)
    rig.read(0, start("1"))
    rig.read(100, end("1"), start("2"))
    node.add_job(2)
    rig.read(150)
    rig.jobs.save(tmp_path / "jobs.json")
    rig.jobs = Jobs(node.root)
    rig.jobs.load(tmp_path / "jobs.json")
    rig.read(200)
    assert listed(rig) == [["1"], ["1", "2"], ["2"], ["2"]]
    assert rig.job("2")["start"] == T0 + 100


def test_a_requeued_job_is_two_attempts(node):
    job = node.add_job(7)
    rig = Rig(node)
    rig.read(0, start("7"))
    job.add_cpu_s(5)
    rig.read(10, end("7", attempt=1))
    rig.read(20, start("7", attempt=1))
    job.add_cpu_s(8)
    rig.read(30, end("7", attempt=1))
    runs = [(j["attempt"], j["start"], j["end"], j["cpu_s"]) for b in rig.batches for j in b["jobs"]]
    assert runs == [(0, T0, T0 + 10, [0, 5]), (1, T0 + 20, T0 + 30, [None, 0, 8])]


def test_late_announcements_give_gpus_but_claim_no_instant(node):
    gpu = node.add_gpu()
    node.add_job(8)
    rig = Rig(node)
    late = {"on_time": False}
    rig.read(0, start("7", gpus="0", **late), start("8", **late), end("8", **late))
    rig.read(10)
    assert rig.batches[0]["jobs"] == [{"id": "7", "attempt": 0, "gpus": [gpu.uuid]}]


def test_a_repeated_announcement_changes_nothing(node):
    rig = Rig(node)
    rig.read(0, start("7"))
    rig.read(10, start("7", on_time=False))
    rig.read(20, end("7"))
    rig.read(30, end("7", on_time=False))
    assert (rig.job("7")["start"], rig.job("7")["end"]) == (T0, T0 + 20)


def test_an_epilog_without_a_prolog_still_marks_the_end(node):
    node.add_job(7)
    rig = Rig(node)
    rig.read(0), rig.read(10, end("7")), rig.read(20)
    assert listed(rig) == [["7"], ["7"], []]
    assert rig.job("7")["end"] == T0 + 10
    assert "start" not in rig.job("7")


def test_without_an_epilog_a_job_goes_with_its_cgroup_or_a_day_later_if_announced(node):
    node.add_job(1), node.add_job(2)
    rig = Rig(node)
    rig.read(0, start("2"), start("3"))
    shutil.rmtree(node.root / "sys/fs/cgroup")
    rig.read(10), rig.read(90_000)
    assert [sorted(ids) for ids in listed(rig)] == [["1", "2", "3"], ["2", "3"], ["3"]]


def test_announcements_that_never_end_are_bounded(node):
    jobs = Jobs(node.root).update(T0, [start(str(n)) for n in range(3000)], Sample())
    assert [job.id for job in jobs] == [str(n) for n in range(952, 3000)]


def test_jobs_stay_listed_while_the_cgroups_cannot_be_read(node):
    node.add_job(7, cpus="0")
    rig = Rig(node)
    rig.read(0)
    (job,) = rig.jobs.update(T0 + 10, [], Sample())
    assert (job.id, job.cpus, job.cpu_s) == ("7", 1, None)


def test_a_damaged_state_file_is_reported_and_passed_over(node, tmp_path, caplog):
    (tmp_path / "jobs.json").write_text('{"announced": [[')
    jobs = Jobs(node.root)
    jobs.load(tmp_path / "jobs.json")
    assert jobs.update(T0, [], Sample()) == []
    assert "cannot read" in caplog.text
