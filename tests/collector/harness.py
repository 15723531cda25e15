"""Runs the real collector and the real hooks as processes."""

from __future__ import annotations

import subprocess
import sys
import time
from pathlib import Path

import pytest

from joulebook_collector.clock import uptime

from .fake_service import TOKEN

HOOK = Path(__file__).parents[2] / "deploy/slurm/hook.sh"


def wait_for(condition, timeout_s: float = 20):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def recording(name: str) -> str:
    path = Path(__file__).parents[3] / "shared/data/outside/sensors" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/outside/sensors/{name}")
    return path.read_text()


def ask(sensor):
    """A slow sensor's power and problems at its first answer. It is left at rest."""
    wait_for(lambda: not sensor.read(uptime()).pending)
    ahead = uptime() + 2  # of any answer that is still to come, so that exactly a second is counted
    first, second = sensor.read(ahead), sensor.read(ahead + 1)
    for asker in second.askers:
        asker.rest()
    energies = [meter.energy_j for meter in first.meters + second.meters if meter.energy_j is not None]
    return round(energies[1] - energies[0], 3) if energies else None, second.problems


def run_hook(name: str, run_dir: Path, job_id: object, gpus: str = "", **variables: str) -> float:
    """Run "prolog" or "epilog" as Slurm does, with no PATH. Return how long it took."""
    env = {"SLURM_JOB_ID": str(job_id), "JOULEBOOK_RUN_DIR": str(run_dir), **variables}
    env["SLURM_SCRIPT_CONTEXT"] = f"{name}_slurmd"
    if gpus:
        env["SLURM_JOB_GPUS"] = gpus
    start = time.monotonic()
    done = subprocess.run([HOOK], env=env, capture_output=True, timeout=20)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    return time.monotonic() - start


class CollectorProcess:
    """By default it reads only when a hook asks, and at its start and end."""

    def __init__(self, directory: Path, url: str, root: Path, env: dict[str, str] | None) -> None:
        self.spool, self.run_dir = directory / "spool", directory / "run"
        self.token_file, self.log_file = directory / "token", directory / "log"
        self.token_file.touch(mode=0o600)
        self.token_file.write_text(TOKEN + "\n")
        self.env = env
        self.options = ["--url", url, "--token-file", self.token_file, "--node", "n1", "--root", root]
        self.options += ["--spool", self.spool, "--run-dir", self.run_dir, "--interval", 3600]
        self.options += ["--push-interval", 36000]
        self.process: subprocess.Popen | None = None

    def command(self, name: str, *options: object) -> list[str]:
        return [sys.executable, "-m", "joulebook_collector", name, *map(str, [*self.options, *options])]

    def call(self, name: str, *options: object) -> subprocess.CompletedProcess:
        command = self.command(name, *options)
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=30)

    def start(self, *options: object) -> None:
        before = self._last_reading()
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(self.command("run", *options), env=self.env, stderr=log)
        wait_for(lambda: self._last_reading() not in (before, b"") or self.process.poll() is not None)
        assert self.process.poll() is None, self.log_file.read_text()

    def await_readings(self, count: int = 2) -> None:
        """The second reading from now is sure to have begun after this call."""
        seen = {b"", self._last_reading()}
        wanted = len(seen) + count
        wait_for(lambda: seen.add(self._last_reading()) or len(seen) >= wanted)

    def prolog(self, job_id: object, gpus: str = "", **variables: str) -> float:
        return run_hook("prolog", self.run_dir, job_id, gpus, **variables)

    def epilog(self, job_id: object, gpus: str = "", **variables: str) -> float:
        return run_hook("epilog", self.run_dir, job_id, gpus, **variables)

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait(timeout=15) == 0, self.log_file.read_text()

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def _last_reading(self) -> bytes:
        journal = self.spool / "journal"
        return journal.read_bytes().rpartition(b"\n")[2] if journal.exists() else b""
