"""Deciding which of one job's records count. The outcome never depends on the order in which they came."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import permutations
from typing import Any
from zoneinfo import ZoneInfo

from joulebook.core.accounting.states import State
from joulebook.core.accounting.units import FOREVER, SECOND
from joulebook.support import clock

Record = dict[str, Any]
MINUTE = 60 * SECOND

# If a record lacks the field on the left, it takes the fields on the right from a record that it overruled.
DETAILS = {
    **{name: [name] for name in ("label", "state", "submit", "qos", "partition", "memory_gb", "cpu_s")},
    **{name: [name] for name in ("name", "time_limit_s")},
    "gpus": ["gpus", "cards"],
    "gpu_types": ["gpu_types"],
    "nodes": ["nodes", "node_count", "home", "site"],
}
ENERGY = ["energy_j", "node_wide", "from_steps"]


@dataclass
class Resolution:
    standing: list[Record] = field(default_factory=list)
    overruled: list[Record] = field(default_factory=list)  # kept, as a later record may bring them back
    refused: list[Record] = field(default_factory=list)


def slot(record: Record) -> tuple[int, int | None]:
    """Return a key that the records of one segment share. Each resize leaves a record with its own end."""
    return record["start"], record["end"] if record["state"] == State.RESIZED else None


def _rank(record: Record) -> tuple[bool, bool, int, int]:
    """Final beats running, and then the later revision wins."""
    return record["end"] < FOREVER, record["elapsed"] > 0, record["revised_at"], record["line"] or 0


def _is_finished_run(record: Record) -> bool:
    return bool(record["end"] < FOREVER and record["state"] != State.RESIZED and record["elapsed"] > 0)


def _minutes(record: Record) -> tuple[int, int]:
    start, end = (t if t == FOREVER else t - t % MINUTE for t in (record["start"], record["end"]))
    return start, end


def _mark_resizes(records: Sequence[Record]) -> None:
    """Mark resizes in a log that has no states. They show as records with one start, but other ends and sizes."""
    longest = {r["start"]: r for r in sorted(records, key=lambda r: r["end"]) if r["end"] < FOREVER}
    for record in records:
        last = longest.get(record["start"], record)
        cut = record["start"] < record["end"] < last["end"] and record["cores"] != last["cores"]
        if cut and record["node_wide"] and not record["state"]:
            record["state"] = State.RESIZED


def resolve(records: Sequence[Record], timezones: Sequence[str]) -> Resolution:
    """Sort a job's records into those that count, are overruled and are refused.

    Only new records have a `line`. `timezones` has every zone that the cluster's site has had.
    """
    _mark_resizes(records)
    result, by_slot = Resolution(), dict[tuple[int, int | None], list[Record]]()
    finished: list[Record] = []
    # A job runs once at a time, so a running record is obsolete once another attempt has started or ended after it.
    latest = max(r["end"] if _is_finished_run(r) else r["start"] for r in records)
    exact = {(r["person_id"], *_minutes(r)) for r in records if _minutes(r) != (r["start"], r["end"])}
    for record in sorted(records, key=_rank, reverse=True):
        if record["end"] == FOREVER and (record["start"] < latest or slot(record) in by_slot):
            continue
        if (record["person_id"], record["start"], record["end"]) in exact:  # a spreadsheet dropped its seconds
            result.overruled.append(record)
        elif slot(record) in by_slot:
            by_slot[slot(record)].append(record)
            result.overruled.append(record)
        elif _is_finished_run(record) and (rival := next(_rivals(record, finished, timezones), None)):
            # A rival corrects this record only if it was revised later, and is the same person's.
            corrected = rival["revised_at"] > record["revised_at"] and rival["person_id"] == record["person_id"]
            if corrected or not (record["line"] or rival["line"]):
                result.overruled.append(record)
            else:
                result.refused.append(record if record["line"] else rival)
        else:
            by_slot[slot(record)] = [record]
            if _is_finished_run(record):
                insort(finished, record, key=lambda r: r["start"])
    if result.refused:
        refused = {id(record): record for record in result.refused}
        result = resolve([record for record in records if id(record) not in refused], timezones)
        result.refused += refused.values()
    else:
        result.standing = [versions[0] for versions in by_slot.values()]
    return result


def _rivals(record: Record, finished: list[Record], timezones: Sequence[str]) -> Iterator[Record]:
    """Yield the runs that the record overlaps, or that it would equal if its log had been read in another time zone."""

    def near(start: int) -> list[Record]:
        at = bisect_left(finished, start, key=lambda r: r["start"])
        return finished[max(at - 1, 0) : at + 1]

    yield from (r for r in near(record["start"]) if r["start"] < record["end"] and record["start"] < r["end"])
    for one, other in permutations(timezones, 2):
        wall: datetime = clock.moment(record["start"], ZoneInfo(one))
        start = clock.instant(wall.replace(tzinfo=ZoneInfo(other)))
        yield from (r for r in near(start) if (r["start"], r["elapsed"]) == (start, record["elapsed"]))


def completed(result: Resolution) -> list[Record]:
    """Return the standing records, with their missing fields filled in from the records that they overruled."""
    earlier: dict[tuple[int, int], list[Record]] = {}
    for record in result.overruled:
        earlier.setdefault((record["start"], record["end"]), []).append(record)
    runs = []
    for record in result.standing:
        run, versions = dict(record), [record, *earlier.get((record["start"], record["end"]), [])]
        for name, fields in DETAILS.items():
            donor = next((r for r in versions if r[name] not in (None, "")), record)
            run |= {field: donor[field] for field in fields}
        # Prefer a figure that is the run's own, or that was checked against its steps, to an unchecked node-wide one.
        trusted = [r for r in versions if r["from_steps"] or (r["energy_j"] and not r["node_wide"])]
        donor, *_ = *trusted, *(r for r in versions if r["energy_j"]), record
        runs.append(run | {field: donor[field] for field in ENERGY})
    _share_repeated_figures(sorted(runs, key=lambda run: run["start"]))
    return runs


def _share_repeated_figures(runs: list[Record]) -> None:
    """Share out an energy that consecutive pieces of a job all repeat.

    A log that is dumped in windows may cut a job at each window's edge, and give every piece the energy of the whole.
    """
    pieces: list[list[Record]] = []
    for run in runs:
        last = pieces[-1][-1] if pieces else {}
        follows = (last.get("end"), last.get("energy_j")) == (run["start"], run["energy_j"])
        if follows and run["node_wide"] and last["state"] not in (State.REQUEUED, State.RESIZED):
            pieces[-1].append(run)
        else:
            pieces.append([run])
    for job in pieces:
        if len(job) > 1 and job[0]["energy_j"] and (elapsed := sum(run["elapsed"] for run in job)):
            for run in job:
                run["energy_j"] *= run["elapsed"] / elapsed
