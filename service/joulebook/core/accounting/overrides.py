"""A tariff for a site or a project inherits every key that it does not set.

That is worked out when a file is applied, so each stored tariff is whole, and never changes its meaning.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import Any

from joulebook.core.accounting.specs import Tariff

SCOPE = {"since", "site", "project"}
INHERITABLE = [key for key in Tariff.model_fields if key not in {*SCOPE, "inherited"}]


def as_written(tariff: Tariff) -> dict[str, Any]:
    """Return the keys that a stored tariff sets itself."""
    return {key: getattr(tariff, key) for key in (*SCOPE, *INHERITABLE) if key not in tariff.inherited}


def from_keys(keys: dict[str, Any]) -> Tariff:
    return Tariff.model_validate(keys, by_name=True)


def inherit(tariffs: Iterable[Tariff]) -> tuple[Tariff, ...]:
    """Fill in what one site's tariffs leave out. An override is repeated at each date on which a wider one begins."""
    by_scope = {(tariff.since, tariff.site, tariff.project): tariff for tariff in tariffs}
    written = list(by_scope.values())
    return tuple(whole for tariff in written for whole in _filled_in(tariff, written))


def _width(tariff: Tariff) -> tuple[bool, bool]:
    """Order tariffs from the widest: general, a site's, a project's, and a project's at one site."""
    return bool(tariff.project), bool(tariff.site)


def _start(tariff: Tariff) -> date:
    return tariff.since or date.min


def _filled_in(tariff: Tariff, written: Sequence[Tariff]) -> Iterator[Tariff]:
    covering = sorted((t for t in written if t.project in (None, tariff.project)), key=lambda t: (_width(t), _start(t)))
    wider = [t for t in covering if _width(t) < _width(tariff)]
    if not wider:
        yield tariff
        return
    successors = (_start(t) for t in covering if _width(t) == _width(tariff) and _start(t) > _start(tariff))
    end = min(successors, default=date.max)
    for day in sorted({_start(tariff), *(_start(t) for t in wider if _start(tariff) < _start(t) < end)}):
        # A site's first tariff also covers all time before it.
        layers = [*{_width(t): t for t in wider if _start(t) <= day or t is wider[0]}.values(), tariff]
        setter = {key: layer for layer in layers for key in INHERITABLE if key in layer.model_fields_set}
        own = {key for key, layer in setter.items() if layer is tariff or layer.project}
        yield tariff.model_copy(
            update={key: getattr(layer, key) for key, layer in setter.items()}
            | {"since": None if day == date.min else day, "inherited": tuple(k for k in INHERITABLE if k not in own)}
        )
