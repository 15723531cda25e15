"""Each provider's protocol. Means and counts are those published with the recordings, or taken with awk."""

from datetime import timedelta

import pytest

from tests.books.intake.grid.providers import recorded, reply, table, when
from tests.books.intake.grid.steps import COST, EUROS, fetch, run, set_up, status
from tests.databases import only_on
from tests.harness import shared

pytestmark = only_on("sqlite")
HISTORY = {"signals": ["intensity"]}


@pytest.fixture(autouse=True)
def recordings():
    """The server reads them on its own thread, from where it could not skip a test."""
    shared("outside")


def test_electricity_maps_gives_a_year_ten_days_at_a_time(books, providers, set_clock):
    set_clock("2024-01-01T00:10Z")
    rows = table("electricitymaps/GB_2023_hourly.csv")
    providers.maps = [
        {"datetime": f"{r[0]}Z", "carbonIntensity": float(r[5]), "isEstimated": r[9] == "true"} for r in rows
    ]
    set_up(books, "GB", providers.feed("electricity-maps", **HISTORY))
    run(books, "2023-01-01", "2024-01-01")
    assert fetch(books)["intensity"]["stored"] == 8760
    part = books.part(1)
    assert (round(part["operational_g"], 1), part["intensity_sources"]) == (187.5, "Electricity Maps (lifecycle)")
    assert len(providers.calls) == 1 + 37  # the last three days, then 362


def test_a_free_key_of_electricity_maps_has_the_last_day_and_a_forecast(books, providers, set_clock):
    set_clock("2026-08-22T20:03Z")
    providers.free_key = True
    set_up(books, "DK-DK2", providers.feed("electricity-maps"))
    run(books, "2026-08-21T21:00", "2026-08-21T23:00")
    run(books, "2026-07-01T00:00", "2026-07-01T01:00", job=2)
    fetched = fetch(books)
    assert (fetched["intensity"]["stored"], fetched["forecast"]["stored"]) == (24, 25)
    assert {job: r["operational_g"] for job, r in books.runs().items()} == {"1": (205 + 175) / 2, "2": 100}
    feed = status(books)["feed"]
    assert feed["failures"] == 0
    assert "You do not have access to this specific endpoint" in feed["error"]
    assert not fetch(books)["intensity"]["notes"]  # it does not ask for July again


def test_a_free_key_says_that_it_cannot_fetch_the_past_again(books, providers, set_clock):
    set_clock("2026-08-22T20:03Z")
    providers.free_key = True
    set_up(books, "DK-DK2", providers.feed("electricity-maps", **HISTORY))
    result = books.run("grid", "fetch", "--from", "2026-08-21")
    assert (result.status, "24 values stored" in result.out) == (1, True)
    assert "to 2026-08-21T21:00:00+00:00 could not be had" in result.err
    assert status(books)["feed"]["failures"] == 0
    assert not fetch(books, "--from", "2026-08-22")["intensity"]["notes"]


def test_electricity_maps_answering_for_another_zone_is_not_believed(books, providers, set_clock):
    set_clock("2026-08-22T20:03Z")
    providers.free_key = True
    set_up(books, "FR", providers.feed("electricity-maps", **HISTORY))
    assert "the values are for DK-DK2, not FR" in books.run("grid", "fetch").err
    assert status(books)["sources"] == []


def test_electricity_maps_gives_tomorrows_auction_prices_and_none_of_its_own(books, providers, set_clock):
    set_clock("2026-08-22T20:03Z")
    providers.coming_prices = [
        {"datetime": f"2026-08-23T{hour}:00:00.000Z", "value": value, "unit": "EUR/MWh", "source": source}
        for hour, value, source in [
            (20, 120, "nordpool.com"),
            (21, 80, "nordpool.com"),
            (22, 9, "electricitymaps.com"),
            (23, 9, None),
        ]
    ]
    feed = providers.feed("electricity-maps", signals=["price"])
    set_up(books, "DK-DK2", feed, site=EUROS | {"day_ahead": True}, tariffs=COST)
    assert fetch(books)["price"]["stored"] == 2
    set_clock("2026-08-24T01:00Z")
    run(books, "2026-08-23T20:00", "2026-08-24T00:00", kwh=4)
    assert books.part(1)["charge"] == pytest.approx(0.12 + 0.08 + 2 * 0.25)


def test_electricity_maps_prices(books, providers, set_clock):
    set_clock("2026-08-22T20:03Z")
    providers.maps = [{"datetime": "2026-08-22T12:00:00.000Z", "value": -12.5, "unit": "EUR/MWh"}]
    set_up(books, "FR", providers.feed("electricity-maps", signals=["price"]), site=EUROS, tariffs=COST)
    run(books, "2026-08-22T12:00", "2026-08-22T13:00", kwh=100)
    fetch(books)
    assert books.part(1)["charge"] == -1.25
    assert [path for path, _ in providers.calls] == ["price-day-ahead/combined", "price-day-ahead/past-range"]


def test_neso_over_a_year_and_new_year_with_its_nulls_and_wild_forecasts(books, providers, set_clock):
    set_clock("2020-01-02T12:00Z")
    providers.neso = [
        {
            "from": start,
            "to": (when(start) + timedelta(minutes=30)).isoformat(),
            "intensity": {
                "forecast": float(forecast) if forecast else None,
                "actual": float(actual) if actual else None,
            },
        }
        for start, forecast, actual in table("neso/national_2019_api_dump.csv")
    ] + recorded("neso/national_range.json")["data"]
    set_up(books, "GB", providers.feed("neso", **HISTORY))
    run(books, "2019-12-31T23:30", "2020-01-01T01:00")
    run(books, "2019-01-01", "2020-01-01", job=2)
    assert fetch(books)["intensity"]["notes"] == []
    assert books.part(1)["operational_g"] == pytest.approx((180 + 182 + 181) / 3)
    assert status(books)["gap_hours"] == 308 / 2


@pytest.mark.parametrize(
    ("region", "year", "mean"), [(13, 2020, (199 + 206) / 2), ("london", 2020, 202.5), ("EN2", 2019, (105 + 99) / 2)]
)
def test_neso_by_region(books, providers, set_clock, region, year, mean):
    set_clock(f"{year}-01-01T06:00Z")
    set_up(books, "GB-SOUTH", providers.feed("neso", region=region))
    run(books, f"{year - 1}-12-31T23:30", f"{year}-01-01T00:30")
    fetch(books)
    assert books.part(1)["operational_g"] == mean
    assert status(books)["end"] == status(books, "forecast")["start"] == f"{year}-01-01T06:00:00+00:00"


def test_a_regions_estimates_are_no_gaps_even_for_another_region(books, providers, set_clock):
    set_clock("2020-01-01T06:00Z")
    set_up(books, "GB-SOUTH", providers.feed("neso", region=13, **HISTORY))
    run(books, "2020-01-01T00:00", "2020-01-01T00:30")
    fetch(books)
    set_clock("2020-01-04T06:00Z")
    providers.calls.clear()
    providers.instead = lambda *_: reply(None)
    set_up(books, "GB-SOUTH", providers.feed("neso", region=1, **HISTORY))
    fetch(books)
    assert [path for path, _ in providers.calls] == [
        "regional/intensity/2020-01-01T06:01Z/2020-01-04T07:00Z/regionid/1"
    ]
    assert books.part(1)["operational_g"] == 206


@pytest.mark.parametrize("code", [200, 500])
def test_nesos_error_body(books, providers, code):
    providers.instead = lambda *_: reply(recorded("neso/error_500.json"), code)
    set_up(books, "GB", providers.feed("neso", **HISTORY))
    assert f"answered {code}: Requested resource not found." in books.run("grid", "fetch").err


def test_watttime_1000_lb_a_mwh_is_453_59_g_a_kwh_and_an_expired_token_is_renewed(books, providers, set_clock):
    set_clock("2022-10-01T00:00Z")
    providers.watttime = [{"point_time": "2022-07-15T00:00:00+00:00", "value": 1000}]
    providers.uses_a_token = 3  # of the five requests: a refused region, and four periods
    set_up(books, "US-CAL-CISO", providers.feed("watttime", region="CAISO_NORTH", **HISTORY))
    run(books, "2022-07-15T00:00", "2022-07-15T01:00")
    fetch(books, "--from", "2022-07-15")
    assert books.part(1)["operational_g"] == pytest.approx(453.59, abs=0.005)
    assert providers.logins == 2


@pytest.mark.parametrize(
    ("average_for", "asked"), [("CAISO", ["CAISO_NORTH", "CAISO"]), ("CAISO_NORTH", ["CAISO_NORTH"])]
)
def test_watttimes_average_is_the_whole_grids_unless_the_region_has_one(
    books, providers, set_clock, average_for, asked
):
    set_clock("2022-07-15T00:30Z")
    providers.watttime = [{"point_time": "2022-07-15T00:00:00+00:00", "value": 500}]
    providers.watttime_regions["co2_aoer"] = average_for
    set_up(books, "US-CAL-CISO", providers.feed("watttime", region="CAISO_NORTH"))
    run(books, "2022-07-15T00:00", "2022-07-15T00:10")
    assert {signal: feed["stored"] for signal, feed in fetch(books).items()} == {"intensity": 1, "forecast": 2}
    assert books.part(1)["operational_g"] == pytest.approx(226.80, abs=0.005)
    assert [query["region"] for path, query in providers.calls if path == "v3/historical"] == asked


def test_neither_a_marginal_series_nor_a_forecast_prices_a_bill(books, providers, set_clock):
    set_clock("2022-07-15T00:30Z")
    set_up(books, "US-CAL-CISO", providers.feed("watttime", region="CAISO_NORTH", basis="marginal"))
    run(books, "2022-07-15T00:00", "2022-07-15T00:10")
    assert [feed["stored"] for feed in fetch(books).values()] == [2, 2]
    assert (books.part(1)["operational_g"], status(books)["covered_share"]) == (100, 0)


def test_watttimes_refusals_and_its_percentile(books, providers, monkeypatch):
    set_up(books, "US-NW-PSCO", providers.feed("watttime", region="PSCO", **HISTORY))
    assert "answered 403: Invalid query parameters Invalid scope." in books.run("grid", "fetch").err
    monkeypatch.setenv("JOULEBOOK_WATTTIME_PASSWORD_US_NW_PSCO", "this zone's")
    assert "login answered 403: a reply that is not JSON" in books.run("grid", "fetch").err
    providers.instead = lambda *_: reply(recorded("watttime/signal_index.json") | {"token": "abc"})
    assert "meta.units: Input should be 'lbs_co2_per_mwh', got 'percentile'" in books.run("grid", "fetch").err


def test_eco2mix_page_by_page_from_both_data_sets(books, providers, set_clock):
    set_clock("2022-01-01T00:00Z")
    rows = table("eco2mix/odre_export_eco2mix-national-tr.csv", delimiter=";")
    providers.odre["eco2mix-national-tr"] = [{"date_heure": r[4], "nature": r[1], "taux_co2": r[18]} for r in rows]
    providers.odre["eco2mix-national-cons-def"] = [
        {"date_heure": f"2021-11-30T22:{minute}:00+00:00", "nature": "Données consolidées", "taux_co2": value}
        for minute, value in {"00": 60, "15": None, "30": 70, "45": None}.items()
    ]
    set_up(books, "FR", providers.feed("eco2mix"))
    run(books, "2021-12-01T00:00+01:00", "2022-01-01T00:00+01:00")
    run(books, "2021-11-30T22:00", "2021-11-30T23:00", job=2)
    assert fetch(books)["intensity"]["stored"] == 2976 + 2
    assert [books.part(job)["operational_g"] for job in (1, 2)] == pytest.approx([191501 / 2976, 65])


def test_eco2mix_keeps_the_real_time_values_when_the_consolidated_set_is_down(books, providers, set_clock):
    set_clock("2026-01-10T12:00Z")
    recent = {"results": [{"date_heure": "2026-01-10T11:00:00+00:00", "taux_co2": 20}]}
    providers.instead = lambda path, _: reply("", 500) if "cons-def" in path else reply(recent)
    set_up(books, "FR", providers.feed("eco2mix"))
    run(books, "2026-01-10T11:00", "2026-01-10T11:15")
    assert (books.run("grid", "fetch").status, books.part(1)["operational_g"]) == (1, 20)


@pytest.mark.parametrize(
    ("zone", "region", "country", "bzn"),
    [
        ("DE", "DE-LU", "de", "DE-LU"),
        ("LU", "DE-LU", "lu", "DE-LU"),
        ("DE", "de", "de", "DE-LU"),
        ("DK-DK1", "DK1", "dk", "DK1"),
        ("DK-DK1", "dk", "dk", "DK1"),
        ("NO-NO2", None, "no", "NO2"),
        ("IT-CNO", None, "it", "IT-Centre-North"),
        ("IT", "IT-Calabria", "it", "IT-Calabria"),
    ],
)
def test_energy_charts_is_sent_a_country_and_a_bidding_zone(books, providers, zone, region, country, bzn):
    providers.instead = lambda *_: reply("no content available", 404)
    feed = providers.feed("energy-charts", signals=["intensity", "price"], **{"region": region} if region else {})
    set_up(books, zone, feed, site=EUROS)
    fetch(books)
    assert [query.get("country") or query["bzn"] for _, query in providers.calls] == [country, bzn]


def test_energy_charts_keeps_measures_and_forecasts_apart(books, providers, set_clock):
    set_clock("2026-10-04T05:00Z")
    providers.charts["fr"] = recorded("energy-charts/co2eq_fr_2026-10-04.json")
    set_up(books, "FR", providers.feed("energy-charts"))
    run(books, "2026-10-03T22:00", "2026-10-03T22:30")
    run(books, "2026-10-04T04:00", "2026-10-04T05:00", job=2)
    fetched = fetch(books)
    assert (fetched["intensity"]["stored"], fetched["forecast"]["stored"]) == (24, 75 - 4)
    assert [books.part(job)["operational_g"] for job in (1, 2)] == [(64.8 + 64.7) / 2, 100]


def test_energy_charts_prices_within_its_rate_limit(books, providers, set_clock):
    set_clock("2026-06-30T12:00Z")
    providers.charts["DE-LU"] = recorded("energy-charts/price_2024-12-10.json")
    set_up(books, "DE", providers.feed("energy-charts", signals=["price"]), site=EUROS, tariffs=COST)
    run(books, "2024-12-10T00:00+01:00", "2024-12-10T02:00+01:00", kwh=1000)
    assert fetch(books)["price"]["left_before"] == "2025-06-27T12:00:00+00:00"
    assert status(books, "price")["feed"]["next_poll"] == "2026-06-30T12:01:00+00:00"
    assert fetch(books)["price"]["left_before"] is None
    assert books.part(1)["charge"] == pytest.approx((92.85 + 89.33) / 2)

    assert "answered 429" in books.run("grid", "fetch").err
    assert "asked us to wait until 2026-06-30T12:00:28" in books.run("grid", "fetch").err
    assert len(providers.calls) == 5


def test_energy_charts_says_when_it_will_withdraw_a_series(books, providers, set_clock):
    set_clock("2026-01-01T02:00Z")
    providers.charts["fr"] = {"unix_seconds": [1767225600], "co2eq": [20], "deprecated": False}
    set_up(books, "FR", providers.feed("energy-charts", **HISTORY))
    assert fetch(books)["intensity"]["notes"] == []
    providers.charts["fr"] |= {"co2eq": [30], "deprecated": True}
    fetched = fetch(books)["intensity"]
    assert (fetched["stored"], fetched["error"]) == (1, None)
    assert "Energy-Charts has marked its intensities as deprecated" in books.ok("grid", "status")
