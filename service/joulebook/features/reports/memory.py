"""How much memory a run used. The ledger does not keep that, so it is read from the collector's readings."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sqlalchemy import Connection

from joulebook.books.facts.readings import store as readings
from joulebook.core.accounting.hostlists import expand
from joulebook.core.accounting.units import HOUR


def peak_memory_gb(conn: Connection, run: Mapping[str, Any]) -> float:
    """The most that the run used in its last hour, or 0 if no reading says.

    Every node is taken to have used as much as the first, which often uses most.
    """
    nodes, peak = expand(run["nodes"]), 0
    start = max(run["began"], run["end"] - HOUR)
    for chain in readings.load(conn, run["cluster"], nodes[0], start, run["end"]) if nodes else ():
        for job in chain.batch.layout.jobs:
            if job.job == run["job"] and job.memory_row is not None:
                peak = max(peak, int(np.max(chain.batch.values[job.memory_row])))
    return peak / 1000 * len(nodes)
