"""A real /proc with hidepid, in mount and process namespaces of the test's own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

UNIT = Path(__file__).parents[2] / "deploy/systemd/joulebook-collector.service"
LOOK = """
from pathlib import Path
from joulebook_collector.processes import Processes
from joulebook_collector.sensors.proc import Proc
from joulebook_collector.settings import Settings
print(len(Processes(Path("/")).owners({1}, {})), len(Proc(Settings()).read(0).problems))
"""


def look(capabilities):
    """Whether root with only these capabilities sees a process that has all, and whether it reports a problem."""
    kept = "".join(f",+{name.removeprefix('CAP_').lower()}" for name in capabilities)
    script = 'mount -t proc -o hidepid=2,gid=54321 proc /proc && "$@"; exit $?'  # the shell stays, as process 1
    mount = ["unshare", "--mount", "--pid", "--fork", "sh", "-c", script, "-"]
    if os.geteuid() or subprocess.run([*mount, "setpriv", "--version"], capture_output=True).returncode:
        pytest.skip("needs root, and the right to mount /proc")
    command = [*mount, "setpriv", f"--bounding-set=-all{kept}", "--inh-caps=-all", sys.executable, "-c", LOOK]
    seen, problems = subprocess.check_output(command, text=True).split()
    return seen == "1", problems == "1"


def test_the_unit_s_capabilities_show_the_jobs_processes():
    assert look(re.search(r"^CapabilityBoundingSet=(.*)", UNIT.read_text(), re.MULTILINE)[1].split()) == (True, False)


def test_a_collector_that_cannot_see_them_says_so():
    assert look(["CAP_DAC_READ_SEARCH"]) == (False, True)
