"""Numbers with decimal points or commas, and with or without thousands separators."""

import polars as pl

_GROUPS = r"[\s'’]"  # noqa: RUF001
EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def _form(decimal: str, group: str) -> str:
    return rf"^[-+]?(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{decimal}]\d*)?([eE][-+]?\d+)?$"


def decimal_mark(text: pl.Series) -> str | None:
    """The decimal mark that the numbers use, or None if they do not show one or they disagree."""
    text = text.filter(text.str.contains("[.,]") & ~text.str.contains(EITHER)).str.replace_all(_GROUPS, "")
    shown = [mark for mark, group in (".,", ",.") if text.str.contains(_form(mark, group)).any()]
    return shown[0] if len(shown) == 1 else None


def parse(text: pl.Series, mark: str | None, usual: str) -> tuple[pl.Series, pl.Series]:
    """Return the values, and a mask of those such as 1,234 that could be read in two ways.

    `mark` is the file's decimal mark, if it shows one. `usual` is the mark that usually goes with its delimiter.
    """
    either = text.str.contains(EITHER)
    bare = text.str.replace_all(_GROUPS, "")
    readings = {
        decimal: pl.when(bare.str.contains(_form(decimal, group))).then(
            bare.str.replace_all(group, "", literal=True).str.replace(",", ".").cast(pl.Float64, strict=False)
        )
        for decimal, group in (".,", ",.")
    }
    first = readings.pop(mark or usual)
    ambiguous = either & ~text.str.contains(usual, literal=True) & (mark is None)
    return pl.select(pl.when(~ambiguous).then(pl.coalesce(first, *readings.values()))).to_series(), ambiguous
