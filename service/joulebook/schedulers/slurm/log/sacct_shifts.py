"""Finding the fields of a row with too many delimiters, where they lie between columns of free text.

Each run of columns between two of free text has moved right by some number of places. The true reading always has
the right shapes, so text that imitates fields can only make a second reading, and get the row refused.
"""

import re
from itertools import groupby, takewhile

from joulebook.schedulers.slurm.log.records import FIELDS, HINTS
from joulebook.schedulers.slurm.log.sacct_lines import FREE_TEXT

MAX_EXTRA = 100
SHAPES = {
    name: re.compile(shape)
    for shape, names in {
        r"\d.*": ["jobid", "jobidraw"],
        r"[A-Z_]+(?: by \d+)?": ["state"],
        r"Unknown|None|N/A|0|.*\d[:\d]\d.*": ["submit", "start", "end"],
        r"INVALID|[\d-]+:[\d:.]+": ["elapsed", "suspended", "totalcpu"],
        r"-?[\d.]+[KMGTP]?": ["elapsedraw", "alloccpus", "ncpus", "nnodes"],
        r"(?:-?[\d.]+[KMGTP]?)?": ["uid", "consumedenergy", "consumedenergyraw"],
        r"(?:\S+=\S+)?": ["alloctres"],
    }.items()
    for name in names
}


def realigned(cells: list[str], columns: list[str]) -> list[str] | None:
    """A cell for each column, or None unless all the readings that fit agree on the fields that we use."""
    if (extra := len(cells) - len(columns)) > MAX_EXTRA:
        return None
    runs = [list(run) for free, run in groupby(range(len(columns)), lambda k: columns[k] in FREE_TEXT) if not free]
    shifts = [_fitting(run, cells, columns) for run in runs]
    if not all(shifts):
        return None
    # A run has moved no less than those before it, and no more than those after it.
    least, most = 0, extra
    for options in shifts:
        options[:] = [shift for shift in options if shift >= least]
        least = min(options, default=extra)
    for options in reversed(shifts):
        options[:] = [shift for shift in options if shift <= most]
        most = max(options, default=0)
    row = [""] * len(columns)
    for run, options in zip(runs, shifts, strict=True):
        for k in (k for k in run if columns[k] in FIELDS or columns[k] in HINTS):
            if len(values := {cells[k + shift] for shift in options}) == 1:
                row[k] = values.pop()
            elif columns[k] in FIELDS:
                return None
    if [name for name in columns if name in FREE_TEXT] == ["jobname"]:  # then the extra delimiters are its own
        k = columns.index("jobname")
        row[k] = "|".join(cells[k : k + extra + 1])
    return row


def _fitting(run: list[int], cells: list[str], columns: list[str]) -> list[int]:
    extra = len(cells) - len(columns)
    if run[0] == 0 or run[-1] == len(columns) - 1:
        return [extra if run[0] else 0]
    return [shift for shift in range(extra + 1) if _fits(cells[run[0] + shift :], columns[run[0] : run[-1] + 1])]


def could_end_a_row(cells: list[str], columns: list[str]) -> bool:
    """Whether a short line may be the rest of free text with a newline in it, and the true fields after that."""
    after = list(takewhile(lambda name: name not in FREE_TEXT, reversed(columns)))
    return len(cells) > len(after) and not FIELDS.isdisjoint(after) and _fits(cells[::-1], after)


def _fits(cells: list[str], names: list[str]) -> bool:
    return all(SHAPES[name].fullmatch(cell.strip()) for name, cell in zip(names, cells, strict=False) if name in SHAPES)
