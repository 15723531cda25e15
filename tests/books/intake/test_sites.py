"""The site file, and what a change to it does to the past."""

import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from joulebook.books.catalog import store
from joulebook.core.accounting import hostlists
from joulebook.db.columns import metadata
from joulebook.db.database import REVISION
from tests.harness import KWH, MACHINE, SITE, T0, batch, joules, meter, record, site_file, toml

H, DAY = 3600, 86400
ENERGY = [{"method": "energy"}]
OTHER = '[machine.big]\nsite="north"\ncluster="vega"\nnodes="b[1-4]"\ncores=8\ncpu_tdp_w=1000\n'


def charges(books):
    return {job: run["charge"] for job, run in books.runs().items()}


def test_the_migrations_build_the_schema(books):
    assert books.url  # the service imports every table
    with books.db.read() as conn:
        assert compare_metadata(MigrationContext.configure(conn), metadata) == []
    assert books.db.revision() == REVISION


def test_a_change_holds_from_now_unless_it_is_backdated(books):
    books.apply(tariffs=ENERGY)
    books.import_jobs(record(1, 0, H, energy_j=KWH))
    assert "past is left alone" in books.apply(site={"pue": 2}, tariffs=ENERGY)
    soon = int(time.time()) - T0 + 5
    books.import_jobs(record(2, DAY, DAY + H, energy_j=KWH), record(3, soon, soon + H, energy_j=KWH))
    assert charges(books) == {"1": 1, "2": 1, "3": 2}
    assert books.apply(site={"pue": 2}, tariffs=ENERGY) == "Nothing has changed.\n"

    shown = books.apply("--from", "2026-01-02", "--dry-run", site={"pue": 2}, tariffs=ENERGY)
    assert shown.split()[-4:] == ["physics", "1", "1", "kWh"]
    assert charges(books) == {"1": 1, "2": 1, "3": 2}
    assert books.apply("--from", "2026-01-02", site={"pue": 2}, tariffs=ENERGY) == shown
    assert charges(books) == {"1": 1, "2": 2, "3": 2}


def test_a_backdated_machine_is_attributed_again(books):
    books.apply()
    books.send(batch([0, 10], meter("node", [0, 3200])))
    books.import_jobs(record(1, 0, 10))
    assert books.energies() == joules({"1": 200 + 1600})
    books.apply("--from", "2026-01-01", machine={"idle_w": 320})
    assert books.energies() == joules({"1": 400})


def test_a_backdated_tariff_moves_a_charge_to_its_new_unit(books):
    books.apply(tariffs=ENERGY)
    books.import_jobs(record(1, 0, H, energy_j=KWH))
    books.apply("--from", "2026-01-01", tariffs=[{"method": "cba"}])
    assert (books.json("report")["total"]["charges"], charges(books)) == ({"gCO2e": 100}, {"1": 100})


def test_a_new_machine_takes_its_own_runs_and_leaves_the_others(books):
    books.apply(tariffs=ENERGY)
    books.import_jobs(record(1, 0, H), record(2, 0, H, nodes="b1"))
    books.apply(more=OTHER, tariffs=ENERGY)
    assert charges(books) == {"1": 0.08, "2": 1}
    result = books.run("import", "jobs", books.csv(record(3, 0, H, nodes="x9")))
    assert ":2: no machine of cluster 'vega' has node 'x9'" in result.err


def test_a_machine_that_leaves_the_file_keeps_its_past(books):
    books.apply(more=OTHER, tariffs=ENERGY)
    assert "Retired machine big" in books.apply(tariffs=ENERGY)
    books.import_jobs(record(1, 0, H, nodes="b1"))
    assert charges(books) == {"1": 1}


def test_a_change_of_unit_may_not_strand_an_enforced_project(books):
    books.apply(tariffs=ENERGY)
    books.ok("grant", "physics", 1, "kWh", "--enforce")
    later = books.file(site_file(tariffs=[*ENERGY, {"method": "cba", "from": "2099-01-01"}]))
    assert "joulebook grant physics AMOUNT gCO2e" in books.run("apply", later).err
    books.ok("grant", "physics", 1, "gCO2e")
    assert "Changed the tariffs" in books.ok("apply", later)


def test_the_least_file_works_and_says_what_it_assumed(books):
    text = '\ufeff[site.a]\nzone = "gb"\n[machine.m]\nsite = "a"\ncluster = "vega"\ncores = 8\ncpu_tdp_w = 100\n'
    text = text.replace("\n", "\r\n")
    assert "idle_w = 30" in books.ok("apply", books.file(text))
    books.import_jobs(record(1, 0, H))
    assert (books.runs()["1"]["charge"], books.runs()["1"]["unit"]) == (0.1, "EBA-kWh")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[site", "not valid TOML"),
        (site_file(site={"pu": 1.2}), "site.north.pu: no such key; the nearest is pue"),
        (site_file(site={"pue": 0.5}), "site.north.pue: Input should be greater than or equal to 1, got 0.5"),
        (site_file(site={"timezone": "Paris"}), "site.north.timezone: expected a time zone"),
        (site_file(site={"timezone": "right/UTC"}), "site.north.timezone: expected a time zone"),
        (site_file(site={"zone": "ZZ", "intensity_g_per_kwh": None}), "no built-in intensity for 'ZZ'"),
        (site_file(machine={"cpu_tdp_w": None, "idle_w": None}), "machine.m.cpu_tdp_w: Field required"),
        (site_file(machine={"site": "south"}), "machine.m.site: expected one of north"),
        (site_file(machine={"nodes": "n[1-999999999]"}), "at most 100,000 nodes"),
        (site_file(machine={"nodes": "b4"}, more=OTHER), "b4 already belongs to machine m"),
        (site_file(tariffs=[{"method": "peak"}]), "it needs the machine's cpu_gflops"),
        (site_file(tariffs=[{"method": "cost"}]), "it needs the site's price_per_kwh"),
        (site_file(tariffs=[{}, {}]), "tariff[1].from"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_whole(books, text, message):
    result = books.run("apply", books.file(text, "site.toml"))
    assert result.status == 1
    assert "site.toml: " in result.err
    assert message in result.err
    assert "no site is defined yet" in books.run("jobs").err


def test_a_machine_known_by_partition_takes_the_runs_that_were_going_when_it_was_split_off(books):
    books.apply()
    books.apply(machine={"partitions": ["cpu"]}, more=OTHER)
    books.import_jobs(record(1, 0, H, partition="cpu"))
    assert books.runs()["1"]["machine"] == "m"


def test_the_old_tariff_goes_on_until_the_new_one_begins(books):
    books.apply(tariffs=ENERGY)
    for _ in range(2):
        shown = books.apply("--from", "2025-01-01", tariffs=[{"method": "cba", "from": "2026-01-02"}])
    books.import_jobs(record(1, 0, H), record(2, DAY, DAY + H))
    assert ([run["unit"] for run in books.runs().values()], shown) == (["kWh", "gCO2e"], "Nothing has changed.\n")


def south(*tariffs, **site):
    text = toml("[site.south]", SITE | site) + toml("[machine.s]", MACHINE | {"site": "south", "cluster": "deneb"})
    return text + "".join(toml("[[tariff]]", tariff) for tariff in tariffs)


def test_another_sites_file_leaves_this_one_alone(books):
    books.apply(tariffs=ENERGY)
    books.import_jobs(record(1, 0, H))
    books.ok("apply", books.file(south({"method": "cba"})), "--from", "2025-01-01")
    assert books.runs()["1"]["unit"] == "kWh"


def test_a_backdated_change_starts_at_each_sites_own_midnight(books):
    parts = {"site": {"timezone": "America/Los_Angeles"}, "more": south(timezone="Pacific/Auckland")}
    books.apply(**parts)
    books.import_jobs(record(1, 7 * H, 9 * H), record(2, 8 * H, 9 * H))
    books.apply("--from", "2026-01-01", tariffs=ENERGY, **parts)
    assert [run["unit"] for run in books.runs().values()] == ["EBA-kWh", "kWh"]


def test_requests_that_come_together_expand_a_large_machine_once(books, monkeypatch):
    books.apply(machine={"nodes": "together[1-20000]"})
    store._parse.cache_clear()
    hostlists._cached_large.cache_clear()
    monkeypatch.setattr(hostlists, "NodeSet", expanded := mock.Mock(wraps=hostlists.NodeSet))

    def machine(_):
        with books.db.read() as conn:
            return store.load_catalog(conn).at(0).machine_of("vega", "together20000").name

    with ThreadPoolExecutor(4) as pool:
        assert (list(pool.map(machine, range(4))), expanded.call_count) == (["m"] * 4, 1)
