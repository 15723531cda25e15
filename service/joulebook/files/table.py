"""Reading CSV, and the lines of any text file."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import BinaryIO, NamedTuple, TypeVar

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
CUT_SHORT = "the log stops without a line break, so this job may be cut short; if it is whole, add one"

csv.field_size_limit(MAX_LINE)


class Header(NamedTuple):
    line: int
    delimiter: str
    titles: list[str]
    spare_titles: int = 0  # how many of the last titles a row may have no cell for


class ColumnsLacking(Invalid):
    """`titles` are those of the line that came nearest to being the header, if any had a column that we know."""

    def __init__(self, lacking: Sequence[str], wanted: Sequence[str], titles: Sequence[str]) -> None:
        self.lacking, self.titles = lacking, titles
        self.fault = (
            f"the header lacks {', '.join(lacking)}"
            if titles
            else f"found no header in the first {HEADER_WITHIN} lines"
        )
        super().__init__(f"{self.fault}; expected {','.join(wanted)}" + ", as CSV in UTF-8" * (not titles))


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
    """Chunks with the `line` and `text` of each line that is not blank, and whether a line break has `ended` it."""
    first = 1
    while chunk := take(source, len):
        frame = pl.DataFrame({"line": pl.int_range(first, first + len(chunk), eager=True), "text": chunk})
        first += len(chunk)
        text = pl.col("text")
        yield frame.with_columns(text.str.strip_chars(), ended=text.str.ends_with("\n")).filter(text != "")


def heading(text: str) -> str:
    """`Job ID`, `job-id` and `JOB_ID` are all `jobid`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def cells_of(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])


def possible_headers(source: Iterable[str]) -> Iterator[Header]:
    """Yield each of the first lines, split at each delimiter."""
    for number, line in enumerate(islice(source, HEADER_WITHIN), 1):
        if "\0" not in line:  # UTF-16
            yield from (Header(number, delimiter, cells_of(line, delimiter)) for delimiter in DELIMITERS)


def read_table(
    source: Iterator[str],
    forms: Sequence[Sequence[str]],
    optional: Sequence[str],
    outcome: Outcome,
    renamed: Mapping[str, str] | None = None,
) -> Iterator[Cells]:
    """Yield a CSV in chunks. Its header must have all the columns of one of the `forms`, of which ours is first.

    `renamed` gives the file's own heading for some of the columns.
    """
    renamed = renamed or {}
    known = {heading(name): name for names in (*forms, optional) for name in names if name not in renamed}
    known |= {heading(title): name for name, title in renamed.items()}
    header = _find_header(source, forms, known)
    names = [known.get(heading(title)) for title in header.titles]
    used = {name: k for k, name in enumerate(names) if name}
    if repeated := [name for name in used if names.count(name) > 1]:
        raise Invalid(f"line {header.line}: the column {repeated[0]} appears twice")
    if absent := [name for name in renamed if name not in used]:
        raise ColumnsLacking(absent, forms[0], header.titles)
    # Otherwise a misspelt `energy_j` would silently make every run an estimate.
    unknown = [title for title, name in zip(header.titles, names, strict=True) if title and not name]
    if unknown and forms[0][0] in used:
        outcome.note(f"these columns are not known, and were left out: {listed(unknown)}")
    yield from read_rows(source, header, used)


def listed(titles: Sequence[str]) -> str:
    return ", ".join(repr(title[:40]) for title in titles[:20])


def read_rows(source: Iterator[str], header: Header, used: Mapping[str, int]) -> Iterator[Cells]:
    """Yield the lines below a header in chunks. `used` gives a name to the position of each column that is wanted."""
    width, last_line = len(header.titles), "\n"
    least = width - header.spare_titles

    def watched() -> Iterator[str]:
        nonlocal last_line
        for last_line in source:  # noqa: UP028
            yield last_line

    known = {heading(header.titles[k]) for k in used.values()} | set(map(heading, used))
    records = _without_repeated_headers(_records(watched(), header.delimiter, header.line), header.titles, known)
    while chunk := take(records, lambda record: len(record[1]) + sum(map(len, record[1]))):
        problems = [
            problem or (None if least <= len(row) <= width else _misfit(row, width)) for _, row, problem in chunk
        ]
        rows = [row if len(row) >= width else row + [""] * width for _, row, _ in chunk]
        frame = pl.DataFrame(
            {"line": [line for line, _, _ in chunk], "problem": pl.Series(problems, dtype=pl.String)}
            | {name: pl.Series([row[k] for row in rows]).str.strip_chars() for name, k in used.items()}
        ).with_columns(pl.col(*used).replace("", None))
        blank = pl.all_horizontal(pl.col("problem", *used).is_null())
        # A closing quote, or the Z of a time, shows that the last value is whole.
        unended = least - 1 in used.values() and not last_line.endswith(("\n", '"', "Z", header.delimiter))
        unended_line = chunk[-1][0] if unended and not problems[-1] else None
        yield Cells(frame.filter(~blank), "," if header.delimiter == ";" else ".", unended_line)


def _find_header(source: Iterator[str], forms: Sequence[Sequence[str]], known: Mapping[str, str]) -> Header:
    nearest, titles = list(forms[0]), list[str]()
    for header in possible_headers(source):
        found = {known.get(heading(title)) for title in header.titles}
        lacking = [[name for name in form if name not in found] for form in forms]
        if not all(lacking):
            return header
        if len(lacking[0]) < len(nearest):
            nearest, titles = lacking[0], header.titles
    raise ColumnsLacking(nearest, forms[0], titles)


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
