"""The built-in yearly intensity of each country.

The figures are Ember's and the Energy Institute's, through Our World in Data (CC BY 4.0), in g CO2e
for each kWh generated.
"""

import csv
from importlib.resources import files


def yearly_means(zone: str) -> dict[int, float]:
    """Return each year's intensity for the country of a zone such as `US-TEX-ERCO`, or nothing if it is unknown."""
    country = zone.partition("-")[0]
    for row in csv.DictReader(files(__package__).joinpath("yearly.csv").read_text().splitlines()):
        if row.pop("country") == country:
            return {int(year): float(value) for year, value in row.items() if value}
    return {}
