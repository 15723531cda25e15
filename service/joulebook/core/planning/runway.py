"""How long grants will last."""

from collections.abc import Mapping

from joulebook.core.accounting.ledger import Grant


def runway(drawn: Mapping[Grant, int], held: int, pace: float, now: int) -> list[tuple[int, float]]:
    """The corners of a line that shows what is available from now until it runs out. `pace` is the spending per ms.

    The grant that expires soonest is spent first, and the line drops straight down by what is left when it expires.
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
