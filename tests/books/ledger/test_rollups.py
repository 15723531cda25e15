"""A whole site's reports read coarser sums, which must say what the daily ones do."""

from datetime import date, timedelta

from hypothesis import example, given, settings
from hypothesis import strategies as st

from joulebook.books.access.caller import operator
from joulebook.features.reports.totals import ReportRequest, report
from tests.harness import record

DAY, FIRST = 86400, date(2024, 1, 1)  # 731 days before T0
RAN = [*range(-3, 800, 7), 0, 30, 31, 59, 60, 365, 366, 730, 731]


def test_any_period_has_just_its_own_runs(books):
    books.apply()
    ends = [(day - 731) * DAY + 3600 for day in RAN]
    books.import_jobs(*(record(k, end - 60, end) for k, end in enumerate(ends)))
    books.runs()

    @settings(max_examples=30)
    @given(st.integers(-5, 805), st.integers(-5, 805))
    @example(0, 365)
    @example(1, 730)
    @example(31, 59)
    def check(a, b):
        first, last = sorted([a, b])
        period = {"from": FIRST + timedelta(days=first), "to": FIRST + timedelta(days=last)}
        for by in ("project", "user", "month"):
            found = report(books.db, operator(), ReportRequest(**period, by=by))
            assert found["total"]["runs"] == sum(first <= day <= last for day in RAN)

    check()
