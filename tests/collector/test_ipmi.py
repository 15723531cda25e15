"""Scripts stand in for the three tools, and print what the real ones were recorded to."""

import os
import shutil
import time

import pytest

from joulebook_collector.sensors import ipmi
from joulebook_collector.sensors.base import Fault
from joulebook_collector.sensors.ipmi import Ipmi, parse_w

from .fake_node import write
from .fake_service import listings, metered_j
from .harness import ask, recording, wait_for

CAT, SLEEP = shutil.which("cat"), shutil.which("sleep")
TOOLS = {
    "ipmitool": ("dcmi power reading", "ipmitool_dcmi_power_reading.txt", 2578),
    "ipmi-dcmi": ("--get-system-power-statistics", "freeipmi_ipmi-dcmi.txt", 332),
    "ipmiutil": ("dcmi power", "ipmiutil_dcmi_power.txt", 49),
}


def saying(watts):
    return f"Instantaneous power reading: {watts} Watts\nPower reading state is: activated"


@pytest.fixture
def install(node, monkeypatch):
    """Only these tools are on the path, so no real BMC is ever asked."""
    monkeypatch.setenv("PATH", str(node.root / "bin"))
    write(node.root / "dev/ipmi0", "")

    def install(tool, output="", first=":"):
        write(node.root / f"{tool}.out", output)
        script = f'#!/bin/sh\n[ "$*" = "{TOOLS[tool][0]}" ] || exit 9\n{first}\n{CAT} "{node.root}/{tool}.out"'
        write(node.root / "bin" / tool, script)
        (node.root / "bin" / tool).chmod(0o755)

    return install


@pytest.mark.parametrize("tool", TOOLS)
def test_each_tool_s_present_power_is_read(install, settings, tool):
    _, name, watts = TOOLS[tool]
    install(tool, recording(name))
    assert ask(Ipmi(settings)) == (watts, [])


@pytest.mark.parametrize(
    ("tool", "on", "off"),
    [
        ("ipmitool", "activated", "deactivated"),
        ("ipmi-dcmi", "Active", "Not Available"),
        ("ipmiutil", " active", " not active"),
    ],
)
def test_a_reading_that_is_turned_off_is_not_believed(tool, on, off):
    with pytest.raises(Fault, match=off.lower()):
        parse_w(recording(TOOLS[tool][1]).replace(on, off))


@pytest.mark.parametrize(
    ("output", "first", "message"),
    [
        (saying(0), ":", "it says 0 W"),
        ("Welcome", ":", "printed no power reading"),
        ("", "echo Invalid command >&2; exit 1", "ipmitool failed: Invalid command"),
    ],
)
def test_a_bmc_without_a_figure_is_not_read(install, settings, output, first, message):
    install("ipmitool", output, first)
    power_w, (problem,) = ask(Ipmi(settings))
    assert (power_w, message in problem.what) == (None, True)


def test_a_tool_that_hangs_is_ended_and_the_next_is_tried(install, settings, monkeypatch):
    install("ipmitool", first=f"exec {SLEEP} 60")
    install("ipmi-dcmi", saying(332))
    monkeypatch.setattr(ipmi, "TIMEOUT_S", 0.5)
    sensor = Ipmi(settings)
    assert "ipmitool did not answer within 0.5 s" in ask(sensor)[1][0].what
    assert wait_for(lambda: ask(sensor)[0]) == 332


def test_doctor_names_the_one_node_meter_in_use(install, node, examine):
    node.add_power_meter("", 280)
    assert "install ipmitool" in examine()[1]
    install("ipmitool", saying(300))
    for preference, expected in [(["ipmi", "acpi"], "ipmi"), (["acpi", "ipmi"], "acpi")]:
        status, report = examine(node_meters=preference)
        assert (status, report.count("node meter"), f"node meter node ({expected})" in report) == (0, 1, True)


def test_doctor_says_how_to_open_the_device(install, examine, monkeypatch):
    install("ipmitool", saying(300))
    # File modes would not stop root.
    monkeypatch.setattr(os, "access", lambda path, mode, real=os.access: "ipmi0" not in str(path) and real(path, mode))
    status, report = examine()
    assert (status, "may not open" in report, "udev rule" in report) == (1, True, True)


def test_a_bmc_that_hangs_delays_no_hook(install, collector, node, service):
    gate = node.root / "gate"
    os.mkfifo(gate)
    install("ipmitool", first=f'read line <"{gate}"')
    held_open = os.open(gate, os.O_RDWR)  # closing it ends the tool
    collector.env = node.env
    collector.start()
    collector.prolog(1), collector.epilog(1)
    collector.stop()
    os.close(held_open)
    assert listings(service.batches, "1")[-1].keys() >= {"start", "end"}
    assert "sensor does not answer" not in collector.log_file.read_text()
    assert set(service.batches[0]["meters"][0]["energy_j"]) == {None}


def test_a_short_job_gets_its_own_power_from_the_bmc(install, collector, node, service):
    asked = node.root / "asked"
    install("ipmitool", saying(100), f'echo >>"{asked}"')
    node.shorten("sensors.background", "MIN_PAUSE_S", 5)
    collector.env = node.env
    collector.start()
    wait_for(asked.exists)
    collector.prolog(0)
    wait_for(lambda: len(asked.read_text()) >= 2)  # so the first answer is in
    collector.prolog(1)
    write(node.root / "ipmitool.out", saying(500))
    time.sleep(1)
    collector.epilog(1)
    collector.stop()
    job = listings(service.batches, "1")[-1]
    mean_w = metered_j(service.batches, "node", job["start"], job["end"]) / (job["end"] - job["start"])
    assert 350 < mean_w <= 505  # room for a loaded machine; without the hook's hurry it is 100


@pytest.mark.parametrize("device", ["dev/ipmi/0", "dev/ipmidev/0"])
def test_the_bmc_is_found_under_the_other_names_that_the_tools_try(install, node, settings, device):
    (node.root / "dev/ipmi0").unlink()
    write(node.root / device, "")
    install("ipmitool", saying(300))
    assert ask(Ipmi(settings)) == (300, [])
