"""The two tables of "Core Hours and Carbon Credits" (Kamatar, Gonthier et al., SC'25), through the command."""

import csv

import pytest

from tests.databases import briefly_on
from tests.harness import KWH, SITE, record, shared, toml

pytestmark = briefly_on("sqlite")
# Cores, TDP, seconds, joules; then the paper's EBA in J, and relative to the desktop.
CPUS = {
    "desktop": (16, 65, 5.199, 18.305, 19.713, 1.00),
    "cascade-lake": (48, 410, 4.609, 35.808, 37.588, 1.91),
    "ice-lake": (80, 410, 4.688, 19.703, 21.865, 1.11),
    "zen3": (128, 560, 5.650, 16.846, 20.783, 1.05),
}


def apply(books, machines, method, *args):
    text = toml("[site.north]", SITE | {"intensity_g_per_kwh": 53}) + toml("[[tariff]]", {"method": method})
    for name, machine in machines.items():
        text += toml(f"[machine.{name}]", {"site": "north", "cluster": "vega", "nodes": name, **machine})
    books.ok("apply", books.file(text), *args)


def test_one_core_of_four_cpus(books):
    apply(books, {name: {"cores": row[0], "cpu_tdp_w": row[1]} for name, row in CPUS.items()}, "eba")
    books.import_jobs(*(record(name, 0, row[2], nodes=name, cores=1, energy_j=row[3]) for name, row in CPUS.items()))
    eba_j = {name: run["charge"] * KWH for name, run in books.runs().items()}
    assert eba_j == pytest.approx({name: row[4] for name, row in CPUS.items()}, abs=0.005)
    assert {name: round(j / eba_j["desktop"], 2) for name, j in eba_j.items()} == {n: r[5] for n, r in CPUS.items()}


def test_cholesky_on_three_gpus(books):
    table = csv.DictReader(shared("paper/cholesky_table.csv").read_text().splitlines())
    rows = {f"{row.pop('device')}x{row['n_gpus']}": {k: float(v) for k, v in row.items()} for row in table}
    machines = {
        name: {
            "cores": 32,
            "cpu_tdp_w": row["cpu_tdp_w"],
            "cpu_gflops": 0,
            "embodied_kg": row["carbon_rate_g_per_h"] * 8760 / 0.4 / 1000,
            "gpus": 8,
            "gpu_tdp_w": row["gpu_tdp_w"],
            "gpu_gflops": row["gflops_per_gpu"],
            "gpu_embodied_kg": 0,
        }
        for name, row in rows.items()
    }

    def charges(method):
        apply(books, machines, method, "--from", "2026-01-01")
        return {name: run["charge"] for name, run in books.runs().items()}

    def column(name, scale=1):
        return pytest.approx({key: row[name] * scale for key, row in rows.items()}, rel=0.005)

    charges("eba")
    books.import_jobs(
        *(
            record(
                name,
                0,
                row["time_s"],
                nodes=name,
                cores=32,
                gpus=row["n_gpus"],
                energy_j=row["energy_kj"] * 1000,
            )
            for name, row in rows.items()
        )
    )
    eba, cba, peak = map(charges, ["eba", "cba", "peak"])
    assert len(rows) == 10
    assert eba == column("eba_j", 1 / KWH)
    assert cba == column("cba_correct_g")
    assert peak == column("peak_norm", min(peak.values()))
    assert [min(table, key=table.get) for table in (eba, cba, peak)] == ["P100x2", "P100x2", "P100x1"]
