"""What the reader of a format is given."""

from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import BaseModel, Field

from joulebook.files import table
from joulebook.files.outcome import Outcome
from joulebook.files.streams import Content


class Options(BaseModel, extra="forbid"):
    """What an admin can say about a log that its reader cannot tell. Each reader lists those it takes in `OPTIONS`."""

    columns: str | None = Field(None, description="The columns of a log with no header, with commas between")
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

    def lines(self) -> Iterator[str]:
        return table.lines(self.content)
