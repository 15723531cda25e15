import polars as pl
from pytest import approx  # noqa: PT013

from joulebook.books.facts.grid.tables import grid_values
from joulebook.db import bulk
from tests.databases import briefly_on
from tests.features.quotes.site import DAY, NOW, H, apply, ask, quote, ran
from tests.harness import T0, iso, toml

pytestmark = briefly_on("sqlite")


def forecast(books, *values, basis="lifecycle"):
    rows = [((T0 + NOW + a * H) * 1000, (T0 + NOW + b * H) * 1000, float(g)) for a, b, g in values]
    alike = {"zone": "FR", "signal": "forecast", "basis": basis, "source": "oracle", "estimated": True, "revised_at": 1}
    frame = pl.DataFrame(rows, ["start", "end", "value"], orient="row")
    with books.db.write() as conn:
        bulk.insert(conn, grid_values, frame.with_columns(**{key: pl.lit(value) for key, value in alike.items()}))


def sunny_days(books, first, last):
    """50 g/kWh from 10:00 to 14:00, and otherwise 300."""
    hours = range(first * 24, last * 24)
    books.import_grid(*((h * H, (h + 1) * H, 50 if 10 <= h % 24 < 14 else 300) for h in hours))


def test_72_hours_with_48_of_forecast(books):
    apply(books)
    forecast(books, (0, 48, 200))
    forecast(books, (0, 72, 900), basis="marginal")
    option = quote(books, time_limit_s=72 * H)["m"]
    assert [(s["kind"], s["hours"]) for s in option["intensity_sources"]] == [("forecast", 48), ("fallback", 24)]
    assert option["carbon_g"]["expected"] == approx(0.08 * (48 * 200 + 24 * 100))
    hours = books.http("GET", "outlook?hours=50").json()["sites"][0]["hours"]
    assert [(h["g_per_kwh"], h["kind"]) for h in hours] == [(200, "forecast")] * 48 + [(100, "fallback")] * 2


def test_the_best_start_leaves_room_for_the_whole_limit(books):
    apply(books, site={"timezone": "Europe/Paris"}, tariffs=[{"method": "cba"}])
    books.import_jobs(*ran(2, 50))
    forecast(books, (0, 5, 400), (5, 7, 250), (7, 20, 400), (20, 24, 150))

    def best(hours):
        return quote(books, user="ada", by=iso(NOW + hours * H))["m"]["best_start"]

    found = best(24)  # at 20:00 the job might not end in time
    assert (found["start"], found["flags"]) == ("2026-01-21T06:00:00+01:00", "--begin=2026-01-21T06:00")
    assert [found[name] for name in ("carbon_g", "carbon_saved_g", "charge_saved")] == approx([25, 15, 15])
    assert best(72)["carbon_g"] == approx(15)  # not the fallback's 100 g/kWh, which is no forecast
    assert (best(9)["meets_deadline"], best(9)["flags"], best(9)["carbon_saved_g"]) == (False, "", 0)
    assert [ask(books, by=iso(NOW + t)).status_code for t in (-1, 32 * DAY)] == [422, 422]


def test_with_no_forecast_the_recent_days_serve(books):
    apply(books)
    job = {"time_limit_s": 4 * H, "by": iso(NOW + DAY)}
    assert quote(books, **job)["m"]["best_start"]["flags"] == ""
    sunny_days(books, 15, 18)  # and nothing since
    option = quote(books, **job)["m"]
    assert option["intensity_sources"] == [{"kind": "recent days", "source": "recent days", "hours": 4}]
    best = option["best_start"]
    assert (best["start"], best["carbon_saved_g"], best["charge_saved"]) == (iso(NOW + 10 * H), approx(0.32 * 250), 0)


def test_under_a_price_the_cheapest_start_is_best(books):
    night = toml("[[site.north.time_of_use]]", {"from": "03:00", "to": "06:00", "price_per_kwh": 0.1})
    apply(books, site={"price_per_kwh": 0.3, "currency": "EUR"}, more=night, tariffs=[{"method": "cost"}])
    best = quote(books, time_limit_s=H, by=iso(NOW + DAY))["m"]["best_start"]
    assert (best["start"], best["charge_saved"]) == (iso(NOW + 3 * H), approx(0.08 * 0.2))


def test_a_finished_run_elsewhere(books):
    apply(books)
    sunny_days(books, 1, 3)
    books.import_jobs(*(mine := ran(2, 60, 2)), *(theirs := ran(1, 60, user="bo")))
    token, path = books.token("user", "ada"), f"alternatives/{mine[0]['job_id']}"
    found = books.http("GET", path, token).json()
    assert (found["here"]["charge"], found["here"]["carbon_g"]) == approx((0.14, 36))
    (lean,) = found["machines"]
    assert (lean["basis"], lean["charge_saved"], lean["carbon_saved_g"]) == ("model", approx(0.07), approx(18))
    assert (found["later"]["start"], found["later"]["carbon_saved_g"]) == (iso(DAY + 10 * H), approx(30))
    assert books.http("GET", f"alternatives/{theirs[0]['job_id']}", token).status_code == 404

    books.import_jobs(*ran(3, 30, nodes="l1", start=10 * DAY, project="private"))
    (lean,) = books.http("GET", path, token).json()["machines"]
    assert (lean["basis"], lean["time_s"], lean["charge"]) == ("user", approx(3 * H), approx(0.105))
    books.ok("member", "physics", "bo", "--role", "manager")
    assert books.http("GET", path, books.token("user", "bo")).json()["machines"][0]["basis"] == "model"

    saved = books.http("GET", "savings", token).json()
    ((machine,), (hour,)) = saved["another_machine"], saved["another_hour"]
    assert (saved["runs"], machine["machine"], machine["runs"], machine["charge_saved"]) == (3, "lean", 2, approx(0.07))
    assert (hour["runs"], hour["carbon_saved_g"], hour["mean_delay_h"]) == (2, approx(60), 10)
    assert books.http("GET", "savings?user=bo", token).status_code == 403
    nothing = {"runs": 0, "another_machine": [], "another_hour": []}
    assert books.http("GET", "savings", books.token("user", "new")).json() == nothing
