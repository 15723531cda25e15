"""Grid data providers, one file each."""

from joulebook.books.intake.grid.providers.base import Provider
from joulebook.books.intake.grid.providers.eco2mix import Eco2mix
from joulebook.books.intake.grid.providers.electricity_maps import ElectricityMaps
from joulebook.books.intake.grid.providers.energy_charts import EnergyCharts
from joulebook.books.intake.grid.providers.neso import Neso
from joulebook.books.intake.grid.providers.watttime import WattTime

PROVIDERS: dict[str, type[Provider]] = {
    "electricity-maps": ElectricityMaps,
    "neso": Neso,
    "watttime": WattTime,
    "eco2mix": Eco2mix,
    "energy-charts": EnergyCharts,
}
