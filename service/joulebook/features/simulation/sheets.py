"""The paper's two tables: machines, and classes of job with their figures on each machine."""

from collections.abc import Callable, Sequence
from typing import BinaryIO

import numpy as np
import polars as pl
from pydantic import ValidationError

from joulebook.core.accounting.model import Model
from joulebook.core.accounting.specs import Machine, Site, Tariff
from joulebook.core.accounting.units import DAY, HOUR, SECOND, Floats, Ints
from joulebook.features.simulation.hosts import Host
from joulebook.features.simulation.jobs import Kinds, least, require_fit, require_size, within_size
from joulebook.features.simulation.settings import MAX_JOBS, MAX_NODES
from joulebook.files.cells import Cells
from joulebook.files.outcome import Outcome
from joulebook.files.table import heading, lines, read_table
from joulebook.support.errors import Invalid
from joulebook.support.fields import describe_all

col = pl.col
MAX_MACHINES = 1000
MAX_SECONDS = 1000 * DAY // SECOND
Ranges = dict[str, tuple[float, float]]  # for each column of figures, its least and its most
MACHINE: Ranges = {"cores_per_node": (1, 1e5), "node_tdp_w": (1e-3, 1e6), "static_intensity_g_per_kwh": (0, 5000)}
MACHINE |= {"carbon_rate_g_per_kwh": (0, 1e5)}
MACHINE_OPTIONAL: Ranges = {"idle_w": (0, 1e6), "nodes": (1, MAX_NODES), "max_nodes_per_job": (1, MAX_NODES)}
MACHINE_OPTIONAL |= {"pue": (1, 10), "node_gflops": (0, 1e8), "price_per_kwh": (0, 1e4)}
ON_EACH: Ranges = {"nodes": (1, MAX_NODES), "duration_s": (0, MAX_SECONDS), "energy_j": (0, 1e15)}
WORKLOAD_OPTIONAL: Ranges = {"count": (0, MAX_JOBS), "req_walltime_s": (0, MAX_SECONDS), "deadline_s": (0, MAX_SECONDS)}
COUNTS = ("count", "cores", "cores_per_node", "nodes", "max_nodes_per_job")
PRICE, CURRENCY, CORE_GFLOPS = 0.2, "EUR", 20


def machines(file: BinaryIO, zones: str, method: str | None, outcome: Outcome) -> list[Host]:
    """`zones` is the column that has each machine's zone."""

    def check(cells: Cells) -> None:
        _figures(cells, MACHINE | MACHINE_OPTIONAL, MACHINE)
        cells.name("machine")
        cells.set(zone=cells.text(zones), currency=cells.text("currency").fill_null(CURRENCY))

    needed = ["machine", *MACHINE, *([] if zones == "zone" else [zones])]
    others = [*MACHINE_OPTIONAL, "zone", "low_carbon_zone", "currency", "sockets", "tdp_per_socket_w"]
    rows = _table(file, needed, others, check, MAX_MACHINES, outcome)
    headings = pl.Series(map(heading, rows["machine"]), dtype=pl.String)
    if twice := rows["machine"].filter(headings.is_duplicated()).to_list():
        raise Invalid(f"the machine {twice[-1]} appears twice")
    if rows["price_per_kwh"].has_nulls():
        outcome.note(f"where a machine has no price_per_kwh, money is at {PRICE} a kWh")
    if method == "peak" and rows["node_gflops"].has_nulls():
        outcome.note(f"where a machine has no node_gflops, each core counts as {CORE_GFLOPS} GFLOPS")
    rows = rows.with_columns(
        col("pue").fill_null(1),
        col("price_per_kwh").fill_null(PRICE),
        col("node_gflops").fill_null(col("cores_per_node") * CORE_GFLOPS),
        # The paper's rate is charged on half of a node's TDP. A machine with no date writes off 0.4 of its carbon a
        # year, so this embodied carbon gives the same grams an hour.
        embodied_kg=col("carbon_rate_g_per_kwh") * col("node_tdp_w") / 2000 * 8760 / 0.4 / 1000,
    ).with_columns(col("cores_per_node", "nodes", "max_nodes_per_job").cast(pl.Int64))
    hosts = []
    for row in rows.iter_rows(named=True):
        node = {"site": "table", "cluster": "table", "cores": row["cores_per_node"], "cpu_tdp_w": row["node_tdp_w"]}
        node |= {"idle_w": row["idle_w"], "embodied_kg": row["embodied_kg"], "cpu_gflops": row["node_gflops"]}
        place = {"zone": row["zone"] or "NONE", "intensity_g_per_kwh": row["static_intensity_g_per_kwh"]}
        try:
            machine = Machine.model_validate({key: value for key, value in node.items() if value is not None})
            site = Site.model_validate(place | {key: row[key] for key in ("pue", "price_per_kwh", "currency")})
        except ValidationError as error:
            raise Invalid(f"line {row['line']}: {describe_all(error.errors())}") from None
        sizes = row["nodes"], row["max_nodes_per_job"]
        hosts.append(Host(row["machine"], machine, Model.of(machine), site, Tariff(), *sizes))
    return hosts


def workload(file: BinaryIO, hosts: list[Host], outcome: Outcome) -> tuple[Kinds, Ints]:
    """The kinds of job, and how many there are of each. Empty figures mean that a job cannot run on that machine."""
    on_each = {f"{host.name}_{name}": limits for host in hosts for name, limits in ON_EACH.items()}

    def check(cells: Cells) -> None:
        _figures(cells, {"cores": (1, 1e8), **on_each, **WORKLOAD_OPTIONAL}, ["cores"])
        for host in hosts:
            theirs = [f"{host.name}_{name}" for name in ON_EACH]
            for name in theirs:
                given = col(name).is_not_null() | pl.all_horizontal(col(theirs).is_null())
                cells.expect(name, given, "a number, as the machine's other columns have")

    rows = _table(file, ["cores", *on_each], ["job_class", "source", *WORKLOAD_OPTIONAL], check, MAX_JOBS, outcome)
    rows = rows.with_columns(col("count").fill_null(1)).filter(col("count") > 0)
    require_size(int(rows["count"].sum()), hosts)
    nodes, seconds, energy_j = (
        np.array([rows[f"{host.name}_{name}"].to_numpy() for host in hosts]) for name in ON_EACH
    )
    fits, elapsed = within_size(hosts, nodes), np.nan_to_num(seconds) * SECOND
    nodes = np.nan_to_num(nodes, nan=1)

    def times(each: Sequence[float]) -> Floats:
        return nodes * np.array(each)[:, None]  # type: ignore[no-any-return]

    cards = times([host.machine.gpus for host in hosts])
    kinds = Kinds(
        names=rows.select(pl.format("the job on line {} ({} cores)", "line", col("cores").cast(int))).to_series(),
        work=rows["cores"].to_numpy() * elapsed.sum(axis=0) / np.isfinite(seconds).sum(axis=0).clip(1) / HOUR,
        usual=least(elapsed, fits),
        due=rows["deadline_s"].to_numpy() * SECOND,
        fits=fits,
        nodes=nodes,
        cores=times([host.machine.cores for host in hosts]),
        gpus=cards,
        cards=cards,
        memory_gb=nodes * np.nan,
        exclusive=np.ones(nodes.shape),
        elapsed=elapsed,
        limit=np.fmax(elapsed, rows["req_walltime_s"].to_numpy() * SECOND),
        energy_j=energy_j,
    )
    require_fit(kinds)
    return kinds, rows["count"].cast(pl.Int64).to_numpy()


def require_sound(outcome: Outcome) -> None:
    """Stop if any row was refused, since a result from only some of the rows would look like a true one."""
    if outcome.refused:
        listed = [f"line {refusal['line']}: {refusal['reason']}" for refusal in outcome.refusals[:10]]
        more = [f"and {outcome.refused - 10:,} more"] if outcome.refused > 10 else []
        raise Invalid("\n".join(listed + more))


def _table(
    file: BinaryIO, needed: list[str], others: list[str], check: Callable[[Cells], None], most: int, outcome: Outcome
) -> pl.DataFrame:
    chunks = []
    for cells in read_table(lines(file), [needed], others, outcome):
        check(cells)
        chunks.append(outcome.keep(cells))
        require_sound(outcome)
        if sum(map(len, chunks)) > most:
            raise Invalid(f"the table may have at most {most:,} rows")
    if not sum(map(len, chunks)):
        raise Invalid("expected rows below the header, got none")
    return pl.concat(chunks)


def _figures(cells: Cells, ranges: Ranges, needed: Sequence[str] | Ranges) -> None:
    counts = [name for name in ranges if name in COUNTS or name.endswith("_nodes")]
    cells.number(*ranges, counts=counts)
    for name, (low, high) in ranges.items():
        sound = col(name).is_between(low, high) & ((col(name) % 1 == 0) | (name not in counts))
        expected = f"a {'whole ' * (name in counts)}number from {low:g} to {high:,.0f}"
        cells.expect(name, sound.fill_null(name not in needed), expected)
