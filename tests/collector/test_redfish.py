"""DMTF's example resources, from a real HTTPS server on loopback."""

import dataclasses
import json
import ssl
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from joulebook_collector.sensors import redfish
from joulebook_collector.sensors.base import Fault, Sample
from joulebook_collector.sensors.redfish import Redfish

from .harness import ask, recording

CERTIFICATE = Path(__file__).with_name("loopback.pem")
CHASSIS = "/redfish/v1/Chassis/1U"
NEW, OLD = f"{CHASSIS}/EnvironmentMetrics", f"{CHASSIS}/Power"
PASSWORD = "pass wörd"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        known = self.headers["Authorization"] == "Basic " + b64encode(f"reader:{PASSWORD}".encode()).decode()
        body = json.dumps(self.server.resources.get(self.path)).encode()
        self.send_response(401 if not known else 200 if self.path in self.server.resources else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def bmc():
    names = ("chassis", "environment_metrics", "power", "sensor_total_power", "sensor_total_energy")
    resources = [json.loads(recording(f"redfish_{name}.dmtf-mockup.json")) for name in names]
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(CERTIFICATE)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.resources, server.asked = {resource["@odata.id"]: resource for resource in resources}, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def options(bmc, tmp_path):
    password = tmp_path / "password"
    password.touch(mode=0o600)
    password.write_bytes(f"{PASSWORD}\r\n".encode())
    url = f"https://127.0.0.1:{bmc.server_port}{CHASSIS}"
    return {
        "redfish_url": url,
        "redfish_user": "reader",
        "redfish_password_file": password,
        "redfish_ca_file": CERTIFICATE,
    }


@pytest.fixture
def sensor(settings, options):
    def sensor(below=""):
        return Redfish(dataclasses.replace(settings, **{**options, "redfish_url": options["redfish_url"] + below}))

    return sensor


def test_the_new_schema_is_preferred_and_then_asked_directly(sensor, bmc):
    meter = sensor()
    assert [meter._ask_w(), meter._ask_w()] == [374, 374]
    assert bmc.asked == [CHASSIS, NEW, NEW]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda resources: resources[CHASSIS].pop("EnvironmentMetrics"),
        lambda resources: resources.pop(NEW),
        lambda resources: resources[NEW].update(PowerWatts=None, EnergykWh={"Reading": 7}),
        lambda resources: resources[NEW].update(PowerWatts={"Reading": 0}),
        lambda resources: resources[CHASSIS].update(EnvironmentMetrics={"@odata.id": "Sensors/TotalPower"}),
    ],
    ids=["no link", "dead link", "null", "zero", "a link that is no path"],
)
def test_the_old_schema_serves_where_the_new_does_not(sensor, bmc, spoil):
    spoil(bmc.resources)
    assert ask(sensor()) == (344, [])


@pytest.mark.parametrize(
    ("below", "watts"), [("/Power", 344), ("/Power#/PowerControl/2", 900), ("/Sensors/TotalPower", 374)]
)
def test_one_resource_is_read_and_none_are_added(sensor, bmc, below, watts):
    controls = bmc.resources[OLD]["PowerControl"]
    controls[:] = [{"PhysicalContext": "CPU", "PowerConsumedWatts": 120}, *controls, {"PowerConsumedWatts": 900}]
    assert ask(sensor(below)) == (watts, [])


def test_a_bmc_that_says_0_is_not_read(sensor, bmc):
    bmc.resources[NEW]["PowerWatts"]["Reading"] = bmc.resources[OLD]["PowerControl"][0]["PowerConsumedWatts"] = 0
    power_w, (problem,) = ask(sensor())
    assert (power_w, "no power above 0 W" in problem.what) == (None, True)


def test_energy_alone_serves_while_it_moves_often_enough(sensor, bmc, monkeypatch):
    meter, counter = sensor("/Sensors/TotalEnergy"), bmc.resources[f"{CHASSIS}/Sensors/TotalEnergy"]
    monkeypatch.setattr(redfish, "FIRST_STEP_S", 0)
    found = []
    for second, more_kwh in [(0, 0), (10, 0.001), (20, 0), (30, 0.004), (70, 0), (80, 1), (90, 0.001)]:
        monkeypatch.setattr(redfish, "uptime", lambda second=second: second)
        counter["Reading"] += more_kwh
        try:
            found.append(round(meter._ask_w()))
        except Fault:
            found.append(None)
    assert found == [None, 360, 360, 720, None, None, 360]


@pytest.mark.parametrize(("unit", "watts"), [("EnergyJoules", 0.2), ("EnergyWh", 720), ("EnergykWh", 720_000)])
def test_each_of_the_schema_s_energy_units_is_read(sensor, bmc, monkeypatch, unit, watts):
    meter, counter = sensor("/Sensors/TotalEnergy"), bmc.resources[f"{CHASSIS}/Sensors/TotalEnergy"]
    counter.update(ReadingType=unit, Reading=5)
    monkeypatch.setattr(redfish, "FIRST_STEP_S", 0)
    monkeypatch.setattr(redfish, "uptime", lambda: 0)
    with pytest.raises(Fault, match="has not moved"):
        meter._ask_w()
    counter["Reading"] = 7
    monkeypatch.setattr(redfish, "uptime", lambda: 10)
    assert meter._ask_w() == pytest.approx(watts)


def test_it_does_nothing_unless_configured(settings):
    assert Redfish(settings).read(0) == Sample()


def test_doctor_reads_the_chassis(examine, options):
    status, report = examine(**options)
    assert (status, "node meter node (redfish): " in report) == (0, True)


FAULTS = {
    "--redfish-ca-file": (lambda options: options.update(redfish_ca_file=None), 0),
    "a read-only account is enough": (lambda options: options.update(redfish_user="other"), 1),
    "No such file": (lambda options: options["redfish_password_file"].unlink(), 0),
    "answers 404": (lambda options: options.update(redfish_url=options["redfish_url"] + "2"), None),
    "chmod 600": (lambda options: options["redfish_password_file"].chmod(0o644), None),
}


@pytest.mark.parametrize("advice", FAULTS)
def test_doctor_says_how_to_mend_it(examine, options, bmc, advice):
    spoil, requests = FAULTS[advice]
    spoil(options)
    status, report = examine(**options)
    assert (status, report.count("FAIL"), advice in report, PASSWORD in report) == (1, 1, True, False)
    assert requests in (None, len(bmc.asked))
