import os

import pynvml
import pytest

from joulebook_collector.cli import main

from .fake_node import write


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["run"], "--url, --token-file"),
        (["doctor", "--interval", "0"], "--interval: expected a number above 0"),
        (["doctor", "--push-interval", "nan"], "--push-interval: expected a number above 0"),
        (["doctor", "--node", "n" * 129], "--node: expected a name"),
        (["doctor", "--node-meters", "ipmi,pdu"], "--node-meters: expected none, or some of cray,"),
        (["doctor", "--cray-accels", "0-3"], "--cray-accels: expected numbers"),
        (["doctor", "--file-meter", "dpu:1kW:/a"], "--file-meter: expected a number above 0"),
        (["doctor", "--file-meter", "/a"], "--file-meter: expected NAME:SCALE:PATH"),
        (["doctor", "--file-meter", "a:1W:/a", "--file-meter", "b:1W:/./a"], "each name and each file once"),
        (["doctor", "--redfish-url", "http://bmc.invalid/redfish/v1/Chassis/1"], "expected https://BMC"),
        (["doctor", "--redfish-url", "https://me:pw@bmc.invalid/redfish/v1/Chassis/1"], "no password in it"),
        (["doctor", "--redfish-user", "me"], "go together"),
    ],
)
def test_wrong_usage_exits_with_2(capsys, arguments, message):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--token-file", "--ca-file"])
def test_a_missing_file_is_named(collector, capsys, tmp_path, option):
    assert main(collector.command("run", option, tmp_path / "absent")[3:]) == 1
    assert f"{option}: " in capsys.readouterr().err
    assert not collector.spool.exists()


def test_doctor_lists_what_it_found_beside_a_running_collector(collector, node):
    gpu = node.add_gpu(mig=[3, 4])
    gpu.draw(250)
    node.add_rapl("intel-rapl:0", "package-0")
    node.add_job(7)
    collector.start()
    collector.prolog(7)
    done = collector.call("doctor")
    assert done.returncode == 0, done.stdout
    for expected in (
        "CPU time of 8 logical CPUs",
        "cpu meter intel-rapl:0/package-0 (rapl): 0 W; its counter did not move",
        f"gpu meter {gpu.uuid} (nvml): ",
        f"Slurm's GPU 1 is 57% of {gpu.uuid}",
        "job 7 in /system.slice/slurmstepd.scope/job_7",
        "hooks have announced jobs",
        "knows node n1 of cluster vega",
    ):
        assert expected in done.stdout


def test_a_bare_machine_is_no_failure_and_is_left_as_it_was(examine, settings):
    status, report = examine(url=None, token_file=None)
    assert status == 0
    assert "the service estimates from CPU time" in report
    assert (settings.spool.exists(), settings.run_dir.exists()) == (False, False)


def test_doctor_points_out_two_orders_of_the_cards(examine, node):
    node.add_gpu(minor=1), node.add_gpu(minor=0)
    assert "--gpu-order nvml" in examine()[1]
    assert "--gpu-order nvml" not in examine(gpu_order="nvml")[1]


def leave_old_batch(node, service, settings):
    write(settings.spool / "queue/1.json", "{}")
    os.utime(settings.spool / "queue/1.json", (0, 0))


FAULTS = {
    "1 batches have waited for over an hour": leave_old_batch,
    "s off the service's": lambda node, service, settings: setattr(service, "skew_s", 30),
    "joulebook token create --role node": lambda node, service, settings: setattr(service, "token", "other"),
    "that of node n2, not of node n1": lambda node, service, settings: service.identity.update(name="n2"),
    "that of admin n1": lambda node, service, settings: service.identity.update(role="admin"),
    "check --url and the service": lambda node, service, settings: service.identity.clear(),
    "chmod 600": lambda node, service, settings: settings.token_file.chmod(0o644),
    "1 batches set aside": lambda node, service, settings: write(settings.spool / "refused/1.json", "{}"),
    "choose another --spool": lambda node, service, settings: settings.spool.touch(),
    "chmod 700": lambda node, service, settings: (settings.run_dir.mkdir(), settings.run_dir.chmod(0o777)),
    "open /dev/nvidia*": lambda node, service, settings: write(
        node.root / "nvml/init_error", pynvml.NVML_ERROR_NO_PERMISSION
    ),
    "jobacct_gather/cgroup": lambda node, service, settings: write(
        node.root / "sys/fs/cgroup/freezer/slurm/uid_5/job_7/tasks", ""
    ),
    "the proc sensor failed": lambda node, service, settings: (node.root / "proc/stat").unlink(),
}


@pytest.mark.parametrize("advice", FAULTS)
def test_doctor_fails_and_says_how_to_mend(examine, node, service, settings, advice):
    FAULTS[advice](node, service, settings)
    status, report = examine()
    assert (status, report.count("FAIL")) == (1, 1)
    assert advice in report
