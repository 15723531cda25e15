"""What a month shows before and after its close."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.databases import ROUNDS, only_on
from tests.features.billing.months import DAY, FEB, PRICED, H, close, pick, used
from tests.harness import KWH, record


def preview(books, month):
    return books.http("GET", f"closings/preview?month={month}").json()


def test_a_closed_month_shows_what_was_billed_and_an_open_one_what_will_be(books):
    books.apply(tariffs=[PRICED])
    books.import_jobs(used(1, 4), used(2, 2, project="biology"), used(3, 3, FEB))
    books.ok("cost-centre", "physics", "science")
    draft = preview(books, "2026-01")
    assert pick(draft["statements"], "number", "project", "due") == [
        (None, "biology", {"EUR": "0.50"}),
        (None, "physics", {"EUR": "1.00"}),
        (None, None, {"EUR": "1.00"}),
    ]
    close(books, "2026-01")
    books.import_jobs(used(4, 6))

    january, february = preview(books, "2026-01"), preview(books, "2026-02")
    assert january["billed"] == draft["billed"]
    billed = pick([january["billed"], february["billed"]], "runs", "charges", "energy_j", "due")
    assert billed == [(2, {"kWh": 6}, 6 * KWH, {"EUR": "1.50"}), (2, {"kWh": 9}, 9 * KWH, {"EUR": "2.25"})]
    assert pick([january, february], "charges", "corrections", "since_close") == [
        ({"kWh": 12}, {}, {"kWh": 6}),
        ({"kWh": 3}, {"kWh": 6}, {}),
    ]
    listed = " ".join(books.ok("close", "2026-01").split())
    assert "changed by 6 kWh since then" in listed
    assert listed.index("Total 6 kWh 1.50 EUR") < listed.index("Cost centres add up") < listed.index("north-000003")

    books.ok("adjust", 3, "--waive", "--reason", "a bad node")
    books.ok("adjust", 4, "--waive", "--reason", "a bad node")
    assert pick([preview(books, "2026-02")["billed"]], "runs", "charges", "due") == [(2, {"kWh": 0}, {"EUR": "0.00"})]


def test_a_draft_prices_each_run_by_its_start_and_warns_of_any_that_has_no_price(books):
    later, by_time = PRICED | {"from": "2026-01-15", "price": 1}, {"project": "biology", "method": "runtime"}
    books.apply(tariffs=[{"method": "energy"}, PRICED | {"from": "2026-01-01"}, later, by_time])
    spans = {1: (-1, 20), 2: (10, 20), 3: (14, 15), 4: (2, 3)}  # in days: free, 0.25, 1 and 0.25 EUR a kWh
    runs = [record(job, a * DAY, b * DAY, cores=1, energy_j=2**job * KWH / 8) for job, (a, b) in spans.items()]
    books.import_jobs(*runs, used(5, 2, project="biology"))
    draft = preview(books, "2026-01")
    assert draft["billed"]["due"] == {"EUR": "161.63"}  # 0.5 x 0.25 + 1 x 1 + 2 x 0.25, and 640 core-h x 0.25
    assert draft["warnings"] == [
        "charges in kWh cost no money where their tariff has no price and currency; this applies to physics"
    ]


RUN = st.tuples(st.integers(1, 5), st.integers(25, 50), st.integers(1, 200), st.sampled_from(["physics", "biology"]))
TARIFF = st.fixed_dictionaries(
    {
        "method": st.sampled_from(["energy", "energy", "runtime"]),
        "price": st.sampled_from([None, 0.31, 7]),
        "currency": st.sampled_from(["EUR", "JPY"]),
        "project": st.sampled_from([None, "biology"]),
    }
)


@only_on("sqlite")
@settings(max_examples=2 * ROUNDS)
@given(st.lists(st.tuples(TARIFF, st.lists(RUN, min_size=4, unique_by=lambda run: run[0])), min_size=3, max_size=3))
def test_the_draft_is_what_a_close_would_issue(new_books, steps):
    with new_books() as books:
        books.apply(site=(site := {"timezone": "Asia/Tokyo"}), tariffs=[PRICED])
        for since, (tariff, runs) in zip(("2026-02-10", "2026-01-29", "2026-02-05"), steps, strict=True):
            books.import_jobs(*(record(k, d * DAY, d * DAY + h * H, project=project) for k, d, h, project in runs))
            books.apply("--from", since, site=site, tariffs=[PRICED, tariff | {"from": since}])
            books.call("close", month="2026-01")
            exact = books.call("close", month="2026-02", dry_run=True)
            assert books.call("close_preview", month="2026-02") == exact
