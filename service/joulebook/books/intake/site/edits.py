"""What a site file changes in the stored definitions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from joulebook.books.catalog.store import ADAPTERS
from joulebook.books.intake.site.file import SiteFile
from joulebook.core.accounting.catalog import Catalog, Version, in_force
from joulebook.core.accounting.specs import Tariff
from joulebook.core.accounting.units import ALWAYS


@dataclass(frozen=True)
class Edit:
    kind: str
    name: str
    since: int
    spec: Any
    before: Any = None
    retired: bool = False


def edits(file: SiteFile, old: Catalog, day: date | None, now: int) -> Iterator[Edit]:
    """Yield what the file changes, from now or from `day`'s midnight at each site.

    Sites not in the file stay as they are.
    """
    for name, site in file.site.items():
        since = site.midnight(day) if day else now
        yield from _edit("site", name, site, old.sites, since)
        for machine_name, machine in file.machine.items():
            if machine.site == name:
                yield from _edit("machine", machine_name, machine, old.machines, since)
        for version in in_force(old.machines, since).values():
            if version.spec.site == name and version.name not in file.machine and not version.retired:
                yield Edit("machine", version.name, since, version.spec, version.spec, retired=True)
        before = in_force(old.tariffs, since).get(name)
        if file.tariff or not before:
            yield from _edit("tariffs", name, _tariffs(file, name, before.spec if before else ()), old.tariffs, since)


def _edit(kind: str, name: str, spec: Any, versions: Sequence[Version[Any]], since: int) -> Iterator[Edit]:
    versions = [version for version in versions if version.name == name]
    if not versions:
        yield Edit(kind, name, ALWAYS, spec)
        return
    dump = ADAPTERS[kind].dump_python
    held = (in_force(versions, t)[name] for t in sorted({max(version.since, since) for version in versions}))
    if differs := next((v for v in held if v.retired or dump(v.spec) != dump(spec)), None):
        yield Edit(kind, name, since, spec, differs.spec)


def _tariffs(file: SiteFile, site: str, before: tuple[Tariff, ...]) -> tuple[Tariff, ...]:
    """Return the file's tariffs for a site. Keep the old ones until its first tariff for all projects begins."""
    given = [tariff for tariff in file.tariff if tariff.site in (None, site)]
    first = min((tariff.since or date.min for tariff in given if not tariff.project), default=date.max)
    earlier = [tariff for tariff in before if not tariff.project and (tariff.since or date.min) < first]
    return (*given, *(earlier if earlier or first < date.max else [Tariff()]))
