"""How one component's energy is shared between those who hold it."""

from dataclasses import dataclass

import numpy as np

from joulebook.core.accounting.units import Bools, Floats, Ints, ratio, sum_by


@dataclass(frozen=True)
class Claims:
    """One element for each holder in each interval."""

    interval: Ints
    share: Floats
    use: Floats  # NaN where it was not measured
    final: Bools  # the holder has a final record
    effort: Floats | None = None  # how busy it is taken to keep its share, if its use was not measured; else all alike


def split(claims: Claims, busy: Floats) -> tuple[Floats, Floats]:
    """Return each claim's fraction of the idle energy, and of the energy above idle. The site gets what is left.

    `busy` is the whole component's use in each interval, or NaN.
    """
    i, final = claims.interval, claims.final

    def total(values: Floats | Bools) -> Floats:
        return sum_by(i, values, len(busy))

    # Jobs with no final record get only the room that is left, so a cgroup left behind or a
    # record stuck at RUNNING never takes energy from a run that has one.
    held = total(claims.share * final)
    scale = (1 / np.maximum(held, 1))[i]
    if not final.all():
        room = np.minimum(ratio(np.maximum(1 - held, 0), total(claims.share * ~final)), 1)
        scale = np.where(final, scale, room[i])
    share = claims.share * scale
    assumed = share if claims.effort is None else share * claims.effort
    by_share = ratio(assumed, total(assumed)[i])
    if np.isnan(claims.use).all():
        return share, by_share

    # A run that holds the whole component also pays for the system's processes.
    owned = total(final & (claims.share > 1 - 1e-9)) > 0
    present = (claims.share > 0) & (final | ~owned[i])
    measured = present & ~np.isnan(claims.use)
    use = np.where(measured, claims.use, 0)
    used, unmeasured = total(use), total(assumed * ~measured)
    busy = np.where(owned & (unmeasured == 0), np.nan, busy)
    by_use = (total(measured) > 0) & np.where(np.isnan(busy), (unmeasured == 0) & (used > 0), True)

    # Holders whose use was not measured share the use that the measured ones do not explain.
    everyone = np.fmax(busy, used)
    use = np.where(measured, use, ratio(everyone - used, unmeasured)[i] * assumed)
    return share, np.where(by_use[i], ratio(use, everyone[i]), by_share)
