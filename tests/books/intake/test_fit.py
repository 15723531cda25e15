"""Estimates that learn. The runs here draw what a known model says, which the fit must find."""

import re
import statistics

import pytest

from tests.harness import GPUS, batch, meter, record, shared

H = 3600


def drawn(job, cores, use, gpus=0, hours=1, **fields):
    """On a node that idles at 200 W and draws 500 W when busy, with cards of 250 W."""
    watts = cores / 64 * (200 + 300 * use) + 250 * gpus
    figures = {"cpu_s": cores * use * hours * H, "energy_j": watts * hours * H}
    return record(job, 0, hours * H, cores=cores, gpus=gpus, **figures | fields)


HISTORY = [drawn(n, 8 << n % 4, (1 + n % 5) / 5, n % 3, 1 + n % 2) for n in range(30)]


def near(value):
    return pytest.approx(value, rel=0.005)


def test_a_fit_finds_the_model_despite_a_broken_counter(books):
    books.apply(machine=GPUS)
    books.import_jobs(*HISTORY, drawn(99, 64, 1, hours=20, energy_j=2e8), record("guessed", 0, 100 * H))
    (found,) = books.json("fit")["fitted"]
    assert [found[name] for name in ("idle_w", "full_w", "gpu_w")] == near([200, 500, 250])
    assert (found["runs"], found["error_after"] < 0.005 < found["error_before"]) == (31, True)
    books.import_jobs(drawn("new", 32, 0.5, 1, energy_j=None))
    assert books.energies()["new"] == near((175 + 250) * H)
    assert "fitted to 31 measured runs" in books.ok("explain", "new")


def test_a_refit_reprices_nothing_unless_it_is_backdated(books):
    books.apply(machine=GPUS)
    books.import_jobs(*HISTORY, drawn("old", 64, 1, energy_j=None))
    books.ok("fit")
    books.apply(machine=GPUS | {"embodied_kg": 5})
    books.import_grid((0, H, 50))  # which prices it again
    books.import_jobs(drawn("old", 64, 1, energy_j=None, state="COMPLETED"), drawn("new", 64, 1, energy_j=None))
    assert (books.energies()["old"], books.energies()["new"]) == near((640 * H, 500 * H))
    assert books.json("fit", "--from", "2026-01-01", "--dry-run")["corrections"][0]["amount"] == near(-0.07)
    assert books.energies()["old"] == 640 * H
    books.ok("fit", "--from", "2026-01-01")
    assert books.energies()["old"] == near(500 * H)
    assert books.json("explain", "old")["entries"][-1]["cause"] == "fit --from 2026-01-01"
    assert [change["action"] for change in books.json("audit")].count("fit") == 2


def test_with_no_cpu_time_a_fit_learns_the_mean_power(books):
    books.apply()
    books.import_jobs(*(drawn(n, 64, 0.5, cpu_s=None) for n in range(10)))
    books.ok("fit")
    books.import_jobs(record("new", 0, H, cores=32))
    assert books.energies()["new"] == near(175 * H)


def test_metered_runs_teach_it_and_it_fills_their_gaps(books):
    books.apply(machine=GPUS | {"gpus": 1})
    for n in range(10):
        meters = meter("node", [0, (450 + 30 * n) * H]), meter("gpu", [0, 250 * H])
        books.send(batch([0, H], *meters, node=f"n{n}"))
        books.record(drawn(n, 64, n / 10, 1, nodes=f"n{n}", energy_j=None))
    (found,) = books.json("fit")["fitted"]
    assert [found[name] for name in ("idle_w", "full_w", "gpu_w")] == near([200, 500, 250])
    books.send(batch([0, H], meter("gpu", [0, 100 * H]), node="x"))
    books.record(drawn("new", 64, 1, 1, nodes="x", energy_j=None))
    assert books.energies()["new"] == near(600 * H)


def test_a_machine_with_few_measured_runs_keeps_its_ratings(books):
    books.apply()
    assert "too few" in books.ok("fit")
    books.import_jobs(*HISTORY[:9], *(drawn(f"in-kwh-{n}", 64, 1, energy_j=0.5) for n in range(20)))
    assert books.json("fit") == {"fitted": [], "too_few_runs": ["m"], "corrections": []}


# Two EPYC 7763 of 280 W each. With the idle power at TDP too, the model is TDP x time until it is fitted.
DERECHO = {"cores": 128, "cpu_tdp_w": 560}


def derecho(books, day, *options):
    """Import the queue `cpu`, and give each job's energy as the log has it."""
    lines = [
        line for line in shared(f"jobs/pbs/derecho-2026010{day}").read_text().splitlines() if " queue=cpu " in line
    ]
    books.ok("import", "jobs", books.file("\n".join([*lines, ""])), *options)
    found = (re.match(r"[^;]*;E;([^.]*).* resources_used.x-ncar-energy=([1-9]\d*)", line) for line in lines)
    return {match[1]: int(match[2]) for match in found if match}


def errors(books, measured):
    """Of the total, and the median of the runs'."""
    runs = books.runs()
    assert {runs[job]["quality"] for job in measured} == {"estimated"}
    total = sum(runs[job]["energy_j"] for job in measured) / sum(measured.values()) - 1
    return total, statistics.median(abs(runs[job]["energy_j"] / j - 1) for job, j in measured.items())


@pytest.mark.parametrize(("fitted_on", "tried_on"), [(1, 2), (2, 1)])
def test_a_fit_on_one_day_of_derecho_estimates_the_other(new_books, fitted_on, tried_on):
    with new_books() as books:
        books.apply(machine=DERECHO | {"idle_w": None})
        derecho(books, fitted_on, "--energy-field", "resources_used.x-ncar-energy")
        books.ok("fit")
        measured = derecho(books, tried_on)
        total, median = errors(books, measured)
    with new_books() as books:
        books.apply(machine=DERECHO | {"idle_w": 560})
        by_tdp = errors(books, derecho(books, tried_on))
    print(
        f"\nday {tried_on}, {len(measured)} runs: fit {total:+.1%}, {median:.1%}; TDP {by_tdp[0]:+.1%}, {by_tdp[1]:.1%}"
    )
    assert abs(total) <= 0.03
    assert median <= 0.05 < by_tdp[1]
