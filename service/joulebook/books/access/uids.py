"""Telling a login's holders apart by their UIDs. The outcome never depends on the order in which the UIDs came."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from joulebook.books.access.uid_uses import NO_IMPORT, Numbering, Use, combined
from joulebook.core.accounting.units import FOREVER


@dataclass(frozen=True)
class Holding:
    """A UID of one holder of a login. The `holder` is 0 for the first of them, 1 for the next, and so on."""

    holder: int
    first: int
    last: int
    superseded_at: int  # when the next UID first showed on the same cluster


Held = dict[tuple[str, int], Holding]


def holdings(numbering: Numbering, uses: list[Use]) -> Held:
    """Say whose each of a login's UIDs is, by its cluster and number.

    Take the UIDs in the order of their first jobs. Each is a new holder's, unless the last holder has no UID to compare
    it with, or was renumbered.
    """
    person_ids = {use.person_id for use in uses}
    in_order = _in_order(uses)
    holders: dict[Use, int] = {}
    holder = 0
    for use in in_order:
        earlier = [other for other in holders if numbering.comparable(other, use)]
        if same := [other for other in earlier if other.uid == use.uid]:  # a credential and a job
            holders[use] = holders[same[0]]
            continue
        theirs = [other for other in earlier if holders[other] == holder]
        if theirs and not numbering.renumbered([*earlier[:-1], theirs[-1]], use, person_ids):
            holder += 1
        holders[use] = holder

    def superseded_at(use: Use) -> int:
        later = (other for other in in_order if holders[other] > holders[use] and numbering.comparable(other, use))
        return next((other.first for other in later), FOREVER)

    return {(u.cluster, u.uid): Holding(holders[u], u.first, u.last, superseded_at(u)) for u in in_order}


def is_unexpected(numbering: Numbering, theirs: list[Use], new: Use) -> bool:
    """Whether a UID that a person has not had yet differs, with no renumbering, from their last on some cluster."""
    in_order = _in_order(theirs)
    by_cluster = ([use for use in in_order if use.cluster == cluster] for cluster in {use.cluster for use in theirs})
    return not all(numbering.renumbered(earlier, new, [new.person_id]) for earlier in by_cluster)


def _in_order(uses: Iterable[Use]) -> list[Use]:
    """Return one use for each cluster's UID, whoever it was stored for and however it came."""
    return combined(replace(use, person_id=0, import_id=NO_IMPORT) for use in uses)
