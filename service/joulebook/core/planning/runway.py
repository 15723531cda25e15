"""How long grants will last."""

from collections.abc import Mapping

from joulebook.core.accounting.ledger import Grant


def runway(drawn: Mapping[Grant, int], held: int, pace: float, now: int) -> list[tuple[int, float]]:
    """What is available from now until nothing is, as the corners of a line, if spending keeps its `pace` a ms.

    The grant that expires soonest is spent first, and what is left of it then lapses: straight down.
    """
    order = sorted(drawn, key=lambda grant: grant.until)
    available: float = sum(grant.amount - drawn[grant] for grant in order) - held
    corners = [(now, available)]
    for k, grant in enumerate(order):
        later = sum(max(other.amount - drawn[other], 0) for other in order[k + 1 :])
        if (left := available - later) <= 0:
            continue
        if (spent := pace * (grant.until - now)) >= left:
            now += round(left / pace)
        else:
            now = grant.until
            corners.append((now, available - spent))
        available = later
        corners.append((now, available))
    return corners
