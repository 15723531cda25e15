import pytest

from .fake_node import GIB, write
from .rig import Rig


def v1_job(node, name, cpu_s, tree="pbs_jobs.service/jobid"):
    mount = node.root / "sys/fs/cgroup"
    write(mount / f"cpu,cpuacct/{tree}/{name}/cpuacct.usage", cpu_s * 10**9)
    write(mount / f"cpuset/{tree}/cpuset.cpus", "0-7")
    write(mount / f"cpuset/{tree}/{name}/cpuset.cpus", "2-4")
    write(mount / f"memory/{tree}/{name}/memory.limit_in_bytes", 4 * GIB)
    write(mount / f"memory/{tree}/{name}/memory.usage_in_bytes", GIB)


def v2_job(node, name):
    write(node.root / f"sys/fs/cgroup/pbs_jobs.service/jobs/{name}/cpu.stat", "usage_usec 2500000")


@pytest.mark.parametrize("tree", ["pbs_jobs.service/jobid", "pbspro.service/jobid"])
@pytest.mark.parametrize("job_id", ["4519896.desched1", "12[3].server", "7.pbs-1.example.org"])
def test_a_job_has_the_id_of_the_accounting_log(node, job_id, tree):
    rig = Rig(node)
    for second, cpu_s in [(0, 5), (10, 32)]:
        v1_job(node, job_id, cpu_s, tree)
        assert rig.read(second).problems == []
    assert rig.job(job_id) == {"id": job_id, "cpus": 3, "memory_gb": 4, "cpu_s": [0, 27], "memory_used_gb": [1, 1]}


def test_an_orphan_is_no_job(node):
    v1_job(node, "8.server.orphan", 5)
    sample = Rig(node).read(0)
    assert (sample.usage, sample.problems) == ({}, [])


def test_a_job_s_processes_show_its_gpu(node):
    v1_job(node, "12[3].server", 5)
    gpu, rig = node.add_gpu(), Rig(node)
    gpu.update(processes=[(node.add_process("4:memory:/pbs_jobs.service/jobid/12[3].server"), 50)])
    rig.read(0), rig.read(10), rig.read(20)
    *_, before, after = rig.job("12[3].server")["gpu_s"][gpu.uuid]
    assert after - before == 5


@pytest.mark.parametrize(("name", "job_id"), [("90", "90.server"), ("90.1", "90.server"), ("12.3", "12[3].server")])
def test_a_v2_name_is_completed_from_the_mom_s_files(node, name, job_id):
    write(node.root / "etc/pbs.conf", "PBS_SERVER=other\nPBS_HOME=/srv/pbs")
    for file in ("90.server.JB", "90.server.SC", "901.server.JB", "12[3].server.JB"):
        write(node.root / "srv/pbs/mom_priv/jobs" / file, "")
    v2_job(node, name)
    assert {key: usage.cpu_s for key, usage in Rig(node).read(0).usage.items()} == {job_id: 2.5}


def test_a_v2_name_that_fits_two_jobs_is_reported_and_not_guessed(node):
    for file in ("12[1].server.JB", "12[2].server.JB"):
        write(node.root / "var/spool/pbs/mom_priv/jobs" / file, "")
    v2_job(node, "12.2")
    sample = Rig(node).read(0)
    assert (sample.usage, "cannot tell which PBS job" in sample.problems[0].what) == ({}, True)
