"""A whole site's reports read sums by day, month and year, which must say what adding up the runs does."""

from collections import defaultdict
from datetime import date, timedelta

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from joulebook.books.access.caller import operator
from joulebook.features.reports.totals import ReportRequest, report
from tests.harness import KWH, record

DAY, FIRST = 86400, date(2024, 1, 1)  # 731 days before T0
# No two runs use the same energy, so one that is counted in another's place changes a sum.
RUNS = [
    {
        "day": FIRST + timedelta(days=day),
        "project": ("physics", "biology")[k % 2],
        "user": ("ada", "ben", "cy")[k % 3],
        "cores": 1 + k % 8,
        "kwh": 0.04 + 0.0001 * k,
    }
    for k, day in enumerate([*range(-3, 800, 7), 0, 30, 31, 59, 60, 365, 366, 730, 731])
]
KEYS = {
    "project": lambda run: run["project"],
    "user": lambda run: run["user"],
    "machine": lambda run: "m",
    "month": lambda run: f"{run['day']:%Y-%m}",
    "day": lambda run: str(run["day"]),
}


def added_up(runs):
    """Each run takes an hour, on a grid of 100 g/kWh, and is charged its energy."""
    kwh = sum(run["kwh"] for run in runs)
    sums = {"runs": len(runs), "core_hours": sum(run["cores"] for run in runs), "energy_j": kwh * KWH}
    return pytest.approx(sums | {"operational_g": 100 * kwh, "charge": kwh})


def figures(row):
    names = ("runs", "core_hours", "energy_j", "operational_g")
    return {name: row[name] for name in names} | {"charge": row["charges"].get("kWh", 0)}


def logged(job, run):
    start = ((run["day"] - FIRST).days - 731) * DAY + 3600
    fields = {name: run[name] for name in ("project", "user", "cores")}
    return record(job, start, start + 3600, energy_j=round(run["kwh"] * KWH), **fields)


def test_any_period_has_the_sums_of_just_its_own_runs(books):
    books.apply(tariffs=[{"method": "energy"}])
    records = [logged(job, run) for job, run in enumerate(RUNS)]
    books.import_jobs(*records[::2])
    books.import_jobs(*records[1::2])  # added to the months and years that the first import began
    books.runs()

    @settings(max_examples=30)
    @given(st.integers(-5, 805), st.integers(-5, 805))
    @example(0, 365)
    @example(1, 730)
    @example(31, 59)
    @example(2, 728)  # two years, less two days at each end
    @example(100, 500)
    def check(a, b):
        first, last = (FIRST + timedelta(days=day) for day in sorted([a, b]))
        within = [run for run in RUNS if first <= run["day"] <= last]
        for by, key in KEYS.items():
            groups = defaultdict(list)
            for run in within:
                groups[key(run)].append(run)
            found = report(books.db, operator(), ReportRequest(**{"from": first, "to": last}, by=by))
            assert figures(found["total"]) == added_up(within)
            assert {row[by]: figures(row) for row in found["rows"]} == {k: added_up(v) for k, v in groups.items()}

    check()
