"""Prices, and exact sums of money."""

from collections.abc import Iterable
from decimal import ROUND_HALF_UP, Decimal, localcontext

import polars as pl

from joulebook.core.accounting.specs import Site, Tariff
from joulebook.core.accounting.tariffs import SCALES, unit_of
from joulebook.core.accounting.units import MONEY_SCALE
from joulebook.features.reports.figures import per

col = pl.col
# An amount has up to 9 decimals and a price 12, so their product is exact.
EXACT = pl.Decimal(38, 21)
SCALE = col("unit").replace_strict(SCALES, default=MONEY_SCALE, return_dtype=pl.Int64)
QUANTITY = (col("amount").cast(pl.Decimal(38, 9)) / SCALE.cast(pl.Decimal(38, 9))).cast(EXACT)
ADJUSTED = per(col("adjusted"), SCALE)
COST = QUANTITY * col("price").replace("", None).cast(EXACT)
# ISO 4217's currencies whose smallest coin is not a hundredth.
DECIMALS = dict.fromkeys("BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX VND VUV XAF XOF XPF".split(), 0)  # noqa: SIM905
DECIMALS |= dict.fromkeys(["BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"], 3)


def price_of(tariff: Tariff, site: Site) -> tuple[str, str]:
    """Money for one unit of charge, and its currency; both are empty unless both are known."""
    if tariff.method == "cost":
        return "1", unit_of(tariff, site)
    currency = tariff.currency or site.currency
    if tariff.price is None or not currency:
        return "", ""
    return f"{round(Decimal(repr(tariff.price)), 12).normalize():f}", currency


def added(amounts: Iterable[Decimal]) -> Decimal:
    with localcontext(prec=50):
        return sum(amounts, Decimal(0))


def rounded(amount: Decimal, currency: str) -> Decimal:
    """To the currency's smallest coin, a half away from zero: a refund then undoes its charge."""
    return amount.quantize(Decimal(10) ** -DECIMALS.get(currency, 2), ROUND_HALF_UP) + 0  # never -0.00


def digits(amount: pl.Expr) -> pl.Expr:
    """An exact decimal as text, with no idle zeros."""
    return amount.cast(pl.String).str.strip_chars_end("0").str.strip_chars_end(".")
