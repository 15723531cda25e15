"""Other people's logs and intensities, against totals that were counted apart from Joulebook."""

import csv
import re
from datetime import UTC, datetime

import pytest

from tests.harness import GPUS, KWH, record, shared

XDMOD = (
    "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,End,Elapsed,"
    "ExitCode,State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName"
)


def totals(books):
    books.runs()
    return books.json("report")["total"]


def test_phillips(books):
    books.apply(machine=GPUS)
    for _ in range(2):
        books.ok("import", "jobs", shared("jobs/sacct/xdmod-phillips.txt"), "--cluster", "vega", "--columns", XDMOD)
    total = totals(books)
    assert (total["runs"], round(total["core_hours"], 4), round(total["gpu_hours"], 4)) == (
        4024,
        11767.9883,
        506.9128,
    )


def test_phillips_moved_to_2023_has_the_carbon_of_a_plain_calculation(books):
    shift = datetime(2023, 6, 1, tzinfo=UTC) - datetime(2016, 12, 1, tzinfo=UTC)
    log = re.sub(
        r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d",
        lambda match: (datetime.fromisoformat(match[0]) + shift).isoformat(),
        shared("jobs/sacct/xdmod-phillips.txt").read_text(),
    )
    series = shared("outside/electricitymaps/GB_2023_hourly.csv")
    books.apply(site={"zone": "GB", "pue": 1.3}, machine=GPUS | {"gpus": 8})
    books.ok("import", "jobs", books.file(log), "--columns", XDMOD)
    books.ok("import", "grid", series, "--zone", "GB")

    def seconds(text):
        return int(datetime.fromisoformat(text + "Z").timestamp())

    hourly = {seconds(row[0]): float(row[5]) for row in list(csv.reader(series.read_text().splitlines()))[1:]}
    grams = 0
    for line in log.splitlines():
        job = dict(zip(XDMOD.split(","), line.split("|"), strict=True))
        start, end = seconds(job["Start"]), seconds(job["End"])
        days, _, clock = job["Elapsed"].rpartition("-")
        elapsed = 86400 * int(days or 0) + sum(int(n) * s for n, s in zip(clock.split(":"), (3600, 60, 1), strict=True))
        if elapsed:
            held = dict(item.split("=") for item in job["AllocTRES"].split(","))
            watts = 10 * int(held["cpu"]) + 400 * int(held.get("gres/gpu", 0))
            for hour in range(start - start % 3600, end, 3600):
                overlap = min(end, hour + 3600) - max(start, hour)
                grams += watts * elapsed * overlap / (end - start) / KWH * 1.3 * hourly[hour]
    assert totals(books)["operational_g"] == pytest.approx(grams, rel=1e-7)


@pytest.mark.parametrize(
    ("name", "timezone"),
    [
        ("sacct-P-D", "UTC"),
        ("sacct-P-D-noconvert", "UTC"),
        ("sacct-P-D-epoch-0x1f", "Asia/Tokyo"),
        ("sacct-P-X-D-new-york", "America/New_York"),
    ],
)
def test_a_real_slurms_log(books, name, timezone):
    """The printed total has 5 core-seconds of a resize twice, and a job that was still running."""
    books.apply(site={"timezone": timezone}, machine={"cores": 8, "gpus": 4})
    books.ok("import", "jobs", shared(f"jobs/sandbox-22.05/{name}.txt"), "--cluster", "vega")
    total = totals(books)
    assert (total["runs"], total["core_hours"] * 3600, total["gpu_hours"] * 3600) == pytest.approx((24, 596, 168))
    runs = books.runs()
    assert (runs["26"]["end"], runs["29"]["charge"], runs["2"]["start"]) == (
        None,
        0,
        "2027-01-01T20:35:06+00:00",
    )
    assert runs["22"]["core_hours"] * 3600 == pytest.approx(15)


def test_dumps_of_one_log_in_other_shapes_charge_once(books):
    books.apply(machine={"cores": 8, "gpus": 4})
    for name in ("sacct-P-X", "sacct-P-D", "sacct-P-X-D-by-id", "sacct-P"):
        books.ok("import", "jobs", shared(f"jobs/sandbox-22.05/{name}.txt"))
    assert (totals(books)["runs"], totals(books)["core_hours"] * 3600) == pytest.approx((24, 596))
    assert books.runs()["24"]["energy_j"] == pytest.approx(5979, abs=0.01)


def test_reused_job_ids_are_other_jobs(books):
    books.apply(machine={"cores": 8})
    books.ok("import", "jobs", shared("jobs/sandbox-22.05/sacct-P-D-extern-idreuse.txt"))
    assert (totals(books)["runs"], round(totals(books)["core_hours"], 4)) == (11, 0.0253)


@pytest.mark.parametrize(("zone", "mean"), [("GB", 187.5), ("DE", 367.0), ("AU-SA", 187.9)])
def test_a_year_of_electricity_maps(books, zone, mean):
    books.apply(site={"zone": zone})
    stored = books.json("import", "grid", shared(f"outside/electricitymaps/{zone}_2023_hourly.csv"), "--zone", zone)
    books.import_jobs(record(1, 0, 0, energy_j=KWH) | {"start": "2023-01-01", "end": "2024-01-01"})
    part = books.part(1)
    assert (stored["stored"], round(part["operational_g"], 1), part["fallback_share"]) == (8760, mean, 0)


def test_their_newer_header_and_a_file_of_another_zone(books):
    books.apply()
    file = shared("outside/electricitymaps/FR_2024_hourly.first24h.csv")
    assert "the file is for zone FR, not GB" in books.run("import", "grid", file, "--zone", "GB").err
    books.ok("import", "grid", file, "--zone", "FR")
    books.import_jobs(record(1, 0, 0, energy_j=KWH) | {"start": "2024-01-01 00:00", "end": "2024-01-01 02:00"})
    assert books.part(1)["operational_g"] == pytest.approx((29.09 + 30.08) / 2)
