"""Figures in units that suit their size."""

import math
from datetime import datetime


def number(value: float, digits: int = 4) -> str:
    """At least `digits` significant figures, and never an exponent."""
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value)))) if value else 0
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def _scaled(value: float, units: dict[str, float]) -> str:
    name = [name for k, (name, size) in enumerate(units.items()) if k == 0 or abs(value) >= size][-1]
    return f"{number(value / units[name])} {name}"


def energy(joules: float) -> str:
    return _scaled(joules, {"J": 1, "Wh": 3600, "kWh": 3.6e6, "MWh": 3.6e9, "GWh": 3.6e12})


def carbon(grams: float) -> str:
    return _scaled(grams, {"mg": 1e-3, "g": 1, "kg": 1e3, "t": 1e6}) if grams else "0 g"


def duration(seconds: float) -> str:
    return _scaled(seconds, {"s": 1, "min": 60, "h": 3600})


def amount(value: float | None, unit: str | None, digits: int = 4) -> str:
    return "" if value is None else f"{number(value, digits)} {unit}"


def percent(share: float) -> str:
    return f"{number(100 * share, 3)}%" if abs(share) >= 0.001 else f"{100 * share:.1f}%".replace("0.0%", "0%")


def time(iso: str | None) -> str:
    """On the reader's own clock."""
    return datetime.fromisoformat(iso).astimezone().strftime("%Y-%m-%d %H:%M:%S") if iso else ""
