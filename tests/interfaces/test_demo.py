"""The demo as a newcomer runs it. `.ci/run` also points this at the command of each kind of install."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import requests

from tests.collector.harness import wait_for
from tests.harness import BIN
from tests.signing_in import open_link

COMMAND = Path(os.environ.get("JOULEBOOK_TEST_COMMAND", BIN / "joulebook"))


def test_the_demo_serves_a_sample_and_meters_this_machine(tmp_path):
    env = os.environ | {"TMPDIR": str(tmp_path), "JOULEBOOK_DB": f"sqlite:///{tmp_path}/theirs.db"}
    env["JOULEBOOK_PUBLIC_URL"] = "https://theirs.example"
    with subprocess.Popen(
        [COMMAND, "demo", "--port=0"], env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            shown = ""
            while "Ctrl-C" not in shown:
                shown += (line := demo.stdout.readline())
                assert line, shown
            assert shown.startswith("SAMPLE DATA")
            assert re.search(r"Total +[1-9].* EBA-kWh", shown)
            links = re.findall(r"http://\S+/sign-in/link\S+", shown)
            roles = [re.search(r"<b>(\w+)</b>", requests.get(link, timeout=60).text)[1] for link in links]
            assert (roles, [open_link(link).status_code for link in links]) == (["admin", "user"], [303, 303])
            remote = env | dict(re.findall(r"(JOULEBOOK_\w+)=(\S+)", shown))

            def run(*args):
                return subprocess.check_output([COMMAND, *args], env=remote, cwd=tmp_path, text=True)

            suggested = [run(*args.split()) for args in re.findall(r"^    joulebook (.*)", shown, re.MULTILINE)]
            assert run("login", "ada").startswith(remote["JOULEBOOK_URL"])
            assert "generated sample" in suggested[1]
            wait_for(lambda: "this-machine" in run("meters"), timeout_s=60)
            assert json.loads(run("verify", "--json"))["ok"]
        finally:
            demo.send_signal(signal.SIGINT)
    assert (demo.returncode, list(tmp_path.iterdir())) == (0, [])
