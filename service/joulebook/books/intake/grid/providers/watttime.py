"""WattTime: operating emissions, as an hourly average or a five-minute marginal rate."""

from base64 import b64encode
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, Field

from joulebook.books.facts.grid.series import Signal
from joulebook.books.intake.grid.http import Http, ProviderError
from joulebook.books.intake.grid.providers.base import Point, Provider, checked, require_place, stamp
from joulebook.core.accounting.units import DAY, SECOND
from joulebook.support import clock

USER, PASSWORD = "JOULEBOOK_WATTTIME_USER", "JOULEBOOK_WATTTIME_PASSWORD"
KG_PER_LB = 0.45359237  # and so g/kWh for each lb/MWh


class Login(BaseModel):
    token: str = Field(min_length=1)


class Row(BaseModel):
    point_time: AwareDatetime
    value: float | None
    imputed_data_used: bool | None = None


class Meta(BaseModel):
    region: str
    signal_type: Literal["co2_aoer", "co2_moer"]
    units: Literal["lbs_co2_per_mwh"]  # its index comes in the same envelope, as a percentile
    data_point_period_seconds: int = Field(gt=0, le=86_400)
    generated_at: str | None = None  # only a forecast has one


class Reply(BaseModel):
    meta: Meta
    data: list[Row]


class WattTime(Provider):
    source = "WattTime"
    url = "https://api.watttime.org"
    signals = ("intensity", "forecast")
    bases = ("direct", "marginal")
    needs_region = True
    secrets = (USER, PASSWORD)
    longest = 30 * DAY

    _token: str | None = None

    def fetch(self, http: Http, signal: Signal, start: int, end: int) -> Iterator[Point]:
        if signal == "forecast":  # there is none of the average
            reply = self._get(http, "forecast", signal_type="co2_moer", horizon_hours=72)
        else:
            kind = "co2_moer" if self.basis == "marginal" else "co2_aoer"
            period = {"start": stamp(start), "end": stamp(end)}
            reply = self._get(http, "historical", signal_type=kind, include_imputed_marker="true", **period)
        return (point._replace(signal=signal) for point in self.parse(reply))

    def _get(self, http: Http, endpoint: str, **query: Any) -> Any:
        expired_perhaps = self._token is not None
        self._token = self._token or _log_in(http)
        try:
            return http.get(
                f"/v3/{endpoint}", query | {"region": self.region}, {"Authorization": f"Bearer {self._token}"}
            )
        except ProviderError as error:
            if error.status != 401 or not expired_perhaps:
                raise
        self._token = None
        return self._get(http, endpoint, **query)

    @staticmethod
    def recognises(reply: dict[str, Any]) -> bool:
        return "meta" in reply

    def parse(self, reply: Any) -> Iterator[Point]:
        found = checked(Reply, reply)
        require_place(found.meta.region, self.region)
        signal: Signal = "forecast" if found.meta.generated_at else "intensity"
        basis = "marginal" if found.meta.signal_type == "co2_moer" else "direct"
        for row in found.data:
            start = clock.instant(row.point_time)
            end = start + found.meta.data_point_period_seconds * SECOND
            yield Point(signal, start, end, row.value and row.value * KG_PER_LB, basis, bool(row.imputed_data_used))


def _log_in(http: Http) -> str:
    credentials = http.hide(b64encode(f"{http.secret(USER)}:{http.secret(PASSWORD)}".encode()).decode())
    return http.hide(checked(Login, http.get("/login", headers={"Authorization": f"Basic {credentials}"})).token)
