"""Recovering the fields of a row whose free text contains the delimiter.

Extra delimiters push each group of columns between two free-text columns to the right. We try every shift, and keep
those in which the values have the right shapes. The true shift always fits, so text that imitates fields can only add a
second one, and then the row is refused.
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
    """Return a cell for each column, or None if the shifts that fit disagree on a field that we use."""
    if (extra := len(cells) - len(columns)) > MAX_EXTRA:
        return None
    groups = [
        list(group) for free, group in groupby(range(len(columns)), lambda k: columns[k] in FREE_TEXT) if not free
    ]
    shifts = [_fitting(group, cells, columns) for group in groups]
    if not all(shifts):
        return None
    # A group has moved no less than those before it, and no more than those after it.
    least, most = 0, extra
    for options in shifts:
        options[:] = [shift for shift in options if shift >= least]
        least = min(options, default=extra)
    for options in reversed(shifts):
        options[:] = [shift for shift in options if shift <= most]
        most = max(options, default=0)
    row = [""] * len(columns)
    for group, options in zip(groups, shifts, strict=True):
        for k in (k for k in group if columns[k] in FIELDS or columns[k] in HINTS):
            if len(values := {cells[k + shift] for shift in options}) == 1:
                row[k] = values.pop()
            elif columns[k] in FIELDS:
                return None
    if [name for name in columns if name in FREE_TEXT] == ["jobname"]:  # then the extra delimiters are its own
        k = columns.index("jobname")
        row[k] = "|".join(cells[k : k + extra + 1])
    return row


def _fitting(group: list[int], cells: list[str], columns: list[str]) -> list[int]:
    extra = len(cells) - len(columns)
    if group[0] == 0 or group[-1] == len(columns) - 1:
        return [extra if group[0] else 0]
    return [shift for shift in range(extra + 1) if _fits(cells[group[0] + shift :], columns[group[0] : group[-1] + 1])]


def could_end_a_row(cells: list[str], columns: list[str]) -> bool:
    """Tell whether a short line may be the end of a row that a newline in free text has broken in two."""
    after = list(takewhile(lambda name: name not in FREE_TEXT, reversed(columns)))
    return len(cells) > len(after) and not FIELDS.isdisjoint(after) and _fits(cells[::-1], after)


def _fits(cells: list[str], names: list[str]) -> bool:
    return all(SHAPES[name].fullmatch(cell.strip()) for name, cell in zip(names, cells, strict=False) if name in SHAPES)
