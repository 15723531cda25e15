"""What the grid tests do again and again."""

from tests.harness import KWH, record, toml

EUROS = {"price_per_kwh": 0.25, "currency": "EUR"}
COST = [{"method": "cost"}]


def set_up(books, zone, *feeds, site=None, tariffs=()):
    more = "".join(toml("[[feed]]", {"zone": zone} | feed) for feed in feeds)
    return books.apply(site={"zone": zone} | (site or {}), tariffs=tariffs, more=more)


def run(books, start, end, kwh=1, job=1):
    """With 1 kWh, its grams are the mean intensity and its cost is the mean price."""
    books.import_jobs(record(job, 0, 0, energy_j=kwh * KWH) | {"start": start, "end": end})


def fetch(books, *options):
    return {feed["signal"]: feed for feed in books.json("grid", "fetch", *options)}


def status(books, signal="intensity"):
    return next(row for row in books.json("grid", "status") if row["signal"] == signal)
