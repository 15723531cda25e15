"""Statements to print, one to a page, in a file that needs nothing else."""

from collections.abc import Sequence
from decimal import Decimal
from typing import IO

from jinja2 import Environment, PackageLoader, StrictUndefined

from joulebook.features.billing.selection import Selection
from joulebook.support import quantities

SUFFIX, MEDIA_TYPE = "html", "text/html; charset=utf-8"
_TEMPLATES = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
_TEMPLATES.filters["grouped"] = lambda exact: f"{Decimal(str(exact)):,f}"


def write(selections: Sequence[Selection], file: IO[bytes]) -> None:
    statements = [statement for selection in selections for statement in selection.statements()]
    page = _TEMPLATES.get_template("statements.html")
    page.stream(month=selections[0].period.month, statements=statements, show=quantities).dump(file, "utf-8")
