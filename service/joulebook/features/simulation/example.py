"""An invented centre in the paper's form: three machines, a month of two grids, and 3,000 jobs."""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from joulebook.core.accounting.allocation import nodes_needed
from joulebook.core.accounting.units import HOUR
from joulebook.support import clock

START, HOURS, CLASSES = clock.midnight(date(2026, 3, 1)), 30 * 24, 300
MACHINES = pl.DataFrame(
    {
        "machine": ["veteran", "racer", "frugal"],
        "cores_per_node": [32, 96, 64],
        "nodes": [16, 12, 14],
        "node_tdp_w": [300, 720, 280],
        "idle_w": [110, 240, 70],
        "node_gflops": [900, 5200, 2100],
        "carbon_rate_g_per_kwh": [20, 310, 240],
        "static_intensity_g_per_kwh": [190, 300, 300],
        "zone": ["WINDY", "SUNNY", "SUNNY"],
        "price_per_kwh": [0.16, 0.22, 0.22],
    }
)


def write(directory: Path) -> None:
    """Write `workload.csv`, `machines.csv` and a file for each zone. No file is overwritten."""
    random = np.random.default_rng(0)
    tables = {"machines": MACHINES, "workload": _workload(random), **_grids(random)}
    directory.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        with (directory / f"{name}.csv").open("xb") as file:
            table.write_csv(file, float_precision=2)


def _workload(random: np.random.Generator) -> pl.DataFrame:
    cores = random.choice([32, 64, 96, 192, 384], CLASSES, p=[0.35, 0.3, 0.15, 0.15, 0.05])
    seconds, use = random.lognormal(8.5, 1.1, CLASSES).clip(60, 48 * 3600), random.uniform(0.5, 1, CLASSES)
    columns = {"job_class": np.arange(CLASSES), "count": 1 + random.multinomial(9 * CLASSES, [1 / CLASSES] * CLASSES)}
    columns |= {"cores": cores, "req_walltime_s": np.ceil(seconds * 2 / 3600).astype(int) * 3600}
    for m in MACHINES.iter_rows(named=True):
        nodes = nodes_needed([cores], [[m["cores_per_node"]]]).astype(int)
        duration = seconds * (40 * m["cores_per_node"] / m["node_gflops"]) * random.lognormal(0, 0.2, CLASSES)
        watts = nodes * m["idle_w"] + use * (m["node_tdp_w"] - m["idle_w"]) * cores / m["cores_per_node"]
        figures = {"nodes": nodes, "duration_s": duration, "energy_j": watts * duration}
        columns |= {f"{m['machine']}_{name}": values for name, values in figures.items()}
    return pl.DataFrame(columns)


def _grids(random: np.random.Generator) -> dict[str, pl.DataFrame]:
    hour = np.arange(HOURS)
    times = [clock.iso(START + k * HOUR) for k in range(HOURS + 1)]
    sun = np.sin((hour % 24 - 6) / 12 * np.pi).clip(0) * random.uniform(0.6, 1, HOURS // 24).repeat(24)
    wind = np.interp(hour, hour[::18], random.uniform(0, 1, len(hour[::18])))
    levels = {"SUNNY": 400 - 360 * sun, "WINDY": 330 - 280 * wind}
    return {zone: pl.DataFrame({"start": times[:-1], "end": times[1:], "g_per_kwh": g}) for zone, g in levels.items()}
