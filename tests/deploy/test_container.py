"""What the container needs to check MUNGE credentials. The image itself is not built."""

import json
import re
import shutil
import subprocess

import pytest

from tests.harness import ROOT

CONTAINER = ROOT / "deploy/container"


def test_the_image_that_runs_installs_munges_library():
    last_stage = (CONTAINER / "Containerfile").read_text().rpartition("\nFROM ")[2]
    assert re.search(r"^RUN .*apt-get install .* libmunge2 ", last_stage, re.MULTILINE)


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_the_munge_file_adds_the_hosts_socket_and_users(tmp_path):
    directory = shutil.copytree(CONTAINER, tmp_path / "container")
    (directory / ".env").write_text("POSTGRES_PASSWORD=secret\n")
    command = ["docker-compose", "-f", "compose.yaml", "-f", "compose.munge.yaml", "config", "--format=json"]
    service = json.loads(subprocess.check_output(command, cwd=directory))["services"]["joulebook"]
    assert {"/run/munge", "/etc/passwd", "/var/lib/joulebook"} <= {volume["target"] for volume in service["volumes"]}
