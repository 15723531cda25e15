"""The collector's CPU time and memory on a node with 8 GPUs, 2 sockets and 32 jobs.

Run from the repository root: python -m benchmarks.collector
"""

from __future__ import annotations

import argparse
import re
import statistics
import tempfile
import time
from pathlib import Path

from tests.collector.fake_node import FakeNode
from tests.collector.fake_service import FakeService
from tests.collector.harness import CollectorProcess, wait_for

GPUS, JOBS, CPUS = 8, 32, 128
READINGS_PER_PUSH = 30  # as with the defaults


def build(root: Path, counters: bool, amd: bool) -> FakeNode:
    node = FakeNode(root, cpus=CPUS, memory_gb=1024)
    for socket in range(2):
        node.add_rapl(f"intel-rapl:{socket}", f"package-{socket}")
        node.add_rapl(f"intel-rapl:{socket}:0", "dram")
    jobs = [node.add_job(n, cpus=f"{4 * n}-{4 * n + 3}", memory_gb=32) for n in range(JOBS)]
    if amd:
        node.add_power_meter("", 3000)
        for index in range(GPUS):
            node.add_amd_die(f"c{index}", 128 + index, 300)
        return node
    for index in range(GPUS):
        gpu = node.add_gpu(counter=counters)
        gpu.draw(300)
        gpu.update(processes=[(job.add_process(), 25) for job in jobs[index::GPUS]])
    return node


def cpu_s(pid: int) -> float:
    """Add up the CPU time of all the process's threads, to the nanosecond."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def measure(interval_s: float, pushes: int, counters: bool, amd: bool) -> tuple[float, float]:
    """CPU milliseconds for a sample, with its part of the pushes, and peak resident MB."""
    with tempfile.TemporaryDirectory() as name, FakeService() as service:
        node = build(Path(name, "root"), counters, amd)
        collector = CollectorProcess(Path(name), service.url, node.root, node.env)
        patience_s = (pushes + 2) * READINGS_PER_PUSH * interval_s + 20

        def after_push(count: int) -> tuple[float, int]:
            wait_for(lambda: len(service.batches) >= count, patience_s)
            time.sleep(interval_s / 2)
            return cpu_s(pid), sum(len(batch["t"]) - 1 for batch in service.batches)

        try:
            collector.start("--interval", interval_s, "--push-interval", READINGS_PER_PUSH * interval_s)
            pid = collector.process.pid
            for job in range(JOBS):
                collector.prolog(job, str(job % GPUS))
            announced = time.time()  # the prologs leave a backlog of short batches, which must not be counted
            wait_for(lambda: service.batches and service.batches[-1]["t"][0] > announced, patience_s)
            cpu_before, before = after_push(len(service.batches))
            cpu_after, after = after_push(len(service.batches) + pushes)
            peak_kb = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
        finally:
            collector.kill()
        last = service.batches[-1]
        assert len(last["meters"]) == GPUS + 4 + amd
        assert sum((amd or "gpu_s" in job) and "cpu_s" in job for job in last["jobs"]) == JOBS
        return 1000 * (cpu_after - cpu_before) / (after - before), peak_kb * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interval", type=float, default=0.1, help="seconds between readings")
    parser.add_argument("--pushes", type=int, default=4, help="pushes measured in each run")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--no-counters", action="store_true", help="cards whose power has to be polled")
    parser.add_argument("--amd", action="store_true", help="AMD cards, which are polled, and an ACPI node meter")
    options = parser.parse_args()
    runs = [
        measure(options.interval, options.pushes, not options.no_counters, options.amd) for _ in range(options.runs)
    ]
    costs, peaks = zip(*runs, strict=True)
    print(f"CPU a sample: median {statistics.median(costs):.2f} ms ({min(costs):.2f} to {max(costs):.2f})")
    print(f"Peak memory:  {max(peaks):.1f} MB")


if __name__ == "__main__":
    main()
