"""What-if, against charges worked by hand and against what `apply --from` really posts."""

import csv
from datetime import UTC, datetime
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joulebook.features.whatif import compare, history
from joulebook.support import clock
from tests import signing_in
from tests.harness import KWH, MACHINE, SITE, batch, meter, record, site_file, toml

H, DAY = 3600, 86400
RUNTIME = [{"method": "runtime"}]
# Under runtime both projects pay 64 core-hours. Under energy, physics pays 1 kWh and biology 3.
ADA = record(1, 0, 8 * H, energy_j=KWH)
BOB = record(2, DAY, DAY + 2 * H, user="bob", project="biology", cores=32, energy_j=3 * KWH)


@pytest.fixture
def two_runs(books):
    books.apply(tariffs=RUNTIME)
    books.import_jobs(ADA, BOB)
    return books


@pytest.fixture(autouse=True)
def _june_2026():
    with mock.patch.object(clock, "now", return_value=clock.instant(datetime(2026, 6, 1, tzinfo=UTC))):
        yield


def figures(rows, *names):
    return {row["name"]: tuple(row[name] for name in names or ("today", "proposed")) for row in rows}


def proposing(books, text, *args):
    return books.json("whatif", books.file(text, "proposal.toml"), *args)


def billed(books, by="project"):
    assert books.runs()
    return {
        row[by]: pytest.approx(sum(row["charges"].values()), abs=1e-5)
        for row in books.json("report", "--by", by)["rows"]
    }


def test_winners_losers_and_the_rate(two_runs):
    result = two_runs.json("whatif", "--method", "energy")
    assert result["exchanges"] == [
        {"unit": "core-h", "proposed_unit": "kWh", "runs": 2, "today": 128, "proposed": 4, "rate": 1 / 32}
    ]
    assert figures(result["projects"], "levelled", "change") == {"biology": (96, 0.5), "physics": (32, -0.5)}
    assert list(figures(result["users"]).items()) == [("bob", (64, 3)), ("ada", (64, 1))]
    assert figures(result["machines"], "change") == {"m": (0,)}
    assert two_runs.json("whatif", "--method", "energy", token=two_runs.token("admin")) == result
    shown = two_runs.ok("whatif", "--method", "energy")
    assert "1 core-h = 0.03125 kWh" in shown
    assert "+50%" in shown


def test_a_period_and_another_baseline(two_runs):
    # 0.5 x (3 kWh + 2 x 2 h x 320 W), against 3 kWh x 100 g.
    result = two_runs.json("whatif", "--method=eba", "--beta=2", "--against=cba", "--from=2026-01-02")
    assert figures(result["projects"]) == {"biology": (300, pytest.approx(2.14))}
    assert "No runs" in two_runs.ok("whatif", two_runs.file(site_file({"pue": 2})), "--to=2025-12-31")


def test_it_writes_nothing_and_waits_for_no_writer(two_runs):
    def stored():
        with two_runs.db.read() as conn:
            return [conn.exec_driver_sql(f"SELECT * FROM {t}").all() for t in ("entries", "definitions", "stale_runs")]

    before = stored()
    with two_runs.db.write(), mock.patch("joulebook.db.database.LOCK_WAIT_S", 0):
        result = proposing(two_runs, site_file({"pue": 1.5}, tariffs=[{"method": "energy"}]))
    assert figures(result["projects"]) == {"physics": (64, 1.5), "biology": (64, 4.5)}
    assert stored() == before


def metered_history(books):
    """Two runs share a metered node, one has readings for half its time, and one is resized."""
    books.apply(site={"price_per_kwh": 0.2, "currency": "EUR"})
    books.import_grid((0, H, 50), (H, 2 * H, 400))
    jobs = [{"id": "1", "cpus": 8, "cpu_s": [0, 8 * H, 9 * H]}, {"id": "2", "cpus": 24, "cpu_s": [0, 2 * H, 26 * H]}]
    watts = meter("node", [0, 300 * H, 720 * H])
    books.send(batch([0, H, 2 * H], watts, cpus=64, cpu_s=[0, 10 * H, 35 * H], jobs=jobs))
    books.record(
        record(1, 0, 2 * H),
        record(2, 0, 4 * H, user="bob", project="biology", cores=24),
        record(3, DAY, DAY + H, nodes="n[2-3]", cores=128, state="RESIZING"),
        record(3, DAY + H, DAY + 2 * H, nodes="n2", cores=64, state="COMPLETED"),
    )


@pytest.mark.parametrize(
    "change",
    [
        {"site": {"pue": 1.4}, "machine": {"cpu_tdp_w": 900, "idle_w": 100}},
        {"site": {"intensity_g_per_kwh": 20}, "machine": {"embodied_kg": 2000}, "tariffs": [{"method": "cba"}]},
        {
            "site": {"price_per_kwh": 0.5, "currency": "EUR"},
            "tariffs": [{"method": "cost", "carbon_price_per_t": 80}],
            "more": toml("[machine.new]", MACHINE | {"nodes": "n2", "cpu_tdp_w": 300}),
            "machine": {"nodes": "n[1,3]"},
        },
    ],
    ids=["power", "carbon", "prices and a machine"],
)
def test_a_site_file_gives_what_backdating_it_would_post(books, change):
    metered_history(books)
    before = billed(books)
    with mock.patch.object(history, "RUNS_AT_ONCE", 1):
        result = proposing(books, site_file(**change))
    books.apply("--from=2025-01-01", **change)
    assert figures(result["projects"]) == {name: (before[name], after) for name, after in billed(books).items()}
    assert {row["name"]: row["proposed"] for row in result["machines"]} == billed(books, "machine")
    assert billed(books) != {row["name"]: row["today"] for row in result["projects"]}


def test_a_long_metered_period_keeps_its_attribution_and_says_so(books):
    metered_history(books)
    books.runs()
    with mock.patch.object(compare, "MAX_NODE_HOURS", 1):
        result = proposing(books, site_file(machine={"idle_w": 20}), "--method=energy")
    assert "keep their parts of the readings" in result["notes"][0]
    # 300 W with 10 cores busy and 420 W with 25 give a floor of 220 W. She pays an eighth of that for 2 h,
    # and then 8/10 of 80 W and 1/25 of 200 W for an hour each.
    assert figures(result["users"], "proposed")["ada"] == (pytest.approx(0.127 + 3 * 0.64),)


def test_todays_own_file_changes_nothing_after_a_history_of_changes(books):
    metered_history(books)
    books.runs()
    tariffs = [
        {"method": "runtime"},
        {"from": "2026-01-02", "method": "energy"},
        {"from": "2027-01-01", "method": "cba"},
        {"project": "biology", "method": "cba"},
    ]
    today = {"site": {"pue": 2}, "machine": {"idle_w": 200}, "tariffs": tariffs}
    books.apply("--from=2026-01-02", **today)
    assert books.json("report")["total"]["charges"].keys() == {"EBA-kWh", "kWh"}
    result = proposing(books, site_file(**today))
    assert result["changes"] == []
    assert {(row["unit"], row["rate"]) for row in result["exchanges"]} == {("kWh", 1), ("gCO2e", 1)}
    assert {row["change"] for noun in ("projects", "users", "machines") for row in result[noun]} == {0}
    # Each run keeps the PUE of its time, whatever unit it was billed in.
    assert figures(result["projects"])["physics"][0] == pytest.approx(0.127 + 2 * 3 * 0.64)


def test_a_tariff_that_starts_later_is_tried_as_if_it_had_begun(two_runs):
    later = site_file(tariffs=[*RUNTIME, {"from": "2030-01-01", "method": "energy"}])
    assert proposing(two_runs, later)["exchanges"][0]["proposed"] == 4


def test_figures_that_the_past_lacked_are_todays(two_runs):
    two_runs.apply(site={"price_per_kwh": 0.25, "currency": "EUR"}, machine={"cpu_gflops": 1000}, tariffs=RUNTIME)
    assert two_runs.json("whatif", "--method=cost")["exchanges"][0]["proposed"] == 1
    assert two_runs.json("whatif", "--method=peak")["exchanges"][0]["proposed"] == 2000


def test_a_project_keeps_its_own_tariff_and_factors_stay(books):
    tariffs = [{"method": "runtime", "qos_factors": {"low": 0.5}}, {"project": "biology", "method": "cba"}]
    books.apply(tariffs=tariffs)
    books.import_jobs(ADA | {"qos": "low"}, BOB)
    result = books.json("whatif", "--method=energy")
    assert figures(result["projects"]) == {"physics": (32, 0.5), "biology": (300, 300)}
    assert "keep a tariff of their own: biology" in result["notes"][0]
    own = toml("[[tariff]]", {"project": "biology", "method": "energy"}) + toml("[[tariff]]", {"project": "bilogy"})
    result = proposing(books, own)
    assert figures(result["projects"]) == {"physics": (32, 32), "biology": (300, 3)}
    assert "no known project: bilogy" in result["notes"][0]
    # A whole site file has all the tariffs, as for apply.
    assert figures(proposing(books, site_file(tariffs=RUNTIME))["projects"])["biology"] == (300, 64)


@pytest.mark.parametrize("pue", [1, 2])
def test_waived_changed_refunded_and_moved_runs_stay_so(two_runs, pue):
    more = [ADA | {"job_id": str(job), "nodes": f"n{job}"} for job in (3, 4, 5, 6)]
    two_runs.import_jobs(*more[:3], more[3] | {"state": "NODE_FAIL"})
    two_runs.ok("adjust", 3, "--waive", "--reason=x")
    two_runs.ok("adjust", 4, "--amount=16", "--reason=x")
    two_runs.ok("adjust", 5, "--move=biology", "--reason=x")
    result = proposing(two_runs, site_file({"pue": pue}, tariffs=[{"method": "energy"}]))
    assert figures(result["projects"]) == {"physics": (80, 1.25 * pue), "biology": (128, 4 * pue)}


def test_converted_allocations_load_and_let_the_tariff_change(two_runs, tmp_path):
    two_runs.ok("grant", "physics", 384, "core-h", "--from=2026-01-01", "--until=2026-12-31", "--enforce")
    two_runs.ok("grant", "physics", 32, "core-h", "--from=2027-01-01")
    two_runs.ok("grant", "biology", 10, "core-h", "--from=2026-01-01")  # overdrawn
    two_runs.ok("grant", "=1+1", 64, "core-h")
    two_runs.ok("whatif", "--method=energy", "--grants", file := tmp_path / "grants.csv")
    rows = [(r["project"], float(r["amount"]), r["from"], r["until"]) for r in csv.DictReader(file.open())]
    assert rows == [("north/=1+1", 2, "", ""), ("physics", 10, "", "2026-12-31"), ("physics", 1, "2027-01-01", "")]
    assert two_runs.http("POST", "whatif/grants", json={"method": "energy"}).content == file.read_bytes()
    for _ in range(2):
        two_runs.ok("grant", "--file", file)
    two_runs.apply(tariffs=[{"method": "energy"}])
    assert [two_runs.json("balance", name)["kWh"]["available"] for name in ("physics", "=1+1")] == [10, 2]


def test_in_the_same_unit_the_file_grants_only_the_rise(two_runs, tmp_path):
    two_runs.ok("grant", "physics", 100, "core-h")

    def tariff(factor):
        return {"method": "runtime", "qos_factors": {'""': factor}}

    def available(factor, note=""):
        proposal = two_runs.file(toml("[[tariff]]", tariff(factor)))
        assert note in two_runs.run("whatif", proposal, "--grants", tmp_path / "grants.csv").err
        two_runs.ok("grant", "--file", tmp_path / "grants.csv")
        return two_runs.json("balance", "physics")["core-h"]["available"]

    assert available(0.5, "cannot lower") == 100
    assert [available(factor) for factor in (1.5, 1.5, 0.5, 2)] == [150, 150, 100, 200]  # each replaces the last
    two_runs.apply(tariffs=[tariff(2)])
    assert available(3) == 300


def test_a_later_file_withdraws_the_conversion_of_a_grant_that_has_been_spent_since(two_runs, tmp_path):
    two_runs.ok("grant", "physics", 128, "core-h", "--from=2026-01-01")
    two_runs.ok("cap", "physics", "ada", 100, "core-h")
    for more, granted in (([], 2), ([ADA | {"job_id": "3", "nodes": "n3"}], 0)):
        two_runs.record(*more)
        result = two_runs.run("whatif", "--method=energy", "--grants", tmp_path / "grants.csv")
        assert "caps in core-h are not converted" in result.err
        two_runs.ok("grant", "--file", tmp_path / "grants.csv")
        assert two_runs.json("balance", "physics")["kWh"]["granted"] == granted


def test_only_runs_whose_measures_may_move_are_priced_afresh(books):
    def file(pue=1, tdp=640, method="eba"):
        other = toml("[machine.d]", MACHINE | {"cluster": "deneb", "cpu_tdp_w": tdp})
        return site_file({"pue": pue}, tariffs=[{"method": method}], more=other)

    def proposed(**change):
        with mock.patch.object(history, "price", wraps=history.price) as price:
            result = figures(proposing(books, file(**change))["projects"], "proposed")
        return *result["physics"], *result["biology"], sum(len(call.args[0]) for call in price.call_args_list)

    books.ok("apply", books.file(file()))
    books.import_jobs(ADA)
    books.post("runs", {"cluster": "deneb", "runs": [BOB]})
    # Both held 0.64 kWh of TDP, and drew 1 and 3 kWh.
    assert proposed(pue=2) == (1.64, 3.64, 0)
    assert proposed(tdp=1000) == (0.82, 2, 1)
    assert proposed(pue=2, method="cba") == (200, 600, 2)


def test_thinned_hours_keep_their_split(books):
    site = {"keep_readings_days": 1}
    books.apply(site=site, tariffs=[{"method": "energy"}])
    jobs = [{"id": "1", "cpus": 8, "cpu_s": [0, 800, 800]}]
    books.send(batch([0, 100, 300], meter("node", [0, 22_000, 72_000]), cpus=64, cpu_s=[0, 800, 7200], jobs=jobs))
    books.record(record(1, 0, 300))
    books.runs()
    result = proposing(books, site_file(site, {"cpu_tdp_w": 700}))
    # An eighth of 160 W for 300 s, and all of the 60 W above that for the first 100 s.
    assert figures(result["users"])["ada"] == pytest.approx((12_000 / KWH, 12_000 / KWH), abs=1e-8)
    assert "have been thinned: 1" in result["notes"][0]


def test_a_sites_admin_sees_only_that_site(books):
    south = toml("[site.south]", SITE) + toml("[machine.s]", MACHINE | {"site": "south", "cluster": "deneb"})
    books.apply(more=south)
    books.import_jobs(ADA)
    books.post("runs", {"cluster": "deneb", "runs": [BOB]})
    books.ok("grant", "physics", 1, "EBA-kWh")
    seen = books.ok("whatif", "--method=cba", "--json", token=books.token("admin", site="south"))
    assert "biology" in seen
    assert not any(word in seen for word in ("physics", "ada", "north"))


def test_bad_proposals_say_what_is_wrong(two_runs):
    for args, status, words in (
        ([], 2, "give a proposal"),
        (["--method=joules"], 2, "is not one of"),
        (["--method=eba", "--beta=-1"], 1, "beta: Input should be greater"),
        (["--beta=2"], 1, "counts only in the method eba"),
        (["--method=peak"], 1, "cannot price machine m: it needs the machine's cpu_gflops"),
        (["--method=cost"], 1, "price_per_kwh"),
        (["--method=cba", "--chart=x.png"], 2, "ends in .html"),
        ([two_runs.file("[[tariff]]\nmetod='cba'", "a.toml")], 1, "a.toml: tariff[0].metod: no such key"),
        ([two_runs.file("method cba", "b.toml")], 1, "not valid TOML"),
    ):
        result = two_runs.run("whatif", *args)
        assert (result.status, words in result.err) == (status, True), result


def test_the_page_and_the_chart_keep_names_as_text(two_runs, tmp_path):
    two_runs.import_jobs(ADA | {"job_id": "3", "project": "<script>"})
    two_runs.ok("grant", "physics", 192, "core-h")
    two_runs.ok("whatif", "--method=energy", "--chart", tmp_path / "chart.html")
    browser, url = signing_in.signed_in(two_runs), f"{two_runs.url}/whatif"
    form = {"csrf": signing_in.csrf(browser.get(url)), "method": "", "beta": ""}
    page = browser.post(url, form, files={"file": ("t.toml", '\ufeff[[tariff]]\r\nmethod = "energy"')})
    for text in (page.text, (tmp_path / "chart.html").read_text()):
        assert "biology: 80 %" in text  # 3/5 of the energy, for 1/3 of the core-hours
        assert "&lt;script&gt;" in text
        assert "<script>" not in text
    assert "physics,5" in browser.post(f"{url}?download=true", form | {"method": "energy"}).text
    refused = browser.get(url, params={"beta": "x"})
    assert (refused.status_code, "Enter a number." in refused.text) == (422, True)
    assert signing_in.signed_in(two_runs, "ada").get(url).status_code == 403


RUNS = st.lists(st.tuples(st.integers(1, 64), st.integers(1, 9999), st.sampled_from("abc")), min_size=1, max_size=8)


@settings(max_examples=3)
@given(runs=RUNS, method=st.sampled_from(["cba", "runtime", "energy"]), pue=st.floats(1, 3))
def test_the_rate_keeps_the_total_and_the_ledger_agrees_with_pricing_afresh(new_books, runs, method, pue):
    with new_books() as books:
        books.apply(site={"pue": pue})
        books.import_jobs(*(record(k, 0, s, cores=cores, project=name) for k, (cores, s, name) in enumerate(runs)))
        result = books.json("whatif", "--method", method)
        assert sum(row["levelled"] for row in result["projects"]) == pytest.approx(result["exchanges"][0]["today"])
        assert {row["name"]: row["today"] for row in result["projects"]} == billed(books)
        # A figure that no method here reads, so that the runs are priced again from their facts.
        afresh = proposing(books, site_file({"pue": pue}, {"cpu_gflops": 1}), "--method", method)
        assert afresh["projects"] == result["projects"]
