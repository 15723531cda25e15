"""Slurm's accounting log, as `sacct -P` prints it."""

from collections.abc import Iterator, Sequence

import polars as pl

from joulebook.core.units import SECOND
from joulebook.errors import Invalid
from joulebook.files.cells import Cells
from joulebook.files.outcome import Outcome
from joulebook.runs.sacct_lines import COMMAND, find_header, split

col = pl.col

NEEDED = [
    ["JobID", "JobIDRaw"],
    ["User", "UID"],
    ["Account"],
    ["Start"],
    ["End"],
    ["AllocTRES", "AllocCPUS", "NCPUS"],
]
WANTED = {name.lower() for names in NEEDED for name in names} | {
    *("cluster", "partition", "qos", "state", "submit", "elapsed", "elapsedraw", "suspended", "nnodes"),
    *("nodelist", "totalcpu", "consumedenergy", "consumedenergyraw"),
}
NO_VALUE = [-2, -1, 2**32 - 2, 2**32 - 1]  # as Slurm's markers leak into a log; so does anything near 2^64
NO_TIME = ["Unknown", "None"]
NO_ACCOUNT = "unassigned"
POWERS = {"": 0, "K": 1, "M": 2, "G": 3, "T": 4, "P": 5}
MIG_SLICES, A30_SLICES = 7, 4


def read(
    lines: Iterator[str],
    timezone: str,
    cluster: str,
    others: set[str],
    columns: Sequence[str] | None,
    outcome: Outcome,
) -> Iterator[Cells]:
    """`others` are the site file's other clusters."""
    header, lines = find_header(lines, columns)
    if missing := [" or ".join(names) for names in NEEDED if not {n.lower() for n in names} & set(header.columns)]:
        raise Invalid(f"the log lacks {'; '.join(missing)}. Dump it with: {COMMAND}")
    if "alloctres" not in header.columns:
        outcome.note("the log has no AllocTRES, so no job is known to have held a GPU")
    chunks = map(Cells, split(lines, header, WANTED, outcome))
    for cells in _of_cluster(chunks, cluster, others, outcome) if "cluster" in header.columns else chunks:
        _fold_steps(cells)
        _names(cells)
        _holdings(cells)
        _times(cells, timezone)
        yield cells


def _of_cluster(chunks: Iterator[Cells], cluster: str, others: set[str], outcome: Outcome) -> Iterator[Cells]:
    """Refuse other clusters' rows. A log that has only one name, unknown to us, is ours by another name."""
    seen: set[str] = set()
    undecided = []
    for cells in chunks:
        seen.update(cells.frame.filter(col("problem").is_null())["cluster"].drop_nulls().unique())
        undecided.append(cells)
        if len(seen) > 1 or seen & {cluster, *others}:
            for held in undecided:
                held.expect("cluster", col("cluster").fill_null(cluster) == cluster, cluster)
                yield held
            undecided = []
    if undecided and seen:
        outcome.note(f"the log's cluster {min(seen)!r} was taken to be {cluster}")
    yield from undecided


def _scaled(text: pl.Expr, base: int, default: str = "") -> pl.Expr:
    """A number such as `6.03K`."""
    unit = text.str.extract(r"([KMGTP])$").fill_null(default)
    value = text.str.strip_chars_end("KMGTP").cast(pl.Float64, strict=False)
    return value * unit.replace_strict({name: float(base) ** power for name, power in POWERS.items()}, default=None)


def _seconds(text: pl.Expr) -> pl.Expr:
    """`[D-][HH:]MM:SS[.mmm]`."""
    parts = text.str.extract_groups(r"^(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)$")
    days, hours, minutes, seconds = (parts.struct[k].cast(pl.Float64) for k in range(4))
    return (days.fill_null(0) * 24 + hours.fill_null(0)) * 3600 + minutes * 60 + seconds


def _tres(name: str) -> pl.Expr:
    return col("alloctres").str.extract(rf"(?:^|,){name}=([^,]*)")


def _fold_steps(cells: Cells) -> None:
    """Drop the steps, which lie inside their job, keeping the energy of those that span it."""
    text = cells.text
    cells.set(id=pl.coalesce(text("jobid"), text("jobidraw")), alloctres=text("alloctres"))
    cells.set(energy=pl.coalesce(text("consumedenergyraw"), _tres("energy"), text("consumedenergy")))
    cells.set(energy_j=_scaled(col("energy"), 1000), step=col("id").str.extract(r"^\d[^.]*\.(.+)$"))
    # A step whose row is broken costs nothing; any other broken row is listed.
    job = col("step").is_null()
    cells.expect("energy", ~job | col("energy").is_null() | col("energy_j").is_not_null(), "joules")
    measured = (col("energy_j") > 0) & (col("energy_j") < 2.0**62) & ~col("energy_j").is_in(list(map(float, NO_VALUE)))
    cells.set(
        energy_j=pl.when(measured).then("energy_j"),
        parent=pl.when(job).then("line").forward_fill(),
        owned=col("id").str.starts_with(pl.when(job).then("id").forward_fill() + "."),
    )
    jobs = cells.frame.filter(job)
    for step in ("extern", "batch"):
        steps = cells.frame.filter("owned", col("problem").is_null(), step=step).unique("parent")
        jobs = jobs.join(
            steps.select("parent", col("energy_j").alias(step)),
            on="parent",
            how="left",
            maintain_order="left",
        )
    cells.frame = jobs


def _names(cells: Cells) -> None:
    text = cells.text
    cells.expect("id", col("id").str.contains(r"^\d+(?:[_+]\d+|_\[.*)?$"), "a job id")
    cells.set(
        job_id=col("id").str.head(128),  # a list of array tasks that never started can be long
        raw_id=text("jobidraw"),
        user=pl.coalesce(text("user"), text("uid")),
        project=text("account").fill_null(NO_ACCOUNT),
    )
    cells.expect("raw_id", col("raw_id").str.contains(r"^\d{1,20}$").fill_null(True), "a number")
    for field in ("job_id", "user", "project"):
        cells.name(field)
    for field in ("partition", "qos", "state"):
        cells.name(field, default="")


def _holdings(cells: Cells) -> None:
    # Jobs ask for few different things, so each AllocTRES is worked out once.
    cells.set(alloctres=col("alloctres").str.replace(r"(?:^|,)energy=[^,]*", ""))
    typed = col("alloctres").str.extract_all(r"gres/gpu:[^,=]+=\d+")
    count = pl.element().str.extract(r"=(\d+)$").cast(pl.Float64)
    slices = pl.element().str.extract(r"[:_](\d)g\.\d+gb").cast(pl.Float64)
    of = (
        pl.when(pl.element().str.contains(r"(?i)a30|[:_](?:1g\.6|2g\.12|4g\.24)gb"))
        .then(A30_SLICES)
        .otherwise(MIG_SLICES)
    )
    gpus = pl.coalesce(_scaled(_tres("gres/gpu"), 1024), typed.list.eval(count).list.sum())
    held = cells.frame.select(col("alloctres").unique()).with_columns(
        tres_cores=_scaled(_tres("cpu"), 1024),
        tres_nodes=_scaled(_tres("node"), 1024),
        memory_gb=_scaled(_tres("mem"), 1024, "M") / 2**30,
        gpus=gpus,
        cards=gpus - typed.list.eval(count * (1 - slices / of)).list.sum(),
    )
    cells.frame = cells.frame.join(held, on="alloctres", how="left", maintain_order="left")
    text = cells.text
    cells.set(
        cores=pl.coalesce("tres_cores", _scaled(pl.coalesce(text("alloccpus"), text("ncpus")), 1024)),
        node_count=pl.coalesce("tres_nodes", _scaled(text("nnodes"), 1024)),
        nodes=text("nodelist").replace("None assigned", None),
        node_wide=pl.lit(True),
    )
    # The job's own row adds up its srun steps: it misses the script, and counts parallel steps twice.
    # The batch step has all of the job's time on its first node, so it shows a row that is far too low.
    spans = (col("energy_j") >= col("batch") * col("node_count") / 2).fill_null(True)
    cells.set(
        energy_j=pl.coalesce("extern", pl.when(col("node_count") == 1).then("batch"), pl.when(spans).then("energy_j")),
        from_steps=pl.coalesce("extern", "batch").is_not_null(),
    )


def _times(cells: Cells, timezone: str) -> None:
    text = cells.text
    cells.set(
        elapsed=pl.coalesce(text("elapsedraw"), text("elapsed")),
        cpu_s=_seconds(text("totalcpu")),
        **{field: text(field).replace(NO_TIME, None) for field in ("submit", "start", "end")},
    )
    cells.set(
        elapsed_s=col("elapsed").cast(pl.Float64, strict=False)
        if "elapsedraw" in cells.frame
        else _seconds(col("elapsed")),
        cpu_s=pl.when(col("cpu_s") > 0).then("cpu_s"),  # sacct -X prints 0 for every job
    )
    cells.expect("elapsed", col("elapsed").is_null() | col("elapsed_s").is_not_null(), "a duration such as 1-02:03:04")
    timed = "elapsedraw" in cells.frame or cells.frame["elapsed"].is_not_null().any()
    length = (col("elapsed_s") + _seconds(text("suspended")).fill_null(0)) * SECOND
    cells.span(timezone, length if timed else None)
    cells.time("submit", timezone)
    cells.frame = cells.frame.drop("elapsed", "cluster", strict=False)
