"""Each correction says why it was posted, and who brought that about."""

from joulebook.books.access.causes import NEW_RECORD
from tests.harness import KWH, batch, iso, meter, record

H = 3600


def causes(books, job):
    return [(entry["cause"], entry["by"]) for entry in books.json("explain", job)["entries"]]


def test_a_correction_keeps_its_cause_whoever_settles_it(books):
    books.apply()
    books.import_jobs(record(1, 0, H))
    ann, bob = books.token("admin", "ann"), books.token("admin", "bob")
    books.ok("import", "jobs", books.csv(record(1, 0, H, energy_j=KWH)), "--cluster", "vega", token=ann)
    values = [{"start": iso(0), "end": iso(H), "g_per_kwh": 7}]
    books.http("POST", "intensities", bob, json={"zone": "FR", "values": values}).raise_for_status()
    books.ok("settle", token=ann)
    books.send(batch([0, H], meter("node", [0, KWH])))
    books.ok("settle", token=ann)
    site = (books.directory / "site.toml").read_text().replace("[site.north]", "[site.north]\npue = 2")
    books.ok("apply", books.file(site), "--from", "2026-01-01", token=bob)
    assert causes(books, 1) == [
        (None, None),
        (NEW_RECORD, "ann"),
        ("new grid data", "bob"),
        ("late readings", "the collectors"),
        ("apply --from 2026-01-01", "bob"),
    ]
    assert "Entry 5 is due to apply --from 2026-01-01, by bob." in books.ok("explain", 1)


def test_apply_is_audited_unless_it_stores_nothing(books):
    books.apply(tariffs=[{"method": "energy"}])
    books.import_jobs(record(1, 0, H, cores=64, energy_j=KWH))
    for args in (["--dry-run"], [], []):
        books.apply("--from", "2026-01-01", *args, site={"pue": 2})
    assert [change["what"] for change in books.json("audit") if change["action"] == "apply"] == [
        "added site north, added machine m, added tariffs north",
        "changed site north; from 2026-01-01; corrected physics by +1 kWh",
    ]
