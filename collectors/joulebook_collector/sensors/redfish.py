"""The node's power from the Redfish resource that the admin names. Resources overlap, so they are never summed."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import requests

from ..client import json_object, session
from ..clock import uptime
from ..settings import Settings
from .background import TIMEOUT_S, Background, Source
from .base import Fault, Sample

_ENERGY_UNITS = {"EnergyJoules": 1, "EnergyWh": 3600, "EnergykWh": 3.6e6}  # in joules, the finest first
MAX_STEP_S = 30  # a counter that moves more rarely would put one job's energy into the next
FIRST_STEP_S = 1
LOGIN_WAIT_S = 300  # BMCs lock an account after a few wrong passwords
_REMEDY = "give --redfish-url the chassis that is this node, or its power sensor"


def _at(found: Any, *keys: str) -> Any:
    """Follow keys into a JSON document. Return None if any field on the way is absent or null."""
    for key in keys:
        if isinstance(found, list):
            found = {str(index): item for index, item in enumerate(found)}
        found = found.get(key) if isinstance(found, dict) else None
    return found


def _first_positive(*values: Any) -> float | None:
    return next((float(value) for value in values if type(value) in (int, float) and value > 0), None)


def _sensor(resource: Any, reading_type: str) -> Any:
    return _at(resource, "Reading") if _at(resource, "ReadingType") == reading_type else None


def _power_w(resource: Any) -> float | None:
    # In the old schema, an entry for only the CPUs or GPUs is marked as such, or comes after the node's entry.
    controls = _at(resource, "PowerControl") or [resource]
    whole = next((c for c in controls if _at(c, "PhysicalContext") in (None, "Chassis", "Intake")), resource)
    return _first_positive(
        _at(resource, "PowerWatts", "Reading"), _at(whole, "PowerConsumedWatts"), _sensor(resource, "Power")
    )


def _energy_j(resource: Any) -> float | None:
    for unit, joules in _ENERGY_UNITS.items():
        if reading := _first_positive(_at(resource, unit, "Reading"), _sensor(resource, unit)):
            return reading * joules
    return None


class Redfish:
    name = "redfish"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        url = urlsplit(settings.redfish_url or "")
        self._origin, self._start = f"https://{url.netloc}", f"{url.path}#{url.fragment}"
        self._session = session(settings.redfish_ca_file)
        self._meter = Background(Source(self.name, "node", self.name, _REMEDY), self._ask_w)
        self._link: str | None = None  # where the power was last time
        self._step: tuple[float, float] | None = None  # when the counter last moved, and to what
        self._rate_w: float | None = None

    def read(self, now: float) -> Sample:
        return self._meter.read(now) if self._settings.redfish_url else Sample()

    def _ask_w(self) -> float:
        known, self._link = self._link, None
        counter = None
        for link, resource in [(known, self._get(known))] if known else self._discover():
            if power_w := _power_w(resource):
                self._link = link
                return power_w
            if energy_j := _energy_j(resource):
                counter = link, energy_j
        if not counter:
            raise Fault("it gives no power above 0 W")
        self._link, energy_j = counter
        if self._step:
            return self._rate(*self._step, uptime(), energy_j)
        self._step = uptime(), energy_j
        time.sleep(FIRST_STEP_S)
        return self._ask_w()

    def _rate(self, then: float, before_j: float, now: float, energy_j: float) -> float:
        """The mean power during the counter's last step. It lags, so it is used only if the BMC gives no power."""
        if energy_j != before_j:
            self._step = now, energy_j
            self._rate_w = (energy_j - before_j) / (now - then)
        if not self._rate_w or now - then > MAX_STEP_S:
            self._rate_w = None
            raise Fault(f"it gives only energy, which has not moved twice within {MAX_STEP_S} s")
        return self._rate_w

    def _discover(self) -> Iterator[tuple[str, Any]]:
        chassis = self._get(self._start)
        yield self._start, chassis
        for schema in ("EnvironmentMetrics", "Power"):
            link = _at(chassis, schema, "@odata.id")
            if isinstance(link, str) and link.startswith("/"):  # never send the password to another host
                yield link, self._get(link, optional=True)

    def _get(self, link: str, optional: bool = False) -> Any:
        path, _, pointer = link.partition("#")
        try:
            reply = self._session.get(self._origin + path, auth=self._login(), timeout=TIMEOUT_S, allow_redirects=False)
        except requests.exceptions.SSLError:
            remedy = "give its certificate or its CA's with --redfish-ca-file, and use the name that is in it"
            raise Fault(f"TLS to {self._origin} failed", remedy) from None
        except requests.RequestException as error:
            remedy = "check --redfish-url, and that this node can reach its BMC"
            raise Fault(f"{self._origin} does not answer ({type(error).__name__})", remedy) from None
        if reply.status_code in (401, 403):
            remedy = "check --redfish-user and --redfish-password-file; a read-only account is enough"
            raise Fault(f"the BMC refuses the login ({reply.status_code})", remedy, LOGIN_WAIT_S)
        if reply.status_code != 200 and not optional:
            raise Fault(f"{path} answers {reply.status_code}")
        return _at(json_object(reply), *pointer.split("/")[1:])

    def _login(self) -> tuple[str, str] | None:
        """Basic authentication uses up none of a BMC's few sessions. The password is read for each request."""
        user, file = self._settings.redfish_user, self._settings.redfish_password_file
        if not user or not file:
            return None
        try:  # requests encodes as Latin-1, so this sends the file's own bytes
            return user, file.read_text("latin-1").rstrip("\r\n")
        except OSError as error:
            raise Fault(f"{file}: {error.strerror}", "check --redfish-password-file") from None
