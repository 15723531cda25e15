"""The table of grid data."""

from sqlalchemy import BigInteger, Boolean, Double, Text

from joulebook.db.columns import keyed, required

# Intensities and their forecasts, in g/kWh; and day-ahead prices of a kWh, whose `basis` is their currency.
grid_values = keyed(
    "grid_values",
    ["zone", "signal", "end", "start", "basis", "source"],
    *required(Text, "zone", "signal", "basis", "source"),
    *required(BigInteger, "end", "start", "revised_at"),
    *required(Double, "value"),
    *required(Boolean, "estimated"),
)
