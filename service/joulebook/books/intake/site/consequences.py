"""What an admin may not expect of a site file that they have applied."""

from collections.abc import Iterator, Sequence
from datetime import date

from joulebook.books.intake.site.edits import Edit, unchanged_pasts
from joulebook.books.intake.site.file import SiteFile
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.specs import Tariff


def consequences(file: SiteFile, made: Sequence[Edit], new: Catalog, day: date | None) -> Iterator[str]:
    for edit in made:
        if edit.kind == "tariffs":
            yield from _of_overrides(edit)
        elif "keep_readings_days" in edit.keys and (days := edit.spec.keep_readings_days):
            yield f"all readings at {edit.name} that are over {days:,} days old will be thinned, which cannot be undone"
    for wanted, keys, until in unchanged_pasts(file, new, day) if day else ():
        which = f" ({', '.join(keys)})" if keys else ""
        what = f"the tariffs of {wanted.name}" if wanted.kind == "tariffs" else f"{wanted.kind} {wanted.name}"
        yield f"the change of {file.site[wanted.site].date_at(until)} to {what}{which} keeps its date"


def _of_overrides(edit: Edit) -> Iterator[str]:
    stored = {(t.since, t.site, t.project): t for t in edit.before or ()}
    for tariff in edit.spec:
        whose = f"the tariff of {tariff.project or tariff.site}"
        was = stored.get((tariff.since, tariff.site, tariff.project))
        if was and (
            keys := [k for k in tariff.inherited if k not in was.inherited and getattr(was, k) != getattr(tariff, k)]
        ):
            yield f"{whose} now inherits {', '.join(keys)}"
        if _priced_in_another_unit(tariff, edit.spec):
            yield f"{whose} has the method {tariff.method}, but inherits the price of another method; give it its own"


def _priced_in_another_unit(tariff: Tariff, others: Sequence[Tariff]) -> bool:
    if "price" not in tariff.inherited or not tariff.price or tariff.method == "cost":
        return False
    setters = (other for other in others if other.price == tariff.price and "price" not in other.inherited)
    return all(other.method != tariff.method for other in setters)
