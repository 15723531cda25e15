"""Builds a node's /proc, /sys and NVML under a directory, for the collector's `--root`.

    node = FakeNode(tmp_path / "root", cpus=8)
    package, gpu = node.add_rapl("intel-rapl:0", "package-0"), node.add_gpu()
    subprocess.Popen([..., "run", "--root", node.root], env=node.env)
    job = node.add_job(7, cpus="0-3")
    package.add(500), gpu.add(900), node.add_cpu_s(12), job.add_cpu_s(12)

Every file is replaced atomically, so a running collector never sees half of one.
"""

from __future__ import annotations

import json
import os
import shutil
import time
from pathlib import Path
from uuid import uuid4

from . import fake_nvml

RAPL_RANGE_UJ = 262_143_328_850
GIB = 2**30
LAYOUTS = {
    "v2": "system.slice/slurmstepd.scope/job_{id}",
    "v2-node": "system.slice/n1_slurmstepd.scope/job_{id}",
    "v2-slice": "hpc.slice/slurmstepd.scope/job_{id}",
    "sluid": "system.slice/slurmstepd.scope/sEKNKT{pid:08d}",
    "v1": "slurm/uid_5/job_{id}",
    "v1-node": "slurm_n1/uid_5/job_{id}",
}


def write(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(f"{content}\n")
    draft.replace(path)


class FakeRapl:
    def __init__(self, path: Path, name: str, range_uj: int | None, energy_uj: int) -> None:
        self.path, self.range_uj = path, range_uj
        write(path / "name", name)
        if range_uj:
            write(path / "max_energy_range_uj", range_uj)
        self.set(energy_uj)

    def set(self, energy_uj: int) -> None:
        self.energy_uj = energy_uj
        write(self.path / "energy_uj", energy_uj)

    def add(self, joules: float) -> None:
        total_uj = self.energy_uj + round(joules * 1e6)
        self.set(total_uj % self.range_uj if self.range_uj else total_uj)


class FakePower:
    def __init__(self, path: Path, watts: float) -> None:
        self.path = path
        self.draw(watts)

    def draw(self, watts: float) -> None:
        write(self.path, round(watts * 1e6))


class FakeGpu:
    def __init__(self, path: Path, **state: object) -> None:
        self._path, self._state = path, {}
        self.uuid = state["uuid"]
        self.update(
            energy_mj=5_000_000, rate_w=0, since=0, lag_mj=0, power_w=0, processes=[], errors={}, hang=False, **state
        )

    @property
    def energy_j(self) -> float:
        """The card's own counter."""
        return fake_nvml.energy_mj(self._state) / 1000

    def add(self, joules: float) -> None:
        """Step the counter."""
        self.update(energy_mj=self._state["energy_mj"] + round(joules * 1000))

    def draw(self, watts: float) -> None:
        """From now on the counter runs by itself, in real time."""
        now, shown_mj = time.monotonic(), fake_nvml.energy_mj(self._state)
        drawn_mj = fake_nvml.true_energy_mj(self._state, now)
        self.update(energy_mj=drawn_mj, lag_mj=drawn_mj - shown_mj, rate_w=watts, since=now, power_w=watts)

    def update(self, **state: object) -> None:
        """Set `energy_mj`, `power_w` (which leaves the counter alone), `processes` as (pid, percent)
        or (pid, percent, timestamp in us), `mig_pending`,
        `errors` as an NVML code by C function name or for "*", or `hang`."""
        self._state.update(state)
        write(self._path, json.dumps(self._state))


class FakeJob:
    """A job's cgroup. `cpus` is a cpuset such as "0-3"; None leaves cores or memory unconstrained."""

    def __init__(self, node: FakeNode, job_id: object, layout: str, cpus: str | None, memory_gb: float | None):
        self._node, self._v1 = node, layout.startswith("v1")
        stepd = node.new_pid()
        self.cgroup = LAYOUTS[layout].format(id=job_id, pid=stepd)
        self.cpu_s = 0.0
        every_cpu, limit = f"0-{node.cpus - 1}", memory_gb and round(memory_gb * GIB)
        if self._v1:
            write(self._dir("cpuset").parents[1] / "cpuset.cpus", every_cpu)
            write(self._dir("cpuset") / "cpuset.cpus", cpus or every_cpu)
            write(self._dir("memory") / "memory.limit_in_bytes", limit or 2**63 - 4096)
        else:
            (self._dir().parent / "system").mkdir(parents=True, exist_ok=True)
            write(node.root / f"proc/{stepd}/cmdline", f"slurmstepd: [{job_id}.batch]\0")
            write(self._dir() / "step_batch/slurm/cgroup.procs", stepd)
            write(self._dir() / "cpuset.cpus", cpus or "")
            write(self._dir() / "cpuset.cpus.effective", cpus or every_cpu)
            write(self._dir() / "memory.max", limit or "max")
        self.add_cpu_s(0)
        self.set_memory_used_gb(0)

    def add_cpu_s(self, seconds: float) -> None:
        """The node's own CPU time is separate: see `FakeNode.add_cpu_s`."""
        self.cpu_s += seconds
        if self._v1:
            write(self._dir("cpu,cpuacct") / "cpuacct.usage", round(self.cpu_s * 1e9))
        else:
            usec = round(self.cpu_s * 1e6)
            write(self._dir() / "cpu.stat", f"usage_usec {usec}\nuser_usec {usec}\nsystem_usec 0")

    def set_memory_used_gb(self, gb: float) -> None:
        write(self._dir("memory") / ("memory.usage_in_bytes" if self._v1 else "memory.current"), round(gb * GIB))

    def add_process(self, pid: int | None = None) -> int:
        task = f"/{self.cgroup}/step_0"
        lines = f"9:pids:/\n4:memory:{task}/task_0" if self._v1 else f"0::{task}/user/task_0"
        return self._node.add_process(lines, pid)

    def remove(self) -> None:
        for path in {self._dir(controller) for controller in ("cpuset", "memory", "cpu,cpuacct")}:
            shutil.rmtree(path.replace(self._node.root / ".removed"))

    def _dir(self, controller: str = "") -> Path:
        return self._node.root / "sys/fs/cgroup" / (controller if self._v1 else "") / self.cgroup


class FakeNode:
    def __init__(self, root: Path, cpus: int = 8, memory_gb: float = 16) -> None:
        self.root, self.cpus, self.memory_gb = root, cpus, memory_gb
        self.cpu_s = 1000.0
        self.gpus: list[FakeGpu] = []
        self._last_pid = 1000
        self.reboot()
        self.add_cpu_s(0)
        self.set_memory_used_gb(1)
        write(root / "python/sitecustomize.py", f"import fake_nvml\nfake_nvml.install({str(root)!r})")
        shutil.copy(fake_nvml.__file__, root / "python")

    @property
    def env(self) -> dict[str, str]:
        """The environment in which any Python process finds this node's GPUs, and no real ones."""
        path = [str(self.root / "python"), os.environ.get("PYTHONPATH")]
        return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, path))}

    def shorten(self, module: str, constant: str, times: float) -> None:
        """Divide one of the collector's waits, in the processes that start with `env`."""
        with (self.root / "python/sitecustomize.py").open("a") as file:
            file.write(f"import joulebook_collector.{module} as module\nmodule.{constant} /= {times}\n")

    def add_cpu_s(self, seconds: float) -> None:
        self.cpu_s += seconds
        user = round(self.cpu_s * os.sysconf("SC_CLK_TCK"))
        cores = "".join(f"cpu{n} 0 0 0 0 0 0 0 0 0 0\n" for n in range(self.cpus))
        write(self.root / "proc/stat", f"cpu  {user} 0 0 555555 777 0 0 0 0 0\n{cores}ctxt 1")

    def set_memory_used_gb(self, gb: float) -> None:
        total, available = round(self.memory_gb * 2**20), round((self.memory_gb - gb) * 2**20)
        write(
            self.root / "proc/meminfo",
            f"MemTotal:   {total} kB\nMemFree:   1 kB\nMemAvailable:   {available} kB",
        )

    def reboot(self) -> None:
        write(self.root / "proc/sys/kernel/random/boot_id", uuid4())

    def add_rapl(
        self, zone: str, name: str, range_uj: int | None = RAPL_RANGE_UJ, energy_uj: int = 1_000_000
    ) -> FakeRapl:
        return FakeRapl(self.root / "sys/class/powercap" / zone, name, range_uj, energy_uj)

    def add_gpu(
        self,
        uuid: str | None = None,
        minor: int | None = None,
        counter: bool = True,
        mig: list[int] | None = None,
        slices: int = 7,
        name: str = "NVIDIA A100-SXM4-40GB",
    ) -> FakeGpu:
        """The next card in NVML's order. `mig` gives the size of each instance, out of `slices`.

        A size of 0 is an instance that was destroyed. Without `mig`, MIG is off; without `slices`, the card lacks it.
        """
        index = len(self.gpus)
        uuid = uuid or f"GPU-{index:08x}-0000-4000-8000-000000000000"
        gpu = FakeGpu(
            self.root / f"nvml/{index}.json",
            index=index,
            uuid=uuid,
            minor=index if minor is None else minor,
            counter=counter,
            mig=mig
            and [{"uuid": f"MIG-{index}-{n}", "size": size, "gpu_instance": n + 1} for n, size in enumerate(mig)],
            slices=slices,
            name=name,
        )
        self.gpus.append(gpu)
        return gpu

    def add_power_meter(self, label: str, watts: float, nested: bool = True) -> FakePower:
        """One of ACPI's, as Grace has too. `nested` is the layout with the files one level down."""
        hwmon = self._new_hwmon("power_meter")
        place = hwmon / "device" if nested else hwmon
        write(place / "power1_oem_info", label)
        return FakePower(place / "power1_average", watts)

    def add_amd_die(self, bus: str, minor: int, watts: float, model: str = "0x740f") -> FakePower:
        hwmon, device = self._new_hwmon("amdgpu"), self.root / f"sys/devices/0000:{bus}:00.0"
        write(device / "device", model)
        (device / f"drm/renderD{minor}").mkdir(parents=True)
        (hwmon / "device").symlink_to(device)
        return FakePower(hwmon / "power1_average", watts)

    def set_cray(self, **joules: int) -> None:
        for name, value in joules.items():
            write(self.root / "sys/cray/pm_counters" / name, f"{value} J 1571230862955436 us")

    def _new_hwmon(self, name: str) -> Path:
        hwmon = self.root / f"sys/class/hwmon/hwmon{self.new_pid()}"
        write(hwmon / "name", name)
        return hwmon

    def add_job(
        self, job_id: object, cpus: str | None = None, memory_gb: float | None = None, layout: str = "v2"
    ) -> FakeJob:
        return FakeJob(self, job_id, layout, cpus, memory_gb)

    def add_process(self, cgroup: str = "0::/system.slice/other.service", pid: int | None = None) -> int:
        pid = pid or self.new_pid()
        write(self.root / f"proc/{pid}/cgroup", cgroup)
        return pid

    def new_pid(self) -> int:
        self._last_pid += 1
        return self._last_pid
