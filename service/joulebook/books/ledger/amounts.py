"""Units and amounts as an admin types them."""

from decimal import Decimal

from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.tariffs import SCALES, scale_of
from joulebook.support.errors import Invalid

MAX_AMOUNT = 2**62


def known_unit(text: str, catalog: Catalog) -> str:
    currencies = [v.spec.currency for v in catalog.sites] + [t.currency for v in catalog.tariffs for t in v.spec]
    known = {unit.lower(): unit for unit in (*SCALES, *currencies) if unit}
    if text.lower() not in known:
        raise Invalid(f"unit: expected one of {', '.join(known.values())}, got {text!r}")
    return known[text.lower()]


def to_steps(amount: Decimal, unit: str) -> int:
    """Convert an amount to the whole steps that the ledger counts in. Refuse one that would round to 0."""
    steps = round(amount * scale_of(unit))
    if amount and not 0 < steps < MAX_AMOUNT:
        raise Invalid(f"amount: expected {1 / scale_of(unit):g} to {MAX_AMOUNT // scale_of(unit):,} {unit}")
    return steps


def in_words(steps: int, unit: str) -> str:
    """Write an amount exactly, for the audit trail."""
    return f"{(Decimal(steps) / scale_of(unit)).normalize():f} {unit}"
