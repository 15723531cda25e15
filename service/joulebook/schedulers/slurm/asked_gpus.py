"""The GPUs that a job asked for, from the traces that Slurm's log keeps after slurmctld has forgotten the job."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import takewhile

from joulebook.schedulers.slurm import gres, sacct, sbatch, squeue
from joulebook.schedulers.slurm.sacct import Record
from joulebook.support.errors import Invalid

PLUGINS_MARK = re.compile(r"joulebook-gpus:(\d{1,9})(?::(\S+))?")
# Options of srun and salloc that take no value. sbatch lacks them, but has the same options for a job's size.
INTERACTIVE = {"--pty", "--x11", "--no-shell", "--label", "-l", "--unbuffered", "-u"}


def of(records: Collection[Record]) -> dict[str, Counter[str]]:
    """Return, by raw id, the GPUs of each of these finished jobs that left a trace of them."""
    nodes = {record.job: squeue.count_of("node", record.row["AllocTRES"]) for record in records}
    window = min(record.submitted for record in records), max(record.end or 0 for record in records) + 1
    asked = {}
    for job, comment, line in sacct.cells_of_jobs(nodes, ["JobIDRaw", "AdminComment", "SubmitLine"], *window):
        if job in nodes:
            marked = [gres.from_fields(int(count), types) for count, types in PLUGINS_MARK.findall(comment)]
            if counts := gres.total([*marked, _on_command_line(line, nodes[job])]):
                asked[job] = counts
    return asked


def _on_command_line(line: str, nodes: int) -> Counter[str]:
    """Slurm logs the words without their quotes, so whatever follows --wrap may be a part of its command."""
    words = takewhile(lambda word: not word.startswith("--wrap"), line.split()[1:])
    try:
        options, _ = sbatch.parse(word for word in words if word not in INTERACTIVE)
        job = sbatch.job(dict(options) | {"nodes": str(nodes)})
    except Invalid:
        return Counter()
    return gres.from_fields(job["gpus"], job.get("gpu_types", ""))
