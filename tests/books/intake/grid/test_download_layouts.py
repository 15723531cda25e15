"""Downloads of prices and rates, written here in each publisher's layout, and local times across a change of clocks."""

from datetime import UTC, datetime
from io import BytesIO
from types import SimpleNamespace

import pytest

from joulebook.books.intake.grid.imports import GridFile, read
from joulebook.books.intake.grid.store import check
from joulebook.files.outcome import Outcome
from joulebook.support.errors import Invalid
from tests.books.intake.grid.steps import COST, EUROS, run, set_up
from tests.databases import only_on

BERLIN = SimpleNamespace(timezone="Europe/Berlin", currency="EUR")
OLD_ENTSOE = '"MTU (CET/CEST)","Day-ahead Price [EUR/MWh]","Currency","BZN|DE-LU"\n'
NEW_ENTSOE = '"MTU (CET/CEST)","Area","Sequence","Day-ahead Price (EUR/MWh)","Intraday Price (EUR/MWh)"\n'
SMARD = "Datum von;Datum bis;Deutschland/Luxemburg [€/MWh] Originalauflösungen;Dänemark 1 [€/MWh] Originalauflösungen\n"


def values(text, zone="DE", **request):
    """Return (start, minutes, value for a MWh) of each good row, with the start in UTC, and the outcome."""
    outcome, found = Outcome(), []
    for signal, rows in read(BytesIO(text.encode()), GridFile(zone=zone, **request), [BERLIN], outcome):
        check(rows, signal)
        for row in outcome.keep(rows).iter_rows(named=True):
            start = datetime.fromtimestamp(row["start"] / 1000, UTC).strftime("%m-%d %H:%M")
            found.append((start, (row["end"] - row["start"]) / 60_000, round(row["value"] * 1000, 6)))
    return sorted(found), outcome


def lines(form, rows):
    return "".join(form.format(*row) + "\n" for row in rows)


HOURS = [("01:00", "02:00", 10), ("02:00", "03:00", 20), ("02:00", "03:00", 30), ("03:00", "04:00", 40)]
AS_CLOCKS_SHOW = [HOURS[0], ("02:00", "02:00", 20), *HOURS[2:]]
LABELLED = [
    ("01:00:00", "02:00:00 (CEST)", 10),
    ("02:00:00 (CEST)", "02:00:00 (CET)", 20),
    ("02:00:00 (CET)", "03:00:00", 30),
    ("03:00:00", "04:00:00", 40),
]
OURS = "start;end;price_per_mwh\n"
OUR_ROW = "26.10.2025 {};26.10.2025 {};{}"
AUTUMN = {
    "ours": OURS + lines(OUR_ROW, HOURS),
    "ours, as the clocks show": OURS + lines(OUR_ROW, AS_CLOCKS_SHOW),
    "ours, newest first": OURS + lines(OUR_ROW, HOURS[::-1]),
    "older ENTSO-E": OLD_ENTSOE + lines('"26.10.2025 {} - 26.10.2025 {}","{}.00","EUR"', HOURS).replace('R"', 'R",""'),
    "older ENTSO-E, with short rows": OLD_ENTSOE + lines('"26.10.2025 {} - 26.10.2025 {}","{}.00","EUR"', HOURS),
    "newer ENTSO-E": NEW_ENTSOE
    + lines('"26/10/2025 {} - 26/10/2025 {}","BZN|DE-LU","Sequence Sequence 1","{}",""', LABELLED)
    + lines('"26/10/2025 {} - 26/10/2025 {}","BZN|DE-LU","Sequence Sequence 2","9{}",""', LABELLED),
    "SMARD": "\ufeff" + SMARD + lines("26.10.2025 {};26.10.2025 {};{},00;1,00", AS_CLOCKS_SHOW),
    "SMARD in English": "Start date;End date;Belgium [€/MWh] x;Germany/Luxembourg [€/MWh] Calculated resolutions\n"
    + lines("Oct 26, 2025 {} AM;Oct 26, 2025 {} AM;-;{}.00", AS_CLOCKS_SHOW),
    "older SMARD": "Datum;Anfang;Ende;Deutschland/Luxemburg [€/MWh]\n" + lines("26.10.2025;{};{};{},00", HOURS),
    "SMARD in English, with hours of one digit": "Start date;End date;Germany/Luxembourg [€/MWh] Original resolutions\n"
    + lines("Oct 26, 2025 {} AM;Oct 26, 2025 {} AM;{}.00", [(a[1:], b[1:], price) for a, b, price in HOURS]),
    "oldest SMARD": "Datum;Uhrzeit;Deutschland/Luxemburg[€/MWh];Deutschland/Österreich/Luxemburg[€/MWh]\n"
    + lines("26.10.2025;{0};{2};-", HOURS),
    "oldest ENTSO-E": '"MTU (CET)","Day-ahead Price [EUR/MWh]"\n'
    + lines('"26.10.2025 {} - 26.10.2025 {}","{}.00"', HOURS),
    "Energy-Charts": 'Date (GMT+1),Load,Day Ahead Auction (DE-LU)\n,Power (MW),"Price (EUR/MWh, EUR/tCO2)"\n'
    + lines("2025-10-26T0{}:00+0{}:00,5,{}", [(1, 2, 10), (2, 2, 20), (2, 1, 30), (3, 1, 40)]),
}


@pytest.mark.parametrize("layout", AUTUMN)
def test_the_night_when_clocks_go_back(layout):
    found, outcome = values(AUTUMN[layout])
    assert outcome.refusals == []
    assert found == [("10-25 23:00", 60, 10), ("10-26 00:00", 60, 20), ("10-26 01:00", 60, 30), ("10-26 02:00", 60, 40)]


@only_on("sqlite")
def test_a_download_prices_a_run(books):
    set_up(books, "DE", site=EUROS, tariffs=COST)  # the site is in UTC, which the file's times ignore
    run(books, "2025-10-25T23:00Z", "2025-10-26T03:00Z", kwh=4000)
    books.ok("import", "grid", books.file(AUTUMN["SMARD"]), "--zone", "DE")
    assert (books.part(1)["charge"], books.part(1)["price_sources"]) == (100, "SMARD (EUR)")


@pytest.mark.parametrize("turn", ["02:00", "03:00"])
def test_half_hours_of_two_sources_across_the_change(turn):
    halves = [("02:00", "02:30"), ("02:30", turn), ("02:00", "02:30"), ("02:30", "03:00")]
    rows = [(*half, k, source) for k, half in enumerate(halves) for source in "ab"]
    found, _ = values("start;end;price_per_mwh;source\n" + lines(OUR_ROW + ";{}", rows))
    starts = ["00:00", "00:30", "01:00", "01:30"]
    assert found == [(f"10-26 {start}", 30, k) for k, start in enumerate(starts) for _ in "ab"]


@pytest.mark.parametrize(("order", "refused"), [([0, 1, 3], [3]), ([1, 3, 2, 0], [2, 4])])
def test_an_hour_that_is_given_once_or_out_of_order_is_refused(order, refused):
    _, outcome = values(OURS + lines(OUR_ROW, [HOURS[k] for k in order]))
    assert [refusal["line"] for refusal in outcome.refusals] == refused
    assert "give both hours, in order" in outcome.refusals[0]["reason"]


def test_the_night_when_clocks_go_forward():
    rows = [("01:00", "02:00", "10.00"), ("02:00", "03:00", ""), ("03:00", "04:00", "-5.50"), ("04:00", "05:00", "n/e")]
    found, outcome = values(OLD_ENTSOE + lines('"30.03.2025 {} - 30.03.2025 {}","{}","EUR"', rows))
    assert (found, outcome.refused) == ([("03-30 00:00", 60, 10), ("03-30 01:00", 60, -5.5)], 0)


def test_entsoes_day_comes_first_and_its_heading_names_the_clock():
    row = '"03/04/2026 00:00:00 - 03/04/2026 00:15:00","BZN|FI","Without Sequence","7.5",""\n'
    for clock, start in ("UTC", "04-03 00:00"), ("EET/EEST", "04-02 21:00"):
        assert values(NEW_ENTSOE.replace("CET/CEST", clock) + row, "FI")[0] == [(start, 15, 7.5)]


def test_smards_column_follows_the_zone_and_its_day_ends_at_midnight():
    text = SMARD + "15.01.2025 00:00;15.01.2025 01:00;1.234,50;\N{MINUS SIGN}3,00\n"
    assert values(text)[0] == [("01-14 23:00", 60, 1234.5)]
    assert values(text, "DK-DK1")[0] == values(text, "DK", region="DK1")[0] == [("01-14 23:00", 60, -3)]
    older = "Datum;Anfang;Ende;Deutschland/Luxemburg [€/MWh];DE/AT/LU [€/MWh]\n30.09.2018;23:00;00:00;-;5,00\n"
    assert values(older)[0] == [("09-30 21:00", 60, 5)]


def test_entsoe_names_the_clock_when_it_goes_forward():
    rows = [
        ("01:30:00", "01:45:00 (CET)", 1),
        ("01:45:00 (CET)", "03:00:00 (CEST)", 2),
        ("03:00:00 (CEST)", "03:15:00", 3),
    ]
    text = NEW_ENTSOE + lines('"30/03/2025 {} - 30/03/2025 {}","BZN|IT-North","Without sequence","{}",""', rows)
    assert values(text, "IT-NO")[0] == [("03-30 00:30", 15, 1), ("03-30 00:45", 15, 2), ("03-30 01:00", 15, 3)]


INTENSITIES = (
    "Datum (MEZ),Last,CO₂-Intensität,CO₂-Intensität Prognose\n,Leistung (MW),gCO₂eq/kWh,gCO₂eq/kWh\n"
    "2026-07-01T00:00+02:00,50000,400.5,1\n2026-07-01T00:15+02:00,50000,300,1\n2026-07-01T00:30+02:00,,,1\n"
)


def test_energy_charts_intensity_is_the_series_in_grams_that_is_no_forecast():
    assert values(INTENSITIES)[0] == [("06-30 22:00", 15, 400_500), ("06-30 22:15", 15, 300_000)]


def test_watttimes_pounds_become_grams():
    rows = "2026-01-01 00:00:00+00:00,1000\n2026-01-01 00:05:00+00:00,0\n"
    expected = [("01-01 00:00", 5, 453_592.37), ("01-01 00:05", 5, 0)]
    assert values("timestamp,MOER\n" + rows, "US")[0] == expected
    for signal, basis in ("aoer", "direct"), ("moer", "marginal"):
        request = GridFile(zone="US", name=f"CAISO_co2_{signal}_2026-01-01_2026-01-02.csv")
        ((_, found),) = read(BytesIO(f"point_time,value\n{rows}".encode()), request, [], Outcome())
        assert set(found.frame["basis"]) == {basis}


@pytest.mark.parametrize(
    ("text", "zone", "message"),
    [
        (AUTUMN["older ENTSO-E"], "FR", "the prices are for DE-LU, not FR"),
        (AUTUMN["newer ENTSO-E"], "FR", "the prices are for DE-LU, not FR"),
        (AUTUMN["Energy-Charts"], "FR", "the prices are for DE-LU, not FR"),
        (AUTUMN["SMARD"], "DK", "the prices are for DE-LU, DK1, not DK; .* --region"),
        (AUTUMN["Energy-Charts"].replace("EUR/MWh", "ct/kWh"), "DE", "a unit such as EUR/MWh"),
        ("Date (UTC),Day Ahead Auction\n" + lines("2026-01-0{}T00:00Z,5", "123"), "DE", "for each hour or less"),
        ("point_time,value\n2026-01-01T00:00Z,5\n", "US", "average or marginal"),
        (AUTUMN["Energy-Charts"].replace("Auction", "Auction EXAA"), "DE", "not another exchange's"),
        (INTENSITIES.replace("gCO₂eq/kWh", "Mio. t"), "DE", "one series in g/kWh .* got none"),
        (INTENSITIES.replace("Prognose", "Import"), "DE", "one series in g/kWh .* got 'CO₂"),
        ("start,end,eur\n", "DE", "no column of values; .* price_per_mwh"),
        ("Datum von;Datum bis;Biomasse [MWh]\n", "DE", "price_per_mwh, .* SMARD"),
    ],
    ids=range(12),
)
def test_a_download_that_is_refused(text, zone, message):
    with pytest.raises(Invalid, match=message):
        values(text, zone)


def test_na_is_a_gap_and_serial_dates_are_local():
    found, outcome = values(OURS + "46023;46023,5;NA\n46023,5;46023,54167;5\n")
    assert (found, outcome.refused) == ([("01-01 11:00", 60, 5)], 0)


@only_on("sqlite")
def test_a_last_line_that_may_be_cut_short_overrules_nothing(books):
    set_up(books, "FR")
    run(books, "2026-01-01T00:00Z", "2026-01-01T01:00Z")
    text = "start,end,g_per_kwh\n2026-01-01T00:00Z,2026-01-01T01:00Z,456\n"
    for cut, grams in (text[:-2], 45), (text, 456), (text[:-3], 456):
        notes = books.json("import", "grid", books.file(cut), "--zone", "FR")["notes"]
        assert (books.part(1)["operational_g"], len(notes)) == (grams, cut != text)
