"""The cost tariff under day-ahead prices and time-of-use tables. Every expected value is worked by hand."""

import pytest

from tests.books.intake.grid.steps import COST, EUROS, run, set_up
from tests.databases import only_on
from tests.harness import KWH, batch, iso, meter, record, site_file, toml

H = 3600
WEEKDAYS = ["mon", "tue", "wed", "thu", "fri"]


def import_prices(books, *values, **fields):
    rows = ({"start": iso(start), "end": iso(end), "price_per_mwh": price, **fields} for start, end, price in values)
    return books.json("import", "grid", books.csv(*rows), "--zone", "FR")


def with_table(*periods, **site):
    table = "".join(toml("[[site.north.time_of_use]]", period) for period in periods)
    return site_file(site=EUROS | {"timezone": "Europe/Paris"} | site, tariffs=COST, more=table)


@pytest.mark.parametrize("step", [H, 1000])
def test_late_prices_correct_a_run_by_when_it_drew_its_energy(books, step):
    books.apply(site=EUROS | {"pue": 1.5}, machine={"cpu_tdp_w": 4000}, tariffs=COST)
    books.send(batch([0, step, 2 * step], meter("node", [0, KWH, 4 * KWH])))
    books.record(record(1, 0, 2 * step, cores=64))
    assert books.part(1)["price_sources"] == "fallback: the site's price"
    import_prices(books, (0, step, 100))
    assert "0.2125 EUR/kWh   fallback: the site's price; rows.csv (EUR) (75% of" in books.ok("explain", 1)
    import_prices(books, (step, 2 * step, -60))
    part = books.part(1)
    assert (part["charge"], part["price_per_kwh"], part["price_sources"]) == (-0.12, -0.02, "rows.csv (EUR)")
    assert [entry["amount"] for entry in books.json("explain", 1)["entries"]] == [1.5, -0.225, -1.395]


def test_a_negative_charge_returns_to_the_grant(books):
    set_up(books, "FR", site=EUROS, tariffs=COST)
    books.ok("grant", "physics", 10, "EUR", "--from", "2026-01-01")
    import_prices(books, (0, H, -500))
    run(books, iso(0), iso(H), kwh=2)
    assert (books.json("balance", "physics")["EUR"]["available"], books.json("verify")["ok"]) == (11, True)


@only_on("sqlite")
@pytest.mark.parametrize(
    ("site", "currency", "price"),
    [({"day_ahead_surcharge_per_kwh": 0.05}, "EUR", 0.15), ({"day_ahead": False}, "EUR", 0.25), ({}, "GBP", 0.25)],
)
def test_who_pays_day_ahead_prices(books, site, currency, price):
    set_up(books, "FR", site=EUROS | site, tariffs=COST)
    run(books, iso(0), iso(H))
    notes = import_prices(books, (0, H, 100), currency=currency)["notes"]
    assert (books.part(1)["charge"], any("no site in FR pays them" in note for note in notes)) == (price, price == 0.25)


def test_time_of_use_follows_the_wall_clock(books):
    periods = [
        {"from": "22:00", "to": "6:00", "price_per_kwh": 0.1},
        {"from": "22:00", "to": "06:00", "days": ["fri"], "months": [2], "price_per_kwh": 0},
        {"from": "17:35", "to": "20:00", "days": WEEKDAYS, "price_per_kwh": 0.5},
        {"from": "00:00", "to": "24:00", "months": [8], "price_per_kwh": 0.2},
    ]
    books.ok("apply", books.file(with_table(*periods)))
    # Each draws 1 kW.
    cases = {
        "friday": ("2026-01-02T17:00+01:00", "2026-01-02T18:00+01:00", 1, (35 * 0.25 + 25 * 0.5) / 60),
        "saturday": ("2026-01-03T17:00+01:00", "2026-01-03T18:00+01:00", 1, 0.25),
        "summer": ("2026-07-01T17:00Z", "2026-07-01T19:00Z", 2, 0.5 + 0.25),
        "short-night": ("2026-03-28T21:00+01:00", "2026-03-29T07:00+02:00", 9, 7 * 0.1 + 2 * 0.25),
        "long-night": ("2025-10-25T21:00+02:00", "2025-10-26T07:00+01:00", 11, 9 * 0.1 + 2 * 0.25),
        "before-friday-night": ("2026-02-06T01:00+01:00", "2026-02-06T02:00+01:00", 1, 0.1),
        "friday-night": ("2026-02-07T01:00+01:00", "2026-02-07T02:00+01:00", 1, 0),
        "august": ("2026-08-03T00:00+02:00", "2026-08-04T00:00+02:00", 24, 24 * 0.2),
    }
    for job, (start, end, kwh, _) in cases.items():  # one by one, so that `verify` prices them over another span
        run(books, start, end, kwh, job)
    charges = {job: found["charge"] for job, found in books.runs().items()}
    assert charges == pytest.approx({job: case[-1] for job, case in cases.items()}, abs=1e-6)
    assert books.part("august")["price_sources"] == "time of use"

    import_prices(books, (40 * H, 41 * H, 80))
    assert books.part("friday")["charge"] == 0.08


@only_on("sqlite")
def test_wrong_tables_are_refused(books):
    for text, message in [
        (with_table({"price_per_kwh": 1}, price_per_kwh=None), "price_per_kwh is needed beside time_of_use"),
        (with_table({"price_per_kwh": 1, "from": "07:03"}), "time_of_use[0].from: expected a local time"),
        (with_table({"price_per_kwh": 1, "from": 7}), "time_of_use[0].from: expected a local time"),
        (with_table({"price_per_kwh": 1, "days": ["weekdays"]}), "time_of_use[0].days[0]: Input should be 'mon'"),
        (with_table({"price_per_kwh": 1, "month": [1]}), "the nearest is months"),
    ]:
        assert message in books.run("apply", books.file(text)).err
