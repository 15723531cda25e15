"""Times as logs, spreadsheets and people spell them."""

import polars as pl

from joulebook.core.accounting.units import DAY, HOUR, SECOND
from joulebook.support.errors import Invalid

col = pl.col

# Hours ahead of UTC. Other abbreviations, such as CST and IST, stand for several zones.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_PARTS = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?(?<date>.+?)"
    r"(?:(?:[T_]|,? +)(?<h>[01]?[0-9]|2[0-4]):(?<m>[0-5][0-9])(?::(?<s>[0-5][0-9](?:[.,][0-9]+)?))?\s*(?<half>[ap]m)?"
    rf"\s*(?:\(?(?<zone>{'|'.join(_ZONES)})\)?)?"
    r"(?:(?<sign>[+-])(?<oh>[01][0-9])(?::?(?<om>[0-5][0-9]))?)?)?$"
)
_REWRITES = {
    r"^(.*\w{3}) +(\d\d?) ([\d:]+(?: UTC| GMT)?) (\d{4})$": "$1 $2 $4 $3",  # Thu Jan  1 14:30:00 2026
    r"^(\d{8})T?(\d\d)(\d\d)(\d\d)(Z|[+-]\d{4})?$": "$1 $2:$3:$4$5",  # 20260101T143000
    r"^([\d/.-]{8,10})-(\d\d:\d\d)": "$1 $2",  # 2026-01-01-14:30:00
}
_YEARS = (-62_135_596_800 * SECOND, 253_402_214_400 * SECOND)  # 1 to 9999; polars also reads -2027 and +12345
# A spreadsheet counts days from 30 December 1899. We take its numbers for the years 1990 to 2099.
_SERIAL_OF_1970, _SERIALS = 25_569, (32_874, 73_051)
_DATES = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y%m%d",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
    "%B %d %Y",
]


def parse(text: pl.Series, timezone: str | None) -> pl.DataFrame:
    """Read times into the columns `early`, `late`, `local` and `why`.

    `early` and `late` differ only in the hour that comes twice when clocks go back. Where they are null, `why` says
    what was expected. `local` is what the clock showed. A date such as 03/04/2026 is read only if the other dates show
    whether the day comes first.
    """
    frame = pl.DataFrame({"text": text}).with_columns(
        local=col("text")
        .str.to_datetime("%Y-%m-%dT%H:%M:%S", time_unit="ms", strict=False, cache=False)
        .dt.epoch("ms"),
        offset=pl.lit(None, pl.Int64),
        why=pl.lit("a time such as 2026-03-01T14:30:00Z"),
    )
    if frame["local"].null_count() > text.null_count():
        frame = _spelled(text)
    early, late = (placed(col("local"), timezone, fold) for fold in ("earliest", "latest"))
    unplaced = f"a time that exists in {timezone}, whose clocks skip it" if timezone else "a time with its UTC offset"
    return frame.select(
        "local",
        early=pl.coalesce(col("local") - col("offset"), early),
        late=pl.coalesce(col("local") - col("offset"), late),
        why=pl.when(col("local").is_null()).then("why").otherwise(pl.lit(unplaced)),
    )


def placed(local: pl.Expr, timezone: str | None, fold: str) -> pl.Expr:
    """The `earliest` or the `latest` instant at which the zone's clocks showed a time, or null if they never did."""
    if not timezone:
        return pl.lit(None, pl.Int64)
    naive = local.cast(pl.Datetime("ms"))
    return naive.dt.replace_time_zone(timezone, ambiguous=pl.lit(fold), non_existent="null").dt.epoch("ms")


def respelled(text: pl.Series, form: str) -> pl.Series:
    """Rewrite times of the strftime `form` in ISO 8601. Any other time becomes null."""
    try:
        read = text.str.to_datetime(form, time_unit="ms", strict=False)
    except pl.exceptions.PolarsError as error:
        raise Invalid(f"expected a time format such as %d/%m/%y %H:%M, got {form!r}") from error
    absolute = "%s" in form or read.dtype != pl.Datetime("ms", None)
    return read.dt.to_string("%Y-%m-%dT%H:%M:%S%.3f" + "Z" * absolute)


def _spelled(text: pl.Series) -> pl.DataFrame:
    """Read times in any spelling that we know, as a `local` clock time and its UTC `offset` if it has one."""
    parts = text.str.extract_groups(_PARTS).struct.unnest()
    if (parts["h"].is_null() & text.str.contains(r"\d:\d|^\d{8}T?\d{4}")).any():
        usual = text
        for pattern, replacement in _REWRITES.items():
            usual = usual.str.replace(pattern, replacement)
        parts = usual.str.extract_groups(_PARTS).struct.unnest()
    spellings = parts["date"].unique().drop_nulls()
    dates = _dates(spellings)
    hour, minute, second, offset_hour, offset_minute = (
        col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0) for name in ("h", "m", "s", "oh", "om")
    )
    hour = (
        pl.when(col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (col("half").str.to_lowercase() == "pm"))
    )
    clock = ((hour * 3600 + minute * 60 + second) * SECOND).round().cast(pl.Int64)
    sign = pl.when(col("sign") == "-").then(-1).otherwise(1)
    zone_hours = col("zone").str.to_uppercase().replace_strict(_ZONES, default=0)
    offset = ((zone_hours + sign * (offset_hour + offset_minute / 60)) * HOUR).round()
    epoch = (text.str.extract(r"^([0-9]{9,10}(?:\.[0-9]+)?)$").cast(pl.Float64) * SECOND).round().cast(pl.Int64)
    zoned = col("zone").is_not_null() | col("sign").is_not_null() | epoch.is_not_null()
    return parts.join(dates, on="date", how="left", maintain_order="left").select(
        "why",
        local=pl.coalesce(epoch, col("midnight") + clock, _from_serials(text)),
        offset=pl.when(zoned).then(offset.cast(pl.Int64)),
    )


def _from_serials(text: pl.Series) -> pl.Expr:
    """Read a spreadsheet's serial dates, such as 46027.375, as clock times to the nearest second."""
    days = text.str.extract(r"^([0-9]{1,7}(?:[.,][0-9]+)?)$").str.replace(",", ".").cast(pl.Float64)
    is_date = days.is_between(*_SERIALS)
    # Numbers beside them that are no dates show that the column counts something else, such as seconds.
    if not (is_date | (days == 0)).all():
        return pl.lit(None, pl.Int64)
    seconds = ((days - _SERIAL_OF_1970) * (DAY // SECOND)).round().cast(pl.Int64)
    return pl.when(is_date).then(seconds * SECOND)


def _dates(spellings: pl.Series) -> pl.DataFrame:
    """Find the `midnight` of each spelling of a date, or `why` it cannot be read."""

    def read(text: pl.Series, form: str) -> pl.Series:
        return text.str.to_date(form, strict=False).dt.epoch("ms").alias(form)

    slashed = spellings.str.replace_all("[-.]", "/").str.extract(r"^(\d\d?/\d\d?/\d{4})$")
    day_first, month_first = read(slashed, "%d/%m/%Y"), read(slashed, "%m/%d/%Y")
    shown = [
        a for a, b in ((day_first, month_first), (month_first, day_first)) if (a.is_not_null() & b.is_null()).any()
    ]
    usual = (day_first == month_first) | spellings.str.contains(".", literal=True)  # with dots, the day comes first
    settled = pl.lit(shown[0]) if len(shown) == 1 else pl.when(usual).then(day_first)
    midnight = pl.coalesce(*(read(spellings, form) for form in _DATES), settled)
    return pl.select(
        date=spellings,
        midnight=pl.when(spellings.str.contains(r"\d{4}") & midnight.is_between(*_YEARS)).then(midnight),
        why=pl.when(day_first.is_not_null() | month_first.is_not_null())
        .then(pl.lit("YYYY-MM-DD, as the file does not show whether the day or the month comes first"))
        .otherwise(pl.lit("a time such as 2026-03-01T14:30:00Z")),
    )
