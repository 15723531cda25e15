"""A batch of readings as a node sends it."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from joulebook.core.attribution import SLOT
from joulebook.core.readings import NOT_READ, Batch, Layout, Meter, Sighting
from joulebook.core.units import DAY, SECOND, Ints
from joulebook.errors import FutureReadings, Invalid
from joulebook.fields import Text, describe_all

MAX_AHEAD = 300 * SECOND
MAX_SPAN = 32 * DAY
MAX_METERS = 256
MAX_WORK = 1_000_000  # jobs x intervals
MAX_VALUE = 9e15  # its thousandths still fit 64 bits

Series = Annotated[list[float | None], Field(fail_fast=True)]
Instant = Annotated[float, Field(ge=0, le=1e10)]


class Wire(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class MeterReadings(Wire):
    id: Text = Field(description="For a GPU, the UUID of the whole card")
    kind: Literal["gpu", "cpu", "memory", "other", "node"]
    source: Text | None = None
    energy_j: Series


class JobReadings(Wire):
    id: Text = Field(description="The scheduler's raw job id")
    attempt: int | None = Field(None, ge=0, le=2**32)
    start: Instant | None = Field(None, description="When the prolog ran")
    end: Instant | None = Field(None, description="When the epilog ran")
    cpus: float | None = Field(None, ge=0, le=1e6, description="Logical CPUs held")
    memory_gb: float | None = Field(None, ge=0, le=1e7, description="Memory held")
    gpus: list[Text] | None = Field(None, max_length=MAX_METERS, description="Cards held; leave it out if not known")
    gpu_shares: dict[Text, Annotated[float, Field(gt=0, le=1)]] = Field(
        {}, max_length=MAX_METERS, description="For MIG"
    )
    cpu_s: Series | None = None
    memory_used_gb: Series | None = None
    gpu_s: dict[Text, Series] = Field(
        {}, max_length=MAX_METERS, description="Busy seconds of its processes on each card"
    )


class Readings(Wire):
    """Arrays run along `t`, in Unix seconds. All but `memory_used_gb` are cumulative; null is "not read"."""

    format: Literal[1] = 1
    node: Text
    t: list[float] = Field(min_length=2, max_length=100_000, fail_fast=True)
    meters: list[MeterReadings] = Field(max_length=MAX_METERS, fail_fast=True)
    cpus: int | None = Field(None, gt=0, le=10**6, description="Logical CPUs")
    cpu_s: Series | None = Field(None, description="Busy CPU time of the whole node")
    memory_used_gb: Series | None = None
    jobs: list[JobReadings] | None = Field(None, max_length=4096, fail_fast=True)


def parse(body: bytes, now: int) -> tuple[str, Batch]:
    """The node's name and its batch."""
    try:
        wire = Readings.model_validate_json(body)
    except ValidationError as error:
        many = error.error_count() > 1000  # too dear to spell out
        raise Invalid(
            "expected a batch of readings, got other keys" if many else describe_all(error.errors())
        ) from None
    table = _Table(wire.t)
    meters = tuple(
        Meter(m.id, m.kind, table.add(m.energy_j, "meters", k, "energy_j"), m.source) for k, m in enumerate(wire.meters)
    )
    if len({meter.id for meter in meters}) < len(meters):
        raise Invalid("meters: expected each id once")
    jobs = tuple(_sighting(job, k, table) for k, job in enumerate(wire.jobs or ()))
    cpu_row, memory_row = (
        table.optional(wire.cpu_s, "cpu_s"),
        table.optional(wire.memory_used_gb, "memory_used_gb"),
    )
    batch = Batch(Layout(meters, jobs, wire.cpus, cpu_row, memory_row), table.checked())
    t = batch.t
    if not (t[1:] > t[:-1]).all():
        raise Invalid("t: expected times that rise by at least a millisecond")
    if t[-1] - t[0] > MAX_SPAN:
        raise Invalid(f"t: a batch may span at most {MAX_SPAN // DAY} days")
    if jobs:
        cards = {gpu for job in jobs for gpu in job.gpus or job.gpu_rows} | {m.id for m in meters if m.kind == "gpu"}
        work = len(jobs) * (len(t) + (t[-1] - t[0]) // SLOT)
        if len(cards) > MAX_METERS or work > MAX_WORK or work * len(cards) > 10 * MAX_WORK:
            raise Invalid("jobs: too many jobs and GPUs for so long a batch; send it in shorter parts")
    if t[-1] > now + MAX_AHEAD:
        raise FutureReadings(f"t: expected Unix seconds up to now; the last is {(t[-1] - now) // SECOND} s ahead")
    return wire.node, batch


class _Table:
    """Gathers a batch's series, so that they are checked as one array."""

    def __init__(self, t: list[float]) -> None:
        self.series: list[Series | list[float]] = [t]
        self.paths: list[tuple[str | int, ...]] = [("t",)]

    def add(self, series: Series, *path: str | int) -> int:
        self.series.append(series)
        self.paths.append(path)
        if len(series) != len(self.series[0]):
            raise self._wrong(-1, f"expected {len(self.series[0])} values, one for each of t, got {len(series)}")
        return len(self.series) - 1

    def optional(self, series: Series | None, *path: str | int) -> int | None:
        return None if series is None else self.add(series, *path)

    def checked(self) -> Ints:
        values = np.array(self.series, float)
        highest = np.fmax.accumulate(values, axis=1)
        if (wrong := (values < 0) | (highest > MAX_VALUE)).any():
            raise self._wrong(int(wrong.any(axis=1).argmax()), f"expected values from 0 to {MAX_VALUE:g}")
        if (falls := values < highest).any():
            for row in np.flatnonzero(falls.any(axis=1)).tolist():
                if self.paths[row][-1] != "memory_used_gb":
                    raise self._wrong(row, f"expected values that never fall, but [{falls[row].argmax()}] does")
        return np.fmax(np.rint(values * 1000), NOT_READ).astype(np.int64)  # type: ignore[no-any-return]

    def _wrong(self, row: int, message: str) -> Invalid:
        return Invalid(describe_all([{"loc": self.paths[row], "msg": message, "type": ""}]))


def _sighting(job: JobReadings, k: int, table: _Table) -> Sighting:
    known = job.gpus is not None or job.gpu_shares
    return Sighting(
        job.id,
        job.attempt,
        start=None if job.start is None else round(job.start * SECOND),
        end=None if job.end is None else round(job.end * SECOND),
        cpus=job.cpus,
        memory_gb=job.memory_gb,
        gpus=dict.fromkeys(job.gpus or (), 1.0) | job.gpu_shares if known else None,
        cpu_row=table.optional(job.cpu_s, "jobs", k, "cpu_s"),
        memory_row=table.optional(job.memory_used_gb, "jobs", k, "memory_used_gb"),
        gpu_rows={gpu: table.add(series, "jobs", k, "gpu_s", gpu) for gpu, series in job.gpu_s.items()},
    )
