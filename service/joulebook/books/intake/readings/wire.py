"""A batch of readings as a node sends it."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from math import isnan, nan
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from joulebook.books.facts.readings import codec
from joulebook.books.facts.readings.store import MAX_SPAN
from joulebook.core.accounting.attribution import SLOT
from joulebook.core.accounting.readings import NOT_READ, Batch, Layout, Meter, Sighting
from joulebook.core.accounting.units import DAY, SECOND, Ints
from joulebook.support.errors import FutureReadings, Invalid
from joulebook.support.fields import Text, describe_all

MAX_AHEAD = 300 * SECOND
MAX_METERS = 256
MAX_INSTANTS = 100_000
MAX_WORK = 1_000_000  # jobs x intervals
MAX_VALUE = 9e15  # its thousandths still fit 64 bits
SMALL_OUTLINE = 2048  # bytes; so all that are remembered take under 100 MB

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
    t: list[float] = Field(min_length=2, max_length=MAX_INSTANTS, fail_fast=True)
    meters: list[MeterReadings] = Field(max_length=MAX_METERS, fail_fast=True)
    cpus: int | None = Field(None, gt=0, le=10**6, description="Logical CPUs")
    cpu_s: Series | None = Field(None, description="Busy CPU time of the whole node")
    memory_used_gb: Series | None = None
    jobs: list[JobReadings] | None = Field(None, max_length=4096, fail_fast=True)


class Outline(NamedTuple):
    """A batch without its numbers."""

    node: str
    layout: bytes
    rows: int
    gauges: list[int]
    jobs: int
    cards: int


class Received(NamedTuple):
    """A batch whose numbers have yet to be checked. They are doubles, one series after another."""

    outline: Outline
    instants: int
    numbers: bytes


def parse(body: bytes, now: int) -> tuple[str, Batch]:
    """The node's name and its batch."""
    batch = receive(body)
    return batch.outline.node, Batch(codec.layout_from(batch.outline.layout), checked([batch], now))


def receive(body: bytes) -> Received:
    """Split a batch into its outline and its numbers.

    The outline is validated once, and cached while nodes repeat it.
    """
    try:
        return _take_apart(msgspec.json.decode(body))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, struct.error):
        return _take_apart(_validated(body))  # the slow way, which says what is wrong or converts what it can


def checked(batches: Sequence[Received], now: int) -> Ints:
    """Check the numbers of batches that have equally many instants, and return them as one array of thousandths.

    An error's message is accurate only if a single batch was given.
    """
    outlines = [batch.outline for batch in batches]
    numbers = np.frombuffer(b"".join([batch.numbers for batch in batches])).reshape(-1, batches[0].instants)
    firsts = list(accumulate([outline.rows for outline in outlines[:-1]], initial=0))
    least, most = numbers.min(), numbers.max()
    gaps = isnan(least)
    if not (least >= 0 and most <= MAX_VALUE) and (wrong := (numbers < 0) | (numbers > MAX_VALUE)).any():
        raise _wrong(outlines[0], int(wrong.any(axis=1).argmax()), f"expected values from 0 to {MAX_VALUE:g}")
    falls = numbers[:, 1:] < (np.fmax.accumulate(numbers, axis=1) if gaps else numbers)[:, :-1]
    if gauges := [first + row for first, outline in zip(firsts, outlines, strict=True) for row in outline.gauges]:
        falls[gauges] = False
    if falls.any():
        row, column = np.argwhere(falls)[0].tolist()
        raise _wrong(outlines[0], row, f"expected values that never fall, but [{column + 1}] does")
    thousandths = np.rint(numbers * 1000)
    values: Ints = (np.fmax(thousandths, NOT_READ) if gaps else thousandths).astype(np.int64)

    t = values[firsts]
    if (t[:, 1:] <= t[:, :-1]).any():
        raise Invalid("t: expected times that rise by at least a millisecond")
    for outline, first, last in zip(outlines, t[:, 0].tolist(), t[:, -1].tolist(), strict=True):
        if last - first > MAX_SPAN:
            raise Invalid(f"t: a batch may span at most {MAX_SPAN // DAY} days")
        work = outline.jobs * (batches[0].instants + (last - first) // SLOT)
        if outline.cards > MAX_METERS or work > MAX_WORK or work * outline.cards > 10 * MAX_WORK:
            raise Invalid("jobs: too many jobs and GPUs for so long a batch; send it in shorter parts")
        if last > now + MAX_AHEAD:
            raise FutureReadings(f"t: expected Unix seconds up to now; the last is {(last - now) // SECOND} s ahead")
    return values


def _validated(body: bytes) -> dict[str, Any]:
    try:
        batch = Readings.model_validate_json(body).model_dump()
    except ValidationError as error:
        many = error.error_count() > 1000  # listing them would take too long
        raise Invalid(
            "expected a batch of readings, got other keys" if many else describe_all(error.errors())
        ) from None
    for row, (owner, key) in enumerate(_series(batch), 1):
        if len(owner[key]) != len(batch["t"]):
            problem = f"expected {len(batch['t'])} values, one for each of t, got {len(owner[key])}"
            raise _wrong(_outline(_take_out(batch)[0]), row, problem)
    return batch


def _series(batch: Any) -> list[tuple[Any, str]]:
    """List the dictionary and the key of each series but `t`, in the order of the array's rows."""
    found = [(meter, "energy_j") for meter in batch["meters"]]
    for owner in (*(batch.get("jobs") or ()), batch):
        found += [(owner, key) for key in ("cpu_s", "memory_used_gb") if owner.get(key) is not None]
        if busy := owner.get("gpu_s"):
            found += [(busy, card) for card in busy]
    return found


def _take_out(batch: Any) -> tuple[bytes, list[Any]]:
    """Replace each series with the number of its row. Return the batch that is left, as JSON, and the series."""
    series, batch["t"] = [batch["t"]], [0, 0]
    for row, (owner, key) in enumerate(_series(batch), 1):
        series.append(owner[key])
        owner[key] = [row]
    return msgspec.json.encode(batch), series


def _take_apart(batch: Any) -> Received:
    text, series = _take_out(batch)
    if not 2 <= len(series[0]) <= MAX_INSTANTS:
        raise ValueError("t")
    outline = _known_outline(text) if len(text) <= SMALL_OUTLINE else _outline(text)
    doubles = struct.Struct(f"{len(series[0])}d").pack  # it takes only numbers, and only so many
    try:
        rows = [doubles(*row) for row in series]
    except struct.error:
        rows = [doubles(*series[0]), *(doubles(*[nan if v is None else v for v in row]) for row in series[1:])]
    return Received(outline, len(series[0]), b"".join(rows))


def _outline(text: bytes) -> Outline:
    wire = Readings.model_validate_json(text)
    meters = tuple(Meter(m.id, m.kind, _row(m.energy_j) or 0, m.source) for m in wire.meters)
    if len({meter.id for meter in meters}) < len(meters):
        raise Invalid("meters: expected each id once")
    jobs = tuple(map(_sighting, wire.jobs or ()))
    layout = Layout(meters, jobs, wire.cpus, _row(wire.cpu_s), _row(wire.memory_used_gb))
    cards = {gpu for job in jobs for gpu in job.gpus or job.gpu_rows} | {m.id for m in meters if m.kind == "gpu"}
    rows = 1 + len(_series(msgspec.json.decode(text)))
    return Outline(wire.node, codec.layout_bytes(layout), rows, layout.gauge_rows, len(jobs), len(cards))


_known_outline = lru_cache(maxsize=2**14)(_outline)


def _row(series: Series | None) -> int | None:
    return int(series[0] or 0) if series else None


def _sighting(job: JobReadings) -> Sighting:
    known = job.gpus is not None or job.gpu_shares
    return Sighting(
        job.id,
        job.attempt,
        start=None if job.start is None else round(job.start * SECOND),
        end=None if job.end is None else round(job.end * SECOND),
        cpus=job.cpus,
        memory_gb=job.memory_gb,
        gpus=dict.fromkeys(job.gpus or (), 1.0) | job.gpu_shares if known else None,
        cpu_row=_row(job.cpu_s),
        memory_row=_row(job.memory_used_gb),
        gpu_rows={gpu: _row(series) or 0 for gpu, series in job.gpu_s.items()},
    )


def _wrong(outline: Outline, row: int, message: str) -> Invalid:
    layout = codec.layout_from(outline.layout)
    names = {0: "t", layout.cpu_row: "cpu_s", layout.memory_row: "memory_used_gb"}
    names |= {meter.row: f"meters[{k}].energy_j" for k, meter in enumerate(layout.meters)}
    for k, job in enumerate(layout.jobs):
        names |= {job.cpu_row: f"jobs[{k}].cpu_s", job.memory_row: f"jobs[{k}].memory_used_gb"}
        names |= {theirs: f"jobs[{k}].gpu_s.{card}" for card, theirs in job.gpu_rows.items()}
    return Invalid(f"{names.get(row, 'a series')}: {message}")
