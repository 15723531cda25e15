"""Which tariff held when: at each site, for all projects and for those with one of their own."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.specs import Tariff
from joulebook.core.accounting.units import ALWAYS, FOREVER
from joulebook.db.database import Database
from joulebook.support import clock


@dataclass(frozen=True)
class TariffPeriod:
    """A tariff prices the runs that start from `since` and before `until`. None means that there is no such limit."""

    tariff: Tariff
    since: str | None
    until: str | None
    state: Literal["past", "in force", "to come"]


@operation()
def history(db: Database, caller: Caller) -> dict[str, list[TariffPeriod]]:
    """Each site's tariffs: the general ones and then each project's, the latest first."""
    with db.read() as conn:
        catalog, now = load_catalog(conn, allow_empty=True), clock.now()
    return {site: list(_periods(catalog, site, now)) for site in catalog.at(now).sites if caller.site in (None, site)}


def _periods(catalog: Catalog, site: str, now: int) -> Iterator[TariffPeriod]:
    # A tariff begins on its own date, or when the file that has it is applied.
    rules = [rule for epoch in catalog.changes for rule in catalog.at(epoch).tariffs_at(site)]
    instants = sorted({*catalog.changes, *(rule.since for rule in rules)})
    for project in sorted({rule.tariff.project or "" for rule in rules}):
        terms = {t: _terms(catalog.tariff_for(site, project, t)) for t in instants}
        until = FOREVER
        for since in reversed([next(alike) for _, alike in groupby(instants, terms.get)]):
            if (terms[since].project or "") == project:
                yield TariffPeriod(
                    tariff=terms[since],
                    since=None if since == ALWAYS else clock.iso(since),
                    until=None if until == FOREVER else clock.iso(until),
                    state="to come" if since > now else "past" if until <= now else "in force",
                )
            until = since


def _terms(tariff: Tariff) -> Tariff:
    """Leave out how a tariff was written, so that two that charge alike are equal."""
    return tariff.model_copy(update={"since": None, "site": None, "inherited": ()})
