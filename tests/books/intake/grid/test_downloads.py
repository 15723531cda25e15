"""The providers' files. Sums and counts were taken with awk."""

import gzip
import json

import pytest

from tests.books.intake.grid.steps import COST, EUROS, run, set_up
from tests.databases import only_on
from tests.harness import shared

pytestmark = only_on("sqlite")
RTE = "Périmètre\tNature\tDate\tHeures\tTaux de Co2\n"


@pytest.mark.parametrize(
    ("file", "zone", "stored", "start", "end", "mean"),
    [
        ("eco2mix/eCO2mix_RTE_En-cours-TR.xls", "FR", 2344, "2016-05-31T22:00", "2016-06-25T08:00", 73116 / 2344),
        (
            "eco2mix/odre_export_eco2mix-national-tr.csv",
            "FR",
            2976,
            "2021-11-30T23:00",
            "2021-12-31T23:00",
            191501 / 2976,
        ),
        ("eco2mix/odre_v1_records_2023-09-21.json", "FR", 97, "2023-09-21T00:45", "2023-09-21T01:00", 13),
        ("eco2mix/odre_v2.1_records.constructed.json", "FR", 8, "2023-09-21T01:45", "2023-09-21T02:15", (13 + 100) / 2),
        ("neso/download_national.csv", "GB", 49, "2026-01-19T00:00", "2026-01-19T01:00", (162 + 170) / 2),
        ("neso/national_2019_api_dump.csv", "GB", 17520 - 308, "2019-01-01T00:00", "2019-01-01T01:00", (111 + 114) / 2),
        ("neso/national_current.json", "GB", 1, "2021-04-30T22:30", "2021-04-30T23:00", 100),  # only a forecast
        ("neso/regional_regionid_current.json", "GB", 1, "2021-04-30T22:30", "2021-04-30T23:00", 210),
        ("electricitymaps/v3_past_range.json", "DK-DK2", 2, "2024-03-18T02:00", "2024-03-18T04:00", (161 + 167) / 2),
        ("electricitymaps/v3_latest.json", "US-CAR-DUK", 1, "2024-03-06T19:00", "2024-03-06T20:00", 216),
        ("electricitymaps/v4_forecast.json", "DK-DK2", 25, "2026-08-22T20:00", "2026-08-22T21:00", 100),
        ("watttime/historical.docs-example.json", "US", 2, "2022-07-15T00:00", "2022-07-15T00:10", 100),  # marginal
        ("energy-charts/co2eq_fr_2026-10-04.json", "FR", 24 + 75, "2026-10-04T03:45", "2026-10-04T04:15", 79.8),
    ],
)
def test_a_download(books, set_clock, file, zone, stored, start, end, mean):
    set_clock("2026-12-01T00:00Z")
    set_up(books, zone)
    run(books, start, end)
    assert books.json("import", "grid", shared(f"outside/{file}"), "--zone", zone)["stored"] == stored
    assert books.json("explain", 1)["operational_g"] == pytest.approx(mean)


def test_nesos_regions_need_a_choice_and_zero_is_a_value(books):
    set_up(books, "GB")
    run(books, "2025-04-06T00:00", "2025-04-06T01:00")
    command = ["import", "grid", shared("outside/neso/download_regional.csv"), "--zone", "GB"]
    assert "expected --region with one of North Scotland, " in books.run(*command).err
    for region, mean in ("13", (71 + 74) / 2), ("North Scotland", 0):
        books.ok(*command, "--region", region)
        assert books.part(1)["operational_g"] == mean


def test_rtes_file_on_the_days_when_the_clocks_change(books):
    set_up(books, "FR")
    run(books, "2025-10-26T00:00", "2025-10-26T00:30")
    run(books, "2025-10-26T01:00", "2025-10-26T01:30", job=2)
    rows = ["2025-03-30\t02:00\t9", "2025-10-26\t02:00\t10", "2025-10-26\t02:30\t15", "2025-10-26\t02:00\t20"]
    text = RTE + "".join(f"France\tDonnées définitives\t{row}\t\n" for row in rows)
    result = books.json("import", "grid", books.file(text.encode("latin-1")), "--zone", "FR")
    assert result["notes"] == ["lines 2, 4 were left out: clocks in Paris changed, so their hour came twice or never"]
    assert [books.part(job)["operational_g"] for job in (1, 2)] == [10, 20]


def test_gzipped_prices_whose_step_changes(books):
    set_up(books, "FR", site=EUROS, tariffs=COST)
    run(books, "2025-09-30T21:00", "2025-09-30T22:30", kwh=1500)
    starts = [1759266000 + 60 * minutes for minutes in (0, 60, 75)]
    saved = {"unix_seconds": starts, "price": [100, -40, None], "unit": "EUR / MWh"}
    books.ok("import", "grid", books.file(gzip.compress(json.dumps(saved).encode())), "--zone", "FR")
    assert books.part(1)["charge"] == 100 - 40 / 4 + 250 / 4


def test_files_that_went_through_a_spreadsheet(books):
    set_up(books, "FR", site=EUROS | {"timezone": "Europe/Paris"}, tariffs=COST)
    run(books, "2026-01-13T00:00Z", "2026-01-13T01:00Z", kwh=10)
    for text in (
        "Start;End;Price per kWh\r\n13.01.2026 01:00;13.01.2026 02:00;\N{MINUS SIGN}0,055\r\n",
        "Datetime (UTC);Carbon Intensity gCO?eq/kWh (LCA)\r\n13.01.2026 00:00;29,5\r\n",
    ):
        books.ok("import", "grid", books.file(text), "--zone", "FR")
    assert (books.part(1)["charge"], books.part(1)["operational_g"]) == (-0.55, 295)


def test_files_that_are_refused(books):
    set_up(books, "FR")
    for file, message in [
        (shared("outside/neso/download_national.csv"), "NESO covers only GB, not FR"),
        (shared("outside/electricitymaps/v3_history.json"), "the values are for DE, not FR"),
        (shared("outside/watttime/signal_index.json"), "got 'percentile'"),
        (shared("outside/neso/error_500.json"), "expected a reply with values"),
        ('{"unix_seconds": [0, 900], "co2eq": [1]}', "co2eq: expected 2 values"),
        ('{"unix_seconds": [0,\n', "expected JSON: Expecting value: line 2"),
        (RTE + "France\t\t2025-01-01\t00:00\tlow\n", ":2: taux_de_co2: expected a number, got 'low'"),
        ("start,end,price_per_kwh\n2026-01-01,2026-01-02,1", ":2: currency: expected a currency such as EUR"),
    ]:
        result = books.run("import", "grid", books.file(file) if isinstance(file, str) else file, "--zone", "FR")
        assert (result.status, message in result.err) == (1, True), result
