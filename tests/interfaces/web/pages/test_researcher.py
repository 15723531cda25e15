"""What a researcher acts on: savings, their evidence, caps and finding runs. Figures are as in test_reports."""

import re

import pytest
from pytest import approx  # noqa: PT013

from tests.databases import only_on
from tests.harness import GPUS, KWH, MACHINE, SITE, T0, batch, iso, meter, record, toml
from tests.interfaces.web.pages.test_reports import BY_ENERGY, changes, get, shown
from tests.signing_in import signed_in

H, DAY = 3600, 86400


def machine(name, watts, **more):
    return toml(f"[machine.{name}]", MACHINE | {"nodes": f"{name}1", "cpu_tdp_w": watts, "idle_w": watts / 4} | more)


def test_a_change_counts_runs_from_every_machine_but_none_that_was_waived(books):
    books.apply(
        machine={"nodes": "n1"},
        tariffs=[{"method": "cba"}],
        more=machine("big", 960) + machine("eco", 320, partitions=["eco-" + "x" * 40]),
    )
    books.import_grid((0, 3 * H, 400), (3 * H, 4 * H, 300), (4 * H, 2 * DAY, 400))
    books.import_jobs(record(1, 0, H, cores=64), record(2, 0, H, cores=64, nodes="big1"))
    books.import_jobs(record(3, H, 2 * H, cores=64), record(4, H, 2 * H, cores=64, nodes="big1", state="NODE_FAIL"))
    books.post("adjustments", {"run": "3", "action": "waive", "reason": "ours"})
    found = changes(books)
    assert {kind: [(run["job_id"], run["saved"]) for run in c["by_run"]] for kind, c in found.items()} == {
        "another_machine": [("2", approx(0.64 * 400)), ("1", approx(0.32 * 400))],
        "another_hour": [("2", approx(0.96 * 100)), ("1", approx(0.64 * 100))],
    }
    assert [(kind, c["saved"]) for kind, c in found.items()] == [
        ("another_machine", approx(384)),
        ("another_hour", approx(160)),
    ]
    assert [saving["runs"] for saving in get(books, "savings", user="ada")["another_machine"]] == [1, 1]
    page = shown(books, "/", "ada")
    assert f"on big or m would have cost less on eco, assuming the same speed. --partition=eco-{'x' * 40} " in page
    assert "2 eco instead of big 256 gCO2e 1 eco instead of m 128 gCO2e" in page


@only_on("sqlite")
def test_a_run_on_two_machines_is_compared_whole(books):
    books.apply(machine={"nodes": "n[1-2]"}, tariffs=[{"method": "cba"}], more=machine("e", 320, nodes="e[1-2]"))
    books.import_grid((0, 3 * H, 400), (3 * H, 4 * H, 100), (4 * H, 2 * DAY, 400))
    books.import_jobs(record(1, 0, H, cores=128, nodes="n1,e1", state="FAILED"))
    found = get(books, "alternatives/1")
    assert (found["here"]["machine"], found["here"]["charge"]) == ("e + m", approx(0.96 * 400))
    assert {way["machine"]: way["charge"] for way in found["machines"]} == approx({"m": 1.28 * 400, "e": 0.64 * 400})
    assert (found["later"]["start"], found["later"]["charge"]) == (iso(3 * H), approx(0.96 * 100))
    assert {kind: (c["runs"], c["saved"]) for kind, c in changes(books).items()} == {
        "failed": (1, approx(384)),
        "another_hour": (1, approx(288)),
        "another_machine": (1, approx(128)),
    }
    assert re.search(
        "on (m and e|e and m) .* Charge 384 gCO2e .* TDP held 640 W .* As it ran 384 g 384",
        shown(books, "/runs/1", "ada"),
    )


@only_on("sqlite")
def test_a_run_that_is_charged_in_two_units_shows_both_and_is_not_compared(books):
    south = toml("[site.south]", SITE) + machine("s", 320, site="south")
    books.apply(machine={"nodes": "n1"}, tariffs=[*BY_ENERGY, {"site": "south", "method": "runtime"}], more=south)
    books.import_jobs(record(1, 0, H, cores=128, nodes="n1,s1"))
    assert get(books, "alternatives/1") == {"here": None, "machines": [], "later": None}
    assert "Charge 64 core-h Charge 0.64 kWh" in shown(books, "/runs/1", "ada")
    assert changes(books) == {}


@only_on("sqlite")
def test_a_runs_page_and_explain_show_the_evidence(books):
    books.apply(machine=GPUS | {"memory_gb": 256})
    seen = [{"id": "1", "gpus": ["g0"], "memory_used_gb": [3, 4]}]
    books.send(batch([0, 2 * H], meter("node", [0, 600 * H]), meter("gpu", [0, 104 * H], "g0"), jobs=seen))
    books.record(record(1, 0, 2 * H, gpus=1, cores=32, cpu_s=8 * H, memory_gb=64), record(2, 0, H, nodes="n2", gpus=1))
    evidence = {kind: change["by_run"][0]["evidence"] for kind, change in changes(books).items()}
    assert evidence == {"idle_gpu": "52 W a card, of 400 W", "unused_cores": "4 of 32 cores busy"}
    for text in (shown(books, "/runs/1", "ada"), " ".join(books.ok("explain", "1").split())):
        for said in (
            "Busy cores 4 of 32 held",
            "Memory used 4 GB of 64 GB held",
            "GPU power 52 W a card idle: a card idles at 50 W, and its TDP is 400 W",
            "duration x TDP 1.44 kWh 2 h x 720 W",
        ):
            assert said in text
    assert not re.search("Busy cores|Memory used|GPU power", books.ok("explain", "2"))  # none of it was measured


def test_a_member_sees_their_cap_and_the_grant_to_come(books, at):
    at(10 * DAY)
    books.apply(site={"timezone": "Asia/Tokyo"}, tariffs=BY_ENERGY)
    for amount, since in ((100, "2025-12-01"), (50, "2026-04-01")):
        books.post("grants", {"project": "physics", "amount": amount, "unit": "kWh", "since": since})
    books.import_jobs(
        record(1, 0, 8 * H, cores=64, energy_j=3 * KWH), record(2, 0, H, user="bob", nodes="n2", energy_j=0)
    )
    books.ok("enforce", "physics")
    books.ok("cap", "physics", "ada", "2", "kWh")
    ada, bob = (books.token("user", name) for name in ("ada", "bob"))
    mine = books.json("balance", "physics", token=ada)["kWh"]
    assert mine["cap"] == {"amount": 2, "available": -1, "enforced": True}
    assert mine["coming"] == [{"amount": 50, "since": "2026-04-01"}]
    assert "cap" not in books.json("balance", "physics", token=bob)["kWh"]
    for named in ([], ["physics"]):
        text = books.ok("balance", *named, token=ada)
        assert "Your cap in physics is 2 kWh, and it is used up, so your jobs are refused" in text
        assert "A grant of 50 kWh to physics starts on 2026-04-01." in text
    for path in ("/", "/projects", "/projects/one?name=physics"):
        said = "Your cap of 2 kWh is used up, so your jobs are refused .* A grant of 50 kWh starts on 1 Apr 2026"
        assert re.search(said, shown(books, path, "ada"))
    assert "physics 0 kWh available to you" in shown(books, "/", "ada")
    books.ok("cap", "physics", "bob", "7", "kWh")
    assert "Cap of 7" not in shown(books, "/projects/one?name=physics", "ada")
    books.ok("member", "physics", "max", "--role=manager")
    managed = shown(books, "/projects/one?name=physics", "max")
    assert re.search("ada Cap of 2 kWh: used up .* bob Cap of 7 kWh: 6.92 left", managed)  # 1 h at 80 W
    books.ok("watch", "physics")
    assert re.search("available of 100 .* is used up, but is not enforced", shown(books, "/", "ada"))


@only_on("sqlite")
def test_a_newcomer_is_told_what_to_do(books, monkeypatch):
    books.apply()
    monkeypatch.setenv("JOULEBOOK_HELPDESK", "hpc@example.org")
    browser = signed_in(books, token=books.token("user", "new"))
    page = browser.get(books.url).text
    for said in ("You are not in a project yet", 'href="mailto:hpc@example.org"', "EBA-kWh (energy-based accounting)"):
        assert said in page
    assert "core-h" not in page
    books.ok("member", "physics", "new")
    books.ok("enforce", "physics")
    assert "no grant, so its jobs are refused" in browser.get(books.url).text


def found(books, token=None, **params):
    return sorted(run["job_id"] for run in get(books, "search", token, **params)["items"])


def test_an_arrays_id_finds_all_its_tasks(books):
    books.apply()
    tasks = {"12_0": 13, "12_1": 14, "12_95": 12, "112_1": 112, "120_1": 120, "7[1]": None, "7[9]": None}
    books.import_jobs(*(record(label, 0, H, raw_id=raw) for label, raw in tasks.items()))
    books.ok("member", "physics", "max", "--role", "manager")
    assert found(books, q="12") == found(books, books.token("user", "max"), q="12") == ["12_0", "12_1", "12_95"]
    assert (found(books, q="7"), found(books, q="7[]"), found(books, q="12_1")) == (["7[1]", "7[9]"],) * 2 + (["12_1"],)
    assert found(books, books.token("user", "eve"), q="12") == []
    assert books.http("POST", "adjustments", json={"run": "12", "action": "waive", "reason": "r"}).status_code == 409
    assert "All tasks of array 12" in shown(books, "/runs/12_1", "ada")


def test_letters_are_found_in_any_case(books):
    books.apply()
    names = ["Übung", "übung[2]", "ubung", "ΟΔΟΣ", "É*."]
    books.import_jobs(*(record(k, 0, H, name=name) for k, name in enumerate(names)), record(9, 0, H, project="Öko"))
    for q, ids in {
        "übung": "01",
        "ÜBUNG[2]": "1",
        "u\u0308b": "01",
        "οδος": "3",
        "é*.": "4",
        "ü*": "",
        "ü.": "",
        "öko": "9",
    }.items():
        assert found(books, q=q) == list(ids), q


@only_on("sqlite")
def test_every_link_from_a_requeued_or_moved_run_opens(books):
    books.apply()
    books.import_jobs(
        record(1, 0, H, state="REQUEUED"), record(1, 2 * H, 3 * H), record(2, 0, H, user="bob", project="art")
    )
    books.post("adjustments", {"run": f"vega:1:{T0}", "action": "move", "project": "art", "reason": "r"})
    browser = signed_in(books, "ada")
    runs = re.findall(r'href="(/runs/vega[^"]*)"', browser.get(f"{books.url}/runs/1").text)
    assert len(runs) == 2
    for run in runs:
        links = set(re.findall(r'href="(/(?:runs|projects)/[^"]*)"', browser.get(books.url + run).text))
        assert links >= set(runs)
        assert {browser.get(books.url + link).status_code for link in links} == {200}


@pytest.mark.parametrize("path", ["/", "/runs?from=2026-01-02&to=2026-01-02", "/runs/2"])
@only_on("sqlite")
def test_a_run_is_dated_on_its_own_sites_calendar(books, path):
    south = toml("[site.south]", SITE | {"timezone": "Asia/Tokyo"}) + machine("s", 640, site="south", cluster="deneb")
    books.apply(more=south)
    books.import_jobs(record(1, 19 * H, 20 * H, name="northern"))
    books.post("runs", {"cluster": "deneb", "runs": [record(2, 19 * H, 20 * H, nodes="s1", user="ada2")]})
    books.ok("settle")
    books.call("join_people", keep="ada", other="ada2")
    page = shown(books, path, "ada")
    assert "2 Jan 2026, 05:00 (Asia/Tokyo)" in page
    assert ("northern" in page) == (path == "/")


@only_on("sqlite")
def test_a_mistake_is_explained_at_its_field_and_no_other_job_is_quoted(books):
    books.apply()
    browser = signed_in(books)
    for field, path in {
        "cores_per_task": "/plan?cores=6&cores_per_task=4",
        "project": "/plan?cores=6&project=fysics",
        "script": "/plan?cores=6&script=a%0Ab",
        "to": "/runs?from=2026-02-02&to=2026-02-01",
    }.items():
        page = browser.get(books.url + path).text
        assert (f'id="{field}-reason"' in page, "sbatch" in page) == (True, False), path


@only_on("sqlite")
def test_a_machine_that_the_project_cannot_use_comes_last_and_is_not_called_best(books):
    south = toml("[site.south]", SITE) + machine("s", 100, site="south", cluster="deneb")
    books.apply(machine={"nodes": "n1"}, more=machine("e", 320) + south)
    books.import_jobs(record(1, 0, H))
    ranked = re.findall(r"(\w+) 1 node of \w+ (Cheapest)?", shown(books, "/plan?cores=8&hours=1", "ada"))
    assert ranked == [("e", "Cheapest"), ("m", ""), ("s", "")]
