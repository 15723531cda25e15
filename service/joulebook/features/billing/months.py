"""Months and fiscal years, on a site's calendar."""

import re
from datetime import date
from typing import Annotated

from pydantic import AfterValidator

from joulebook.books.access.caller import Caller
from joulebook.core.accounting.catalog import Catalog
from joulebook.support import clock
from joulebook.support.errors import Invalid

YEAR, MONTH = r"(19[7-9][0-9]|2[01][0-9][0-9])", r"-(0[1-9]|1[0-2])"


def _month(text: str) -> str:
    if not re.fullmatch(YEAR + MONTH, text):
        raise ValueError("expected a month such as 2026-03")
    return text


def _first_month(text: str) -> str:
    if not re.fullmatch(f"{YEAR}({MONTH})?", text):
        raise ValueError("expected a year such as 2026, or its first month such as 2026-04")
    return text if "-" in text else f"{text}-01"


Month = Annotated[str, AfterValidator(_month)]
Year = Annotated[str, AfterValidator(_first_month)]


def after(month: str, count: int = 1) -> str:
    year, index = divmod(int(month[:4]) * 12 + int(month[5:]) - 1 + count, 12)
    return f"{year}-{index + 1:02}"


def first_date(month: str) -> date:
    return date.fromisoformat(f"{month}-01")


def first_day(month: str) -> int:
    """Return the ledger's number for the month's first day."""
    return clock.day_number(first_date(month))


def sites_for(caller: Caller, site: str | None, catalog: Catalog) -> list[str]:
    """Return the site that is named, or else all of the caller's."""
    known = sorted({version.name for version in catalog.sites})
    if site is None:
        return [caller.site] if caller.site else known
    caller.require_sites({site})
    if site not in known:
        raise Invalid(f"site: expected one of {', '.join(known)}, got {site!r}")
    return [site]
