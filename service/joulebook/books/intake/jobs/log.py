"""What the reader of a format is given."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
from pydantic import BaseModel, Field

from joulebook.core.accounting.allocation import place
from joulebook.core.accounting.catalog import Catalog
from joulebook.files import table
from joulebook.files.outcome import Outcome
from joulebook.files.streams import Content


class Options(BaseModel, extra="forbid"):
    """What an admin can say about a log that its reader cannot tell. Each reader lists those it takes in `OPTIONS`."""

    columns: str | None = Field(
        None,
        description="A CSV's own headings, as project=Account,cores=CPUs, or the columns of a log with no header",
    )
    delimiter: str | None = Field(
        None,
        min_length=1,
        max_length=16,
        description="What is between the fields; by default, told from the first lines",
    )
    time_format: str | None = Field(None, max_length=64, description="As for strftime, if times are spelt unusually")
    energy_field: str | None = Field(
        None, max_length=128, description="The key under which the log has energy: KEY in joules, or KEY:kWh"
    )


@dataclass(frozen=True)
class Log:
    content: Content
    options: Options
    cluster: str
    other_clusters: set[str]  # those of the site file
    timezone: str
    outcome: Outcome
    catalog: Catalog | None = None

    def lines(self) -> Iterator[str]:
        return table.lines(self.content)

    def on_gpu_machines(self, rows: pl.DataFrame) -> list[int]:
        """Return the `line` of each row whose `nodes` or `partition` had GPUs at its `start`."""
        machines = self.catalog.machines if self.catalog else ()
        with_gpus = [v.id for v in machines if v.spec.cluster == self.cluster and v.spec.gpus]
        if not (self.catalog and with_gpus and len(rows)):
            return []
        where = pl.col("nodes", "partition").fill_null("")
        runs = rows.select("line", where, began="start", cluster=pl.lit(self.cluster), home=pl.lit(""))
        return place(runs, self.catalog).filter(pl.col("machine_id").is_in(with_gpus))["line"].to_list()
