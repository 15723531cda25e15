"""Reading CSV, and the lines of any text file."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import BinaryIO, TypeVar

import polars as pl

from joulebook.files import streams
from joulebook.files.cells import Cells
from joulebook.files.outcome import Outcome
from joulebook.support.errors import Invalid

T = TypeVar("T")
_Record = tuple[int, list[str], str | None]

CHUNK_ROWS = 50_000
CHUNK_CHARS = 2**25
MAX_LINE = 1_000_000
HEADER_WITHIN = 50
DELIMITERS = "|,;\t"
ANOTHER_HEADER = "here begins another header, with other columns; import each file on its own"

csv.field_size_limit(MAX_LINE)


def lines(file: BinaryIO) -> Iterator[str]:
    text = streams.text(file)
    number = 0
    while line := text.readline(MAX_LINE + 1):
        number += 1
        if len(line) > MAX_LINE:
            raise Invalid(f"line {number}: a line may have at most {MAX_LINE:,} characters; mend it and import again")
        yield line


def take(items: Iterator[T], size: Callable[[T], int]) -> list[T]:
    """The next chunk: CHUNK_ROWS items, or fewer if they are long."""
    chunk, room = [], CHUNK_CHARS
    for item in islice(items, CHUNK_ROWS):
        chunk.append(item)
        if (room := room - size(item)) < 0:
            break
    return chunk


def numbered(source: Iterator[str]) -> Iterator[pl.DataFrame]:
    """Chunks with the `line` and `text` of each line that is not blank."""
    first = 1
    while chunk := take(source, len):
        frame = pl.DataFrame({"line": pl.int_range(first, first + len(chunk), eager=True), "text": chunk})
        first += len(chunk)
        yield frame.with_columns(pl.col("text").str.strip_chars()).filter(pl.col("text") != "")


def heading(text: str) -> str:
    """`Job ID`, `job-id` and `JOB_ID` are all `jobid`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def cells_of(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])


def read_table(
    source: Iterator[str], forms: Sequence[Sequence[str]], optional: Sequence[str], outcome: Outcome
) -> Iterator[Cells]:
    """Yield a CSV in chunks. Its header must have all the columns of one of the `forms`, of which ours is first."""
    known = {heading(name): name for names in (*forms, optional) for name in names}
    header_line, delimiter, titles = _find_header(source, forms)
    header, width = [known.get(heading(title)) for title in titles], len(titles)
    used = {name: k for k, name in enumerate(header) if name}
    if repeated := [name for name in used if header.count(name) > 1]:
        raise Invalid(f"line {header_line}: the column {repeated[0]} appears twice")
    # Otherwise a misspelt `energy_j` would silently make every run an estimate.
    unknown = [repr(title[:40]) for title, name in zip(titles, header, strict=True) if title and not name]
    if unknown and forms[0][0] in used:
        outcome.note(f"these columns are not known, and were left out: {', '.join(unknown[:20])}")

    records = _without_repeated_headers(_records(source, delimiter, header_line), titles, set(known))
    while chunk := take(records, lambda record: len(record[1]) + sum(map(len, record[1]))):
        problems = [problem or (None if len(row) == width else _misfit(row, width)) for _, row, problem in chunk]
        rows = [row if len(row) >= width else row + [""] * width for _, row, _ in chunk]
        frame = pl.DataFrame(
            {"line": [line for line, _, _ in chunk], "problem": pl.Series(problems, dtype=pl.String)}
            | {name: pl.Series([row[k] for row in rows]).str.strip_chars() for name, k in used.items()}
        ).with_columns(pl.col(*used).replace("", None))
        blank = pl.all_horizontal(pl.col("problem", *used).is_null())
        yield Cells(frame.filter(~blank), usual_mark="," if delimiter == ";" else ".")


def _find_header(source: Iterator[str], forms: Sequence[Sequence[str]]) -> tuple[int, str, list[str]]:
    nearest = list(forms[0])
    for number, line in enumerate(islice(source, HEADER_WITHIN), 1):
        for delimiter in DELIMITERS:
            titles = cells_of(line, delimiter)
            found = {heading(title) for title in titles if "\0" not in title}
            lacking = [[name for name in form if heading(name) not in found] for form in forms]
            if not all(lacking):
                return number, delimiter, titles
            nearest = min(nearest, lacking[0], key=len)
    if len(nearest) < len(forms[0]):
        raise Invalid(f"the header lacks {', '.join(nearest)}; expected {','.join(forms[0])}")
    raise Invalid(f"found no header in the first {HEADER_WITHIN} lines; expected {','.join(forms[0])}, as CSV in UTF-8")


def _records(source: Iterator[str], delimiter: str, before: int) -> Iterator[_Record]:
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


def _without_repeated_headers(records: Iterator[_Record], titles: list[str], known: set[str]) -> Iterator[_Record]:
    """Skip repeated headers, as in files that were joined end to end. A header that differs is refused."""
    header = list(map(heading, titles))
    for record in records:
        line, row, _ = record
        if any(cell[:1].isdigit() for cell in row) or len(known.intersection(map(heading, row))) < 2:
            yield record
        elif list(map(heading, row)) != header:
            raise Invalid(f"line {line}: {ANOTHER_HEADER}")


def _misfit(row: list[str], width: int) -> str | None:
    """Say what is wrong with a row of the wrong length. Empty extra cells are harmless; a short row may be cut off."""
    if not "".join(row[width:] if len(row) > width else row).strip():
        return None
    hint = "; put quotes around a value that has the delimiter in it" if len(row) > width else ""
    return f"expected {width} fields, got {len(row)}{hint}"
