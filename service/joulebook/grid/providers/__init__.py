"""Grid data providers, one file each."""

from joulebook.grid.providers.base import Provider
from joulebook.grid.providers.eco2mix import Eco2mix
from joulebook.grid.providers.electricity_maps import ElectricityMaps
from joulebook.grid.providers.energy_charts import EnergyCharts
from joulebook.grid.providers.neso import Neso
from joulebook.grid.providers.watttime import WattTime

PROVIDERS: dict[str, type[Provider]] = {
    "electricity-maps": ElectricityMaps,
    "neso": Neso,
    "watttime": WattTime,
    "eco2mix": Eco2mix,
    "energy-charts": EnergyCharts,
}
