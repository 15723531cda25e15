"""The collector's sensors, job tracking and batching in one process, on a scripted clock."""

from __future__ import annotations

from joulebook_collector.batches import batches
from joulebook_collector.jobs import Jobs
from joulebook_collector.reading import Reading
from joulebook_collector.sensors import all_sensors
from joulebook_collector.sensors.base import Sample
from joulebook_collector.sensors.overlap import drop_overlaps
from joulebook_collector.settings import Settings

from .fake_service import check, metered_j

T0 = 1_767_225_600


def read_all(sensors, second: float) -> Sample:
    """Read sensors and their parts on this thread, so that nothing is polled in real time."""
    sample = Sample()
    for sensor in sensors:
        own = sensor.read(second)
        sample.add(read_all(own.parts, second))
        sample.add(own)
    return sample


class Rig:
    def __init__(self, node, **options) -> None:
        settings = Settings(**{"root": node.root, "run_dir": node.root / "run/joulebook", "node": "n1", **options})
        self.sensors = all_sensors(settings)
        self.jobs = Jobs(node.root, settings.gpu_order)
        self.readings: list[Reading] = []

    def read(self, second: float, *events) -> Sample:
        sample = read_all(self.sensors, second)
        drop_overlaps(sample)
        t = T0 + second
        jobs = self.jobs.update(t, list(events), sample)
        elapsed_s = t - self.readings[-1].t if self.readings else None
        self.readings.append(Reading(t, elapsed_s, sample.meters, sample.host, jobs))
        return sample

    @property
    def batches(self) -> list[dict]:
        return check(list(batches("n1", self.readings)))

    def energy(self, meter: int = 0) -> list[list]:
        """One meter's counter in each batch."""
        return [batch["meters"][meter]["energy_j"] for batch in self.batches]

    @property
    def gains(self) -> dict[str, tuple[str, float]]:
        """The kind and energy of every meter."""
        kinds = {meter["id"]: meter["kind"] for batch in self.batches for meter in batch["meters"]}
        return {meter_id: (kind, metered_j(self.batches, meter_id)) for meter_id, kind in kinds.items()}

    def job(self, job_id: str) -> dict:
        (job,) = [job for batch in self.batches for job in batch["jobs"] if job["id"] == job_id]
        return job
