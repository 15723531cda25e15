"""Job names. They are the user's free text, so they are cleaned and never refused."""

import polars as pl

MAX_JOB_NAME = 64
# Controls, separators, and the marks that reorder or hide text.
UNPRINTABLE = r"[\p{C}\p{Z}\x{FFFD}]+"


def as_text(value: object) -> str | None:
    """Turn a name from JSON into text. JSON can spell lone surrogates, which cannot be stored, so those become `?`."""
    return str(value).encode(errors="replace").decode() if isinstance(value, str | int | float) else None


def cleaned(names: pl.Expr) -> pl.Expr:
    """Remove unprintable characters and cut the names short. A name with nothing left becomes null."""
    text = names.str.normalize("NFC").str.replace_all(UNPRINTABLE, " ").str.strip_chars()
    return text.str.head(MAX_JOB_NAME).str.strip_chars().replace("", None)


def clean_name(name: str) -> str:
    """Clean one name, as `cleaned` does a column."""
    if name.isascii() and name.isprintable() and " " not in name:  # nearly all; a frame would slow each admission
        return name[:MAX_JOB_NAME]
    return pl.select(cleaned(pl.lit(as_text(name)))).item() or ""
