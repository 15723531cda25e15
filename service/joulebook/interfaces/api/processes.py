"""What /metrics says about the service's processes: what each uses, and the problems that they have logged."""

import logging
import mmap
import os
from collections.abc import Iterator, Sequence

import numpy as np
from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

LEVELS = "warning", "error"
_ROW = np.dtype([("pid", np.int64), *((level, np.int64) for level in LEVELS)])


class Processes(logging.Handler, Collector):
    """A row for each process, in memory that forks share. A process writes only its own row, so there is no lock."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(logging.WARNING)
        self._names, self._own = list(names), 0
        self._rows = np.frombuffer(mmap.mmap(-1, len(names) * _ROW.itemsize), _ROW)

    def enter(self, name: str) -> None:
        """Say which process this is, and count its warnings and errors from now on."""
        self._own = self._names.index(name)
        self._rows["pid"][self._own] = os.getpid()
        logging.getLogger().addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._rows["error" if record.levelno >= logging.ERROR else "warning"][self._own] += 1

    def collect(self) -> Iterator[Metric]:
        problems = CounterMetricFamily("joulebook_log_messages", "Warnings and errors in the log", labels=["level"])
        for level in LEVELS:
            problems.add_metric([level], int(self._rows[level].sum()))
        yield problems
        families: dict[str, Metric] = {}
        for name, pid in zip(self._names, self._rows["pid"].tolist(), strict=True):
            for found in ProcessCollector(pid=pid.__int__, registry=None).collect():
                family = families.setdefault(found.name, Metric(found.name, found.documentation, found.type))
                family.samples += [sample._replace(labels={"process": name}) for sample in found.samples]
        yield from families.values()
