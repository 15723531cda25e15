"""Sensors, one to a file. A new one implements `base.Sensor` and joins the list below."""

from __future__ import annotations

from ..settings import Settings
from .base import Sensor
from .nvml import Nvml
from .proc import Proc
from .rapl import Rapl
from .slurm_cgroups import SlurmCgroups


def all_sensors(settings: Settings) -> list[Sensor]:
    return [Proc(settings), Rapl(settings), Nvml(settings), SlurmCgroups(settings)]
