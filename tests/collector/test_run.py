"""The real process, with the real hooks and HTTP."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from .fake_node import write
from .fake_service import check, gain, listings, metered_j
from .harness import wait_for

PACKAGE = "intel-rapl:0/package-0"
YEAR_S = 365 * 86400


@pytest.fixture
def package(node):
    return node.add_rapl("intel-rapl:0", "package-0", range_uj=None)


@pytest.fixture
def set_clock(node):
    """Moves the collector's wall clock by so many seconds from the true time."""
    offset = node.root / "clock"
    write(offset, 0)
    with (node.root / "python/sitecustomize.py").open("a") as file:
        file.write("import pathlib, time\n")
        file.write(f"time.time = lambda true=time.time: true() + float(pathlib.Path({str(offset)!r}).read_text())\n")
    return lambda seconds: write(offset, seconds)


def test_two_short_jobs_that_each_see_gpu_0_are_metered_between_their_hooks(collector, node, service, package):
    slow, fast = node.add_gpu(), node.add_gpu()
    collector.start()
    slow.add(77), package.add(55)
    collector.prolog(1, "0", CUDA_VISIBLE_DEVICES="0")
    collector.prolog(2, "1", CUDA_VISIBLE_DEVICES="0")
    cgroup = node.add_job(1, cpus="0-1")
    slow.add(1000), fast.add(2500), package.add(400), node.add_cpu_s(6), cgroup.add_cpu_s(5.5)
    collector.epilog(1, "0")
    slow.add(33)
    collector.epilog(2, "1")
    wait_for(lambda: len(service.batches) == 2)  # pushed because they ended

    (one,), two = listings(service.batches, "1"), listings(service.batches, "2")[-1]
    assert metered_j(service.batches, *one["gpus"], one["start"], one["end"]) == 1000
    assert metered_j(service.batches, *two["gpus"], two["start"], two["end"]) == 2500
    assert metered_j(service.batches, PACKAGE, one["start"], one["end"]) == 400
    assert (one["cpus"], one["cpu_s"], gain(service.batches[0]["cpu_s"])) == (2, [None, 0, None, 5.5], 6)
    assert [one["start"], two["start"], one["end"]] == service.batches[0]["t"][1:]


def test_a_burst_of_hooks_loses_no_job(collector, service):
    collector.start()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: (collector.prolog(n), collector.epilog(n)), range(16)))
    collector.stop()
    jobs = [listings(service.batches, str(n))[-1] for n in range(16)]
    assert all(job["start"] < job["end"] for job in jobs)


def test_a_machine_without_sensors_sends_its_real_cpu_time(collector, node, service):
    (node.root / "proc/stat").unlink()
    (node.root / "proc/stat").symlink_to("/proc/stat")
    collector.start("--interval", 0.05, "--push-interval", 0.2)
    end = time.process_time() + 0.3
    while time.process_time() < end:
        pass
    wait_for(lambda: len(service.batches) >= 2)
    collector.stop()
    batches = check(service.batches)
    assert all(a["t"][-1] == b["t"][0] for a, b in zip(batches, batches[1:]))
    assert all(batch["meters"] == [] and batch["node"] == "n1" for batch in batches)
    assert sum(gain(batch["cpu_s"]) for batch in batches) >= 0.15


def test_sigterm_takes_a_last_reading_and_pushes(collector, service, package):
    collector.start()
    package.add(120)
    collector.stop()
    assert metered_j(service.batches, PACKAGE) == 120


def test_sigterm_does_not_wait_for_a_silent_service(collector, node, service, package):
    node.shorten("sender", "LAST_TRY_S", 10)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        collector.start("--url", f"http://127.0.0.1:{silent.getsockname()[1]}")
        package.add(120)
        start = time.monotonic()
        collector.stop()
        assert time.monotonic() - start < 3
    collector.start()
    wait_for(lambda: service.batches)
    assert metered_j(service.batches, PACKAGE) == 120


def test_a_kill_loses_only_what_came_after_the_last_reading(collector, node, service, package):
    gpu = node.add_gpu()
    collector.start()
    collector.prolog(1, "0")
    package.add(100)
    collector.prolog(2)
    package.add(7)
    collector.kill()
    collector.epilog(2)
    collector.prolog(3, "0")
    collector.start()
    package.add(50)
    collector.epilog(1, "0")
    collector.stop()
    assert metered_j(service.batches, PACKAGE) == 150
    before, after = listings(service.batches, "1")
    assert (after["start"], after["gpus"]) == (before["start"], [gpu.uuid])
    assert after["end"] in check(service.batches)[1]["t"]
    assert len(listings(service.batches, "2")) == 1
    assert listings(service.batches, "3")[-1] == {"id": "3", "attempt": 0, "gpus": [gpu.uuid]}


def test_kills_at_any_moment_leave_batches_that_never_overlap(collector, node, service):
    gpu = node.add_gpu()
    gpu.draw(100)
    for readings in (2, 3, 5):
        collector.start("--interval", 0.004, "--push-interval", 0.01)
        collector.await_readings(readings)
        collector.kill()
    collector.start()
    collector.stop()
    assert sum(len(batch["t"]) - 1 for batch in check(service.batches)) >= 2 + 3 + 5 + 1
    assert list(collector.spool.glob("*/*.json")) == []


def test_an_outage_is_made_good(collector, service, package):
    service.refuse = lambda batch: (503, {}, {})
    collector.start("--interval", 0.05, "--push-interval", 0.1)
    for _ in range(3):
        package.add(100)
        collector.await_readings()
    assert (bool(service.attempts), service.batches) == (True, [])
    service.refuse = lambda batch: None
    assert wait_for(lambda: metered_j(list(service.batches), PACKAGE) == 300)


def test_a_hanging_gpu_stops_neither_the_other_meters_nor_the_hooks_nor_the_exit(collector, node, service, package):
    gpu, neighbour = node.add_gpu(), node.add_gpu()
    collector.start()
    gpu.update(hang=True)
    collector.prolog(1, "0,1")
    package.add(100), neighbour.add(70)
    collector.epilog(1, "0,1")
    collector.stop()
    (job,) = listings(service.batches, "1")
    assert metered_j(service.batches, PACKAGE, job["start"], job["end"]) == 100
    assert [meter["energy_j"] for meter in service.batches[0]["meters"][1:]] == [[0, None, None], [0, 0, 70]]
    assert job["gpus"] == [gpu.uuid, neighbour.uuid]
    assert collector.log_file.read_text().count("sensor does not answer") == 1


def work(collector, package, job_id, joules):
    """Run a job; return the true times between which it lay."""
    before = time.time()
    collector.prolog(job_id)
    package.add(joules)
    collector.epilog(job_id)
    return before, time.time()


def assert_timed(service, job_id, joules, before, after):
    job = listings(service.batches, str(job_id))[-1]
    assert before - 1 < job["start"] < job["end"] < after + 1
    assert metered_j(service.batches, PACKAGE, job["start"], job["end"]) == joules


def test_whoami_is_asked_after_a_start_and_after_a_clock_step_only(collector, service, package, set_clock):
    collector.start()
    for job_id, offset_s in enumerate([0, 0, 60, 60], 1):
        set_clock(offset_s)
        work(collector, package, job_id, 100)
        wait_for(lambda count=job_id: len(service.batches) == count and not list(collector.spool.glob("queue/*.json")))
    assert service.requests == ["GET", "POST", "POST", "GET", "POST", "POST"]


def test_a_clock_that_goes_wrong_changes_no_stamp_even_across_a_restart(collector, service, package, set_clock):
    collector.start()
    spans = [work(collector, package, 0, 100)]
    wait_for(lambda: service.batches)
    for job_id, offset_s in enumerate([-3600, 3600, -YEAR_S], 1):
        set_clock(offset_s)
        spans.append(work(collector, package, job_id, 100))
    collector.stop()
    collector.start()
    spans.append(work(collector, package, 4, 100))
    collector.stop()
    for job_id, span in enumerate(spans):
        assert_timed(service, job_id, 100, *span)
    assert "the clock has stepped by +7200 s" in collector.log_file.read_text()


@pytest.mark.parametrize(("wrong_s", "restart"), [(3600, False), (YEAR_S, True), (-YEAR_S, False)])
def test_a_clock_that_was_wrong_from_boot_has_its_readings_moved(
    collector, service, package, set_clock, wrong_s, restart
):
    set_clock(wrong_s)
    collector.start()
    first = work(collector, package, 1, 100)
    before = time.time()
    collector.prolog(2)
    if restart:
        collector.stop()
        collector.start()
    package.add(20)
    collector.prolog(3)
    wait_for(lambda: "holding readings back" in collector.log_file.read_text())
    assert service.attempts == []
    set_clock(0)
    package.add(3)
    collector.epilog(3)
    wait_for(lambda: service.batches)
    collector.epilog(2)
    collector.stop()
    assert_timed(service, 1, 100, *first)
    assert_timed(service, 2, 23, before, time.time())
    assert len({job["start"] for job in listings(service.batches, "2")}) == 1
    assert (metered_j(service.batches, PACKAGE), list(collector.spool.glob("*/*.json"))) == (123, [])


@pytest.mark.parametrize(("wrong_s", "sent_j", "set_aside"), [(0, 150, 0), (3600, 50, 1)])
def test_an_earlier_boot_s_unchecked_readings_are_sent_unless_they_lie_ahead(
    collector, node, service, package, set_clock, wrong_s, sent_j, set_aside
):
    token, service.token = service.token, "not yet"
    set_clock(wrong_s)
    collector.start()
    package.add(100)
    collector.stop()
    service.token = token
    node.reboot(), set_clock(0)
    collector.start()
    span = work(collector, package, 1, 50)
    collector.stop()
    assert_timed(service, 1, 50, *span)
    assert (metered_j(service.batches, PACKAGE), len(list(collector.spool.glob("refused/*")))) == (sent_j, set_aside)


def test_a_short_job_on_a_card_without_a_counter_is_metered(collector, node, service):
    gpu = node.add_gpu(counter=False)
    node.shorten("sampler", "POLL_S", 5)
    collector.start()
    collector.prolog(1, "0")
    gpu.draw(300)
    start = time.monotonic()
    time.sleep(0.8)
    drawn_j = 300 * (time.monotonic() - start)
    gpu.draw(0)
    collector.epilog(1, "0")
    collector.stop()
    assert metered_j(service.batches, gpu.uuid) == pytest.approx(drawn_j, rel=0.2)  # room for a loaded machine


def test_it_meters_without_a_usable_run_directory(collector, node, service):
    collector.run_dir.touch()
    job = node.add_job(7)
    collector.start()
    job.add_cpu_s(4)
    collector.stop()
    assert listings(service.batches, "7")[0]["cpu_s"] == [0, 4]
    assert "running without the hooks" in collector.log_file.read_text()


def test_a_second_collector_on_the_same_spool_says_so_and_exits(collector):
    collector.start()
    second = collector.call("run")
    assert second.returncode == 1
    assert second.stderr == f"joulebook-collector: another collector is using {collector.spool}\n"
