"""Cutting `sacct -P` into fields. Nothing in it is quoted, so free text can hold bars and newlines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice

import polars as pl

from joulebook.errors import Invalid
from joulebook.files.outcome import Outcome
from joulebook.files.table import CHUNK_ROWS, DELIMITERS, HEADER_WITHIN, cells_of, heading

col = pl.col

COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct -a -D -P --noconvert -S FROM -E TO -o JobID,JobIDRaw,User,Account,Partition,"
    "QOS,State,Submit,Start,End,ElapsedRaw,NNodes,AllocTRES,NodeList,TotalCPU,ConsumedEnergyRaw"
)
FREE_TEXT = {
    *("jobname", "comment", "admincomment", "systemcomment", "submitline", "workdir", "constraints"),
    *("container", "extra", "stdin", "stdout", "stderr", "wckey"),
}


@dataclass(frozen=True)
class Header:
    line: int  # 0 if the file has none
    text: str
    columns: list[str]
    delimiter: str = "|"


def header_in(head: list[str]) -> Header | None:
    for number, line in enumerate(head, 1):
        for delimiter in DELIMITERS + "\x1f":
            names = [heading(name) for name in line.split(delimiter)]
            if len(names) > 1 and {"jobid", "jobidraw"} & set(names) and "\0" not in line:
                return Header(number, line.rstrip("\n"), names, delimiter)
    return None


def find_header(lines: Iterator[str], given: Sequence[str] | None) -> tuple[Header, Iterator[str]]:
    """The header, and the lines below it with bars between their fields."""
    head = list(islice(lines, HEADER_WITHIN))
    if header := header_in(head):
        lines = chain(head[header.line :], lines)
        if header.delimiter == "|" and '"' not in header.text:
            return header, lines
        barred = partial(_with_bars, header.delimiter)
        return replace(header, text=barred(header.text)), map(barred, lines)
    if not given:
        raise Invalid(f"found no header with JobID; name the columns with --columns, or dump the log with: {COMMAND}")
    names = [heading(name.partition("%")[0]) for name in given]
    if head and all(line.rstrip().endswith("|") and line.count("|") >= len(names) for line in head if line.strip()):
        names.append("")  # sacct -p ends each line with a bar
    return Header(0, "", names), chain(head, lines)


def _with_bars(delimiter: str, line: str) -> str:
    """A line of a dump with another delimiter, or of one that went through a spreadsheet."""
    return "|".join(cell.replace("|", "¦") for cell in cells_of(line, delimiter))


def split(lines: Iterator[str], header: Header, wanted: set[str], outcome: Outcome) -> Iterator[pl.DataFrame]:
    """Chunks with `line`, `problem` and the wanted columns. A job and its steps are in one chunk."""
    identity = "jobid" if "jobid" in header.columns else "jobidraw"
    number, kept = header.line, pl.DataFrame()
    while chunk := _whole_records(lines, header):
        frame = pl.DataFrame({"text": chunk}).select(
            line=pl.int_range(number + 1, number + 1 + pl.len()), text=col("text").str.strip_chars_end("\n")
        )
        number += len(chunk)
        frame = frame.filter(col("text").str.contains(r"[^\s|]") & (col("text") != header.text))
        frame = _fields(_join_broken(frame, header, outcome), header, wanted)
        frame = pl.concat([kept, frame]) if len(kept) else frame
        last_job = frame.select((~col(identity).str.contains(".", literal=True)).arg_true().last()).item() or 0
        if last_job:
            yield frame[:last_job]
        kept = frame[last_job:]
    if len(kept):
        yield kept


def _whole_records(lines: Iterator[str], header: Header) -> list[str]:
    """A chunk of lines that does not end inside a record."""
    chunk = list(islice(lines, CHUNK_ROWS))
    for _ in range(CHUNK_ROWS):
        if not chunk or chunk[-1].count("|") >= len(header.columns) - 1 or not (more := next(lines, "")):
            break
        chunk.append(more)
    return chunk


def _join_broken(frame: pl.DataFrame, header: Header, outcome: Outcome) -> pl.DataFrame:
    """Mend the records that a newline in free text broke into short lines."""
    bars = len(header.columns) - 1
    free = {k for k, name in enumerate(header.columns) if name in FREE_TEXT}
    counts = frame["text"].str.count_matches("|", literal=True)
    if not free or not (counts < bars).any():
        return frame
    mended: list[tuple[int, str]] = []
    short = frame.with_row_index().filter(counts < bars)
    pending: list[tuple[int, str]] = []
    previous = -2
    for index, line, text in short.iter_rows():
        so_far = sum(part.count("|") for _, part in pending)
        if index != previous + 1 or so_far not in free:
            mended += pending
            pending, so_far = [], 0
        previous = index
        if not pending and bars in free and "|" not in text and line > header.line + 1:
            outcome.note(f"line {line} was read as the rest of the free text that ends the line before it")
            continue
        pending.append((line, text))
        if so_far + text.count("|") >= bars:
            mended.append((pending[0][0], " ".join(part for _, part in pending)))
            pending = []
    rest = pl.DataFrame(mended + pending, frame.schema, orient="row")
    return pl.concat([frame.filter(counts >= bars), rest]).sort("line")


def _fields(frame: pl.DataFrame, header: Header, wanted: set[str]) -> pl.DataFrame:
    """Columns before the free text are counted from the left, and those after it from the right."""
    width = len(header.columns)
    free = [k for k, name in enumerate(header.columns) if name in FREE_TEXT]
    used = {name: k for k, name in enumerate(header.columns) if name in wanted}
    # With commas, an extra field may as well be a piece of AllocTRES.
    certain = bool(free) and header.delimiter != "," and not any(free[0] < k < free[-1] for k in used.values())
    count = col("text").list.len()
    problem = pl.format(f"expected {width} fields, got {{}}", count)
    if free:
        problem += (
            pl.when(count > width)
            .then(pl.lit("; a delimiter in free text makes the row ambiguous"))
            .otherwise(pl.lit(""))
        )
    return frame.with_columns(col("text").str.split("|")).select(
        "line",
        problem=pl.when((count < width) | ((count > width) & (not certain))).then(problem),
        **{
            name: col("text")
            .list.get(k - width if free and k > free[-1] else k, null_on_oob=True)
            .str.strip_chars()
            .replace("", None)
            for name, k in used.items()
        },
    )
