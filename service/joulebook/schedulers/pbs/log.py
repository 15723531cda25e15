"""The accounting log of PBS Professional, OpenPBS and Torque: `TIME;TYPE;ID;key=value ...`."""

import re
from collections.abc import Iterator

import polars as pl

from joulebook.books.intake.jobs import missing_ends
from joulebook.books.intake.jobs.limits import NO_PROJECT
from joulebook.books.intake.jobs.log import Log
from joulebook.core.accounting.states import State
from joulebook.core.accounting.units import SECOND
from joulebook.files.cells import Cells
from joulebook.files.table import CUT_SHORT, numbered
from joulebook.support.errors import Invalid

col = pl.col

OPTIONS = ["energy_field"]
RECORD = r"^\d\d/\d\d/\d{4} \d\d:\d\d:\d\d(?:\.\d+)?;\w;"
ASKED, USED = "Resource_List.", "resources_used."
# Besides `nodes` and `select`, these say how many cores a job had. `mppwidth` is Cray's.
CORES = [ASKED + "ncpus", ASKED + "procs", ASKED + "mppwidth", USED + "ncpus", "total_execution_slots"]
# These show that a job had more than one core, but not how many.
SIZES = [ASKED + name for name in ("size", "mppnodes", "nodect", "mpiprocs", "cpus", "cores", "nprocs", "slots")]
KEYS = [
    *("user", "group", "account", "project", "queue", "ctime", "start", "end", "Exit_status", "run_count"),
    *("exec_host", "exec_vnode", "exec_gpus", USED + "walltime", USED + "cput"),
    *(ASKED + name for name in ("ngpus", "gpus", "mem", "nodes", "select", "mppdepth", "place", "naccesspolicy")),
    *CORES,
    *SIZES,
]
HINTS = ["jobname", ASKED + "walltime"]  # they only help quotes, so no record is refused for them
QUOTED = r"""(?:"[^"]*"|'[^']*')"""
JOULES = {"j": 1.0, "kj": 1e3, "wh": 3600.0, "kwh": 3.6e6}
MAX_SETUP_S, MAX_NODE_W = 300, 20_000
POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4, "p": 5}


def recognises(head: list[str]) -> bool:
    return any(re.match(RECORD, line) for line in head)


def read(log: Log) -> Iterator[Cells]:
    key, joules = _energy_field(log)
    ended = measured = False
    for chunk in numbered(log.lines()):
        cells = _attributes(_ends(chunk), [*KEYS, *HINTS, *([key] if key else [])])
        if not key and cells.frame["text"].head(100).str.contains(r"resources_used\.\S*energy\S*=").any():
            log.outcome.note("the log has fields of energy, which count only if --energy-field names one")
        ended |= len(cells.frame) > 0
        _names(cells)
        _holdings(cells)
        _times(cells)
        missing_ends.fill_in(cells, col("elapsed_s") * SECOND, log.outcome)
        if key:
            measured |= cells.frame[key].is_not_null().any()
            _energy(cells, key, joules)
        yield cells
    if key and ended and not measured:
        log.outcome.note(f"no record has {key}, so energy was estimated; importing with the right key corrects that")


def _energy_field(log: Log) -> tuple[str, float]:
    """Return the key that --energy-field names, and how many joules its unit is."""
    if not (field := log.options.energy_field):
        return "", 0
    key, _, unit = field.removeprefix(USED).partition(":")
    if not re.fullmatch(r"[\w.-]+", key) or USED + key in KEYS or (unit or "j").lower() not in JOULES:
        raise Invalid(f"--energy-field: expected a resource of energy, and perhaps :J, :kJ, :Wh or :kWh, got {field!r}")
    if key == "energy" and not unit:
        log.outcome.note("energy was read as joules; if it is PBS's own figure, give --energy-field energy:kWh")
    return USED + key, JOULES[(unit or "j").lower()]


def _ends(chunk: pl.DataFrame) -> Cells:
    """Keep the records that end a run: E, and R for a run that was cut short to be run again."""
    parts = col("text").str.splitn(";", 4).struct.rename_fields(["stamp", "type", "raw_id", "text"]).struct.unnest()
    cells = Cells(chunk)
    cells.refuse(~col("ended"), CUT_SHORT)
    cells.expect("text", col("text").str.contains(RECORD), "a record such as 01/31/2026 12:00:00;E;ID;key=value")
    cells.frame = cells.frame.with_columns(parts).with_columns(id=col("raw_id").str.extract(r"^([^.]+)"))
    # An array's parent only sums up its subjobs, and an old Torque logs empty R records that end no run.
    counts = (col("type") == "E") | ((col("type") == "R") & col("text").str.contains("start=", literal=True))
    parent = col("id").str.ends_with("[]").fill_null(False)
    cells.frame = cells.frame.filter(col("problem").is_not_null() | (counts & ~parent))
    return cells


def _attributes(cells: Cells, keys: list[str]) -> Cells:
    """Make a column for each key.

    Other keys' quoted values are matched too, so that no text in them is read as a key.
    """
    wanted = "|".join(map(pl.escape_regex, keys))
    pair = rf"(?:^| )(?:(?:{wanted})=(?:{QUOTED}|[^ ]*)|[^ =]+={QUOTED})"
    pairs = (
        cells.frame.select("line", pair=col("text").str.extract_all(pair))
        .explode("pair")
        .select("line", col("pair").str.strip_chars_start().str.splitn("=", 2).struct.unnest())
        .select(
            "line", key=col("field_0").cast(pl.Enum(keys), strict=False), value=col("field_1").str.strip_chars("\"'")
        )
        .filter(col("key").is_not_null(), col("value") != "")
    )
    by_key = pairs.partition_by("key", as_dict=True)
    for key in keys:
        values = by_key.get((key,), pairs.clear()).select("line", col("value").alias(key))
        again = col("line") == col("line").shift()
        differing = col("line").is_in(values.filter(again, col(key) != col(key).shift())["line"].implode())
        if key not in HINTS:
            cells.refuse(differing, f"{key}: expected one value; free text gives it several")
        cells.frame = cells.frame.join(values.filter(~again.fill_null(False)), "line", "left", maintain_order="left")
    return cells


def _names(cells: Cells) -> None:
    cells.expect("id", col("id").str.contains(r"^\d+(?:\[\d+\]|-\d+)?$"), "a job id")
    cells.set(
        job_id=col("id"),
        # The nodes know a job as 12.server, which Torque may log beside a bare 12.
        raw_id=col("raw_id").max().over("id", "start"),
        project=pl.coalesce("account", col("project").replace("_pbs_project_default", None), "group"),
        partition=col("queue"),
        name=col("jobname"),
        state=pl.when(col("type") == "R")
        .then(pl.lit(State.REQUEUED))
        .when(col("Exit_status") == "0")
        .then(pl.lit(State.COMPLETED))
        .when(col("Exit_status").is_not_null())
        .then(pl.lit(State.FAILED)),
    )
    for field, default in {
        "job_id": None,
        "raw_id": None,
        "user": None,
        "project": NO_PROJECT,
        "partition": "",
    }.items():
        cells.name(field, default)


def _holdings(cells: Cells) -> None:
    def count(text: pl.Expr, pattern: str) -> pl.Expr:
        return text.str.extract(pattern).cast(pl.Float64, strict=False)  # \d also takes other scripts' digits

    def in_request(key: str, name: str, default: int) -> pl.Expr:
        """Add up a resource over a request such as `4:ppn=8:gpus=1+n7:ppn=2`, for a job that has no vnodes."""
        each = count(item, r"^(\d+)(?::|$)").fill_null(1) * count(item, rf"(?:^|:){name}=(\d+)").fill_null(default)
        return pl.when(torque).then(col(ASKED + key).str.split("+").list.eval(each).list.sum())

    def in_vnodes(name: str) -> pl.Expr:
        return col("exec_vnode").str.extract_all(rf":{name}=\d+").list.eval(count(item, r"(\d+)$")).list.sum()

    def slots(hosts: pl.Expr) -> pl.Expr:
        """Count the slots in a list such as `n1/0+n1/1+n2/0-3,7+n3/0*8`."""
        span = count(item, r"-(\d+)$") - count(item, r"^(\d+)") + 1
        each = pl.coalesce(count(item, r"\*(\d+)$"), span, 1)
        return hosts.str.replace_all(r"\+?[^+/]+/", ",").str.strip_chars(",").str.split(",").list.eval(each).list.sum()

    item = pl.element()
    cells.number(*CORES, *(ASKED + name for name in ("ngpus", "gpus", "mppdepth")))
    size = col(ASKED + "mem").str.to_lowercase().str.extract_groups(r"^([\d.]+)([kmgtp]?)([bw]?)$").struct
    unit = size[1].replace_strict({name: 1024.0 ** (power - 3) for name, power in POWERS.items()}, default=None)
    # Torque, which has no vnodes, logs a wrong ncpus or none.
    torque = col("exec_vnode").is_null()
    torque_hosts = pl.when(torque).then("exec_host")
    place = col(ASKED + "place")
    # `excl` holds vnodes, and a host may have several: n1[0], n1[1].
    whole = place.str.contains("exclhost") | (place.str.contains("excl") & ~col("exec_vnode").str.contains(r"\["))
    in_nodes = in_request("nodes", "(?:ppn|ncpus)", 1)
    cells.set(
        cores=pl.coalesce(slots(torque_hosts), in_nodes, ASKED + "ncpus", ASKED + "procs", in_vnodes("ncpus")),
        stated_cores=pl.max_horizontal(
            *CORES,
            col(ASKED + "mppwidth") * col(ASKED + "mppdepth"),
            in_nodes,
            in_request("select", "ncpus", 1),
            in_vnodes("ncpus"),
        ),
        gpus=pl.coalesce(
            ASKED + "ngpus",
            slots(col("exec_gpus")),
            ASKED + "gpus",
            in_request("nodes", "gpus", 0),
            in_request("select", "ngpus", 0),
            in_vnodes("ngpus"),
            0,
        ),
        memory_gb=size[0].cast(pl.Float64, strict=False) * unit * pl.when(size[2] == "w").then(8).otherwise(1),
        nodes=col("exec_host")
        .str.replace_all(r"(?:\.[A-Za-z][^+/]*)?/[^+]*", "")  # drop slots and domains: collectors use short names
        .str.split("+")
        .list.unique(maintain_order=True)
        .list.join(","),
        exclusive=pl.when(whole | (col(ASKED + "naccesspolicy") == "singlejob")).then(True),
    )
    _doubt_one_core(cells)


def _doubt_one_core(cells: Cells) -> None:
    """One slot on each host is also what Torque logs for a job that asked for its cores in another way."""
    hosts = (col("nodes").str.count_matches(",") + 1).fill_null(1)
    bare = col("cores").fill_null(0) <= hosts
    cells.set(cores=pl.when(bare).then(pl.max_horizontal("cores", "stated_cores")).otherwise("cores"))
    for key in SIZES:
        larger = (col("cores") <= hosts) & (col(key).cast(pl.Float64, strict=False) > col("cores"))
        # A job may well run more processes than it has cores.
        unexplained = larger & (col("exec_vnode").is_null() | (key != ASKED + "mpiprocs"))
        cells.refuse(unexplained, f"{key}: the job had more than one core a host, but the record does not say how many")


def _seconds(text: pl.Expr) -> pl.Expr:
    parts = text.str.extract_groups(r"^(?:(?:([0-9]+):)?([0-9]+):)?([0-9]+(?:\.[0-9]+)?)$").struct
    hours, minutes, seconds = (parts[k].cast(pl.Float64) for k in range(3))
    return hours.fill_null(0) * 3600 + minutes.fill_null(0) * 60 + seconds


def _times(cells: Cells) -> None:
    for key, field in (("ctime", "submit"), ("start", "start"), ("end", "end")):
        seconds = col(key).str.extract(r"^([0-9]{1,10})$").cast(pl.Int64)
        may_lack = (col(USED + "walltime").is_not_null() & col("state").is_not_null()) | (key != "end")
        cells.expect(key, seconds.is_not_null() | (col(key).is_null() & may_lack), "Unix seconds")
        cells.set(**{field: pl.when(seconds > 0).then(seconds * SECOND)})
    for key, field in ((USED + "walltime", "elapsed_s"), (USED + "cput", "cpu_s")):
        cells.set(**{field: _seconds(col(key))})
        cells.expect(key, col(key).is_null() | col(field).is_not_null(), "a duration such as 01:02:03")
    cells.refuse(col("start").is_null() & (col("elapsed_s") > 0), "start: expected a time for a job that ran")
    # After a restart from a checkpoint, walltime goes on from that of the runs before.
    span = (col("end") - col("start")) / SECOND
    carried = (col("run_count") != "1") & (col("elapsed_s") > span)
    cells.set(
        time_limit_s=_seconds(col(ASKED + "walltime")),
        elapsed_s=pl.when(carried).then(span).otherwise("elapsed_s"),
        cpu_s=pl.when(col("cpu_s") > 0).then("cpu_s"),  # 0 where PBS did not start the job's processes
    )


def _energy(cells: Cells, key: str, joules: float) -> None:
    """Read the energy that the job's nodes drew from its start to its end.

    It counts as the run's own only if nothing else can have run on those nodes. Walltime leaves out the prologue and
    the epilogue, so only a longer gap is taken for suspension. An impossibly high figure is marked as node-wide, so
    that the machine's rating can rule it out.
    """
    cells.number(key)
    energy, span = col(key) * joules, (col("end") - col("start")) / SECOND
    nodes = col("nodes").str.count_matches(",") + 1
    alone = col("exclusive") & ((span - col("elapsed_s")).fill_null(0) <= MAX_SETUP_S)
    cells.set(energy_j=energy, node_wide=~(alone & (energy <= MAX_NODE_W * nodes * span)).fill_null(False))
