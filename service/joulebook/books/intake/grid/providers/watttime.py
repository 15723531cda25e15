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
KG_PER_LB = 0.45359237  # which also turns lb/MWh into g/kWh
NO_SUCH_REGION = (400, 403, 404)


class Login(BaseModel):
    token: str = Field(min_length=1)


class Row(BaseModel):
    point_time: AwareDatetime
    value: float | None
    imputed_data_used: bool | None = None


class Meta(BaseModel):
    region: str
    signal_type: Literal["co2_aoer", "co2_moer"]
    units: Literal["lbs_co2_per_mwh"]  # its signal index has the same shape, but is a percentile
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
    _average_region: str | None = None  # known after the first reply

    def fetch(self, http: Http, signal: Signal, start: int, end: int) -> Iterator[Point]:
        period = {"start": stamp(start), "end": stamp(end), "include_imputed_marker": "true"}
        if signal == "forecast":  # WattTime forecasts only the marginal rate
            reply = self._get(http, "forecast", region=self.region, signal_type="co2_moer", horizon_hours=72)
        elif self.basis == "marginal":
            reply = self._get(http, "historical", region=self.region, signal_type="co2_moer", **period)
        else:
            reply = self._get_average(http, period)
        return (point._replace(signal=signal) for point in self.parse(reply))

    @property
    def _whole_grid(self) -> str | None:
        """The grid that the region is a part of: CAISO for CAISO_NORTH."""
        return self.region and self.region.partition("_")[0]

    def _get_average(self, http: Http, period: dict[str, str]) -> Any:
        """WattTime gives marginal rates for the parts of a large grid, but often an average only for all of it."""
        region = self._average_region or self.region
        try:
            reply = self._get(http, "historical", region=region, signal_type="co2_aoer", **period)
        except ProviderError as error:
            region_refused = self._token and error.status in NO_SUCH_REGION
            if not region_refused or self._average_region or region == self._whole_grid:
                raise
            region = self._whole_grid
            reply = self._get(http, "historical", region=region, signal_type="co2_aoer", **period)
        self._average_region = region
        return reply

    def _get(self, http: Http, endpoint: str, **query: Any) -> Any:
        may_have_expired = self._token is not None
        self._token = self._token or _log_in(http)
        try:
            return http.get(f"/v3/{endpoint}", query, {"Authorization": f"Bearer {self._token}"})
        except ProviderError as error:
            if error.status != 401 or not may_have_expired:
                raise
        self._token = None
        return self._get(http, endpoint, **query)

    @staticmethod
    def recognises(reply: dict[str, Any]) -> bool:
        return "meta" in reply

    def parse(self, reply: Any) -> Iterator[Point]:
        found = checked(Reply, reply)
        if (found.meta.signal_type, found.meta.region) != ("co2_aoer", self._whole_grid):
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
