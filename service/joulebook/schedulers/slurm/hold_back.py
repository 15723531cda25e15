"""Holding back in Slurm the waiting jobs that their projects cannot pay for, and releasing them again.

We know our own holds by a mark in the job's AdminComment, which users can read and cannot write. The plugin removes
the mark when an admin also holds the job.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from joulebook.schedulers.slurm import commands, squeue
from joulebook.support.errors import JoulebookError

log = logging.getLogger(__name__)

MARK = re.compile(r" ?\[held by Joulebook: [^]]*\]")  # job_submit.lua has the same words
FIELDS = ["JobID", "ArrayJobID", "JobArrayID", "PriorityLong", "Reason", "admin_comment"]
CHANGES_AT_ONCE = 200  # the rest wait for the next look, so that charges are not delayed
IDS_AT_ONCE = 2000


class _Change(NamedTuple):
    action: str  # "hold", "release", or "" to only remove the mark
    comment: str
    reason: str = ""


class Brake:
    def __init__(self) -> None:
        self._trouble: str | None = None

    def apply(self, queued: Mapping[str, squeue.Job], unaffordable: Mapping[str, str]) -> None:
        """`unaffordable` gives the reason for each job that should not start."""
        concerned = (job for raw_id, job in queued.items() if job.may_be_held_back or raw_id in unaffordable)
        reasons = {raw_id: unaffordable.get(raw_id) for raw_id in queued}
        changes = _changes({job.family for job in concerned}, reasons)
        trouble = None
        for name, change in list(_named(changes))[:CHANGES_AT_ONCE]:
            try:
                _carry_out(name, change)
            except JoulebookError as error:  # the job may just have been cancelled
                trouble = trouble or f"job {name:.60} cannot be held back or released: {error}"
        if trouble and not self._trouble:
            log.warning("%s. This needs root, SlurmUser or a Slurm administrator; or give --no-hold-back", trouble)
        self._trouble = trouble


def _changes(families: Collection[str], reasons: Mapping[str, str | None]) -> dict[tuple[str, _Change], list[str]]:
    """Read the jobs afresh, task by task: squeue otherwise merges tasks that different people have held.

    `reasons` has each raw id that was judged. A requeued task has its own, and those that never ran share one.
    """
    changes = defaultdict[tuple[str, _Change], list[str]](list)
    if not families:
        return changes
    delimiter = commands.new_delimiter()
    # Asked for a single job that has gone, squeue fails, so one is named twice.
    only = [f"--jobs={','.join([*families, min(families)])}"] * (len(families) <= IDS_AT_ONCE)
    wanted = ",".join(f"{field}:{delimiter}" for field in FIELDS)
    options = ["--all", "--local", "--noheader", "--array", "--states=PENDING", *only, f"--Format={wanted}"]
    rows = commands.rows(commands.run("squeue", *options), delimiter, len(FIELDS), as_they_are=True)
    for raw_id, family, name, priority, why_waiting, comment in rows:
        if raw_id in reasons and (change := _change(reasons[raw_id], priority == "0", why_waiting, comment)):
            changes[family, change].append(name)
    return changes


def _change(reason: str | None, held: bool, why_waiting: str, comment: str) -> _Change | None:
    mark, rest = MARK.search(comment), "" if comment == "(null)" else MARK.sub("", comment)
    if reason and not held:
        return _Change("hold", f"{rest} [held by Joulebook: {reason.replace(']', ')')}]".lstrip(), reason)
    if not mark:
        return None
    if not held or why_waiting != squeue.HELD_BY_ADMIN:  # someone has released it, or made the hold theirs
        return _Change("", rest)
    return None if reason else _Change("release", rest)


def _named(changes: Mapping[tuple[str, _Change], list[str]]) -> Iterator[tuple[str, _Change]]:
    """Name many tasks of an array at once, as in 12_[1,2,5]."""
    for (family, change), names in changes.items():
        if len(names) == 1:
            yield names[0], change
            continue
        tasks = [name.partition("_")[2] for name in names]
        for at in range(0, len(tasks), IDS_AT_ONCE):
            yield f"{family}_[{','.join(tasks[at : at + IDS_AT_ONCE])}]", change


def _carry_out(name: str, change: _Change) -> None:
    """The mark comes with the hold and goes after it, so a sync that is killed leaves no hold that it cannot tell."""
    update = ["scontrol", "update", f"JobId={name}", f"AdminComment={change.comment}"]
    if change.action == "hold":
        commands.run(*update, "Priority=0")
        log.info("job %.60s is held back: %s", name, change.reason)
        return
    if change.action:
        commands.run("scontrol", "release", name)
        log.info("job %.60s is no longer held back", name)
    commands.run(*update)
