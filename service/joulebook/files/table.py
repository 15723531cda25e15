"""The one reader of CSV, and the lines of text under every reader."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import BinaryIO

import polars as pl

from joulebook.errors import Invalid
from joulebook.files.cells import Cells

CHUNK_ROWS = 50_000
MAX_LINE = 1_000_000
HEADER_WITHIN = 50
DELIMITERS = ",;\t|"


def lines(file: BinaryIO) -> Iterator[str]:
    """Bytes that are not UTF-8 become U+FFFD, which costs nothing in a column that we do not use."""
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
    number = 0
    while line := text.readline(MAX_LINE + 1):
        number += 1
        if len(line) > MAX_LINE:
            raise Invalid(f"line {number}: a line may have at most {MAX_LINE:,} characters; those before it were read")
        yield line


def heading(text: str) -> str:
    """`Job ID`, `job-id` and `JOB_ID` are all `jobid`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def read_table(source: Iterator[str], forms: Sequence[Sequence[str]], optional: Sequence[str]) -> Iterator[Cells]:
    """Chunks of the table whose header has all the columns of one of the `forms`."""
    known = {heading(name): name for names in (*forms, optional) for name in names}
    header_line, delimiter, header = _find_header(source, forms, known)
    used = {name: k for k, name in enumerate(header) if name}
    if repeated := [name for name in used if header.count(name) > 1]:
        raise Invalid(f"line {header_line}: the column {repeated[0]} appears twice")
    records = _records(source, delimiter, header_line)
    while chunk := list(islice(records, CHUNK_ROWS)):
        width = len(header)
        problems = [problem or (None if len(row) == width else _misfit(row, header)) for _, row, problem in chunk]
        columns = list(
            zip(
                *(row if len(row) == width else [*row, *[""] * width][:width] for _, row, _ in chunk),
                strict=True,
            )
        )
        frame = pl.DataFrame(
            {"line": [line for line, _, _ in chunk], "problem": pl.Series(problems, dtype=pl.String)}
            | {
                name: pl.Series(columns[k], dtype=pl.String).str.strip_chars().replace("", None)
                for name, k in used.items()
            }
        )
        blank = pl.all_horizontal(pl.col("problem", *used).is_null())
        first = next(iter(used))
        # Files that were joined end to end repeat their header.
        again = pl.col(first).str.to_lowercase().str.replace_all(r"[\W_]", "").eq_missing(heading(first))
        yield Cells(frame.filter(~blank & ~again), usual_mark="," if delimiter == ";" else ".")


def _find_header(
    source: Iterator[str], forms: Sequence[Sequence[str]], known: dict[str, str]
) -> tuple[int, str, list[str | None]]:
    nearest = list(forms[0])
    for number, line in enumerate(islice(source, HEADER_WITHIN), 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            header = [known.get(heading(cell)) for cell in cells if "\0" not in cell]
            if any(set(form) <= set(header) for form in forms):
                return number, delimiter, header
            nearest = min(nearest, [name for name in forms[0] if name not in header], key=len)
    if len(nearest) < len(forms[0]):
        raise Invalid(f"the header lacks {', '.join(nearest)}; expected {','.join(forms[0])}")
    raise Invalid(f"found no header in the first {HEADER_WITHIN} lines; expected {','.join(forms[0])}, as CSV in UTF-8")


def _records(source: Iterator[str], delimiter: str, before: int) -> Iterator[tuple[int, list[str], str | None]]:
    """(first line, cells, problem) for each record that is not blank."""
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
    while True:
        line = before + reader.line_num + 1
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield line, [], f"not CSV up to line {before + reader.line_num}: {error}"
            continue
        if (last := before + reader.line_num) > line and any(
            cell.count(delimiter) > 2 and "\n" in cell for cell in row
        ):
            yield line, [], f"a quote is left open, and takes in everything up to line {last}"
        elif len(row) > 1 or "".join(row).strip():
            yield line, row, None


def _misfit(row: list[str], header: list[str | None]) -> str | None:
    """Empty cells at the end of a row do no harm. A short row may have been cut off."""
    if not "".join(row[len(header) :] if len(row) > len(header) else row).strip():
        return None
    hint = "; put quotes around a value that has the delimiter in it" if len(row) > len(header) else ""
    return f"expected {len(header)} fields, got {len(row)}{hint}"
