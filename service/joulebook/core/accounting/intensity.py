"""A site's carbon intensity, in g/kWh."""

from datetime import date

import numpy as np
import polars as pl

from joulebook.core.accounting.sourced import Sourced
from joulebook.core.accounting.specs import Site
from joulebook.core.accounting.steps import Steps
from joulebook.core.accounting.units import ALWAYS
from joulebook.support.clock import midnight

# A marginal value says what one more kWh would emit, not what the energy that was used did emit.
AVERAGE = pl.col("basis") != "marginal"


def intensity(values: pl.DataFrame, site: Site) -> Sourced:
    """Use stored averages where there are any, else the site's fallback. Life-cycle values rank first, then direct."""
    return _fallback(site).under(values.filter(AVERAGE), pl.col("basis") == "lifecycle", pl.col("basis") == "direct")


def _fallback(site: Site) -> Sourced:
    if site.intensity_g_per_kwh is not None:
        return Sourced.fallback(Steps.constant(site.intensity_g_per_kwh), "fallback: the site's figure")
    years, values = zip(*sorted(site.yearly_g_per_kwh.items()), strict=True)
    edges = [ALWAYS, *(midnight(date(year, 1, 1)) for year in years[1:])]
    return Sourced.fallback(Steps(np.array(edges), np.array(values)), "fallback: the country's yearly mean")
