"""One node's energy over a span of time, shared between runs, unmatched jobs and the site."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from joulebook.core.accounting.believable import believed
from joulebook.core.accounting.components import Component, Components
from joulebook.core.accounting.holdings import Holder, Holdings, hold, unrecorded
from joulebook.core.accounting.model import CPU, GPU, MEMORY, Model, estimate
from joulebook.core.accounting.readings import Batch
from joulebook.core.accounting.specs import Machine
from joulebook.core.accounting.split import Claims, split
from joulebook.core.accounting.timeline import SetAside, Timeline, lay_out
from joulebook.core.accounting.units import SECOND, Floats, Ints, ratio, sum_by, whole

# No grid provider has finer steps, so a run's energy by slot is enough to price it, again and again.
SLOT = 300 * SECOND

# The rows of a profile, which has a column for each slot that a run touches on a node.
START = 0
METERED = slice(1, 4)  # mJ: CPU, memory, GPU
MODELLED = slice(4, 8)  # mJ of each of the model's parts that no meter saw
IDLE = 8  # mJ of both that is idle power
COVERED = 9  # ms of the run's logged time that the slot stands for
SLICED = 10  # card-ms that the log counts and the run, holding only MIG slices, did not have
PROFILE_ROWS = 11


@dataclass(frozen=True)
class Attribution:
    """In mJ for each slot. `meter` = the profiles' metered energy + `unmatched` + `site`."""

    meter: Ints
    unmatched: Ints
    site: Ints
    profiles: dict[int, Ints]  # by run
    awaited: list[Holder]  # jobs with no record
    set_aside: list[SetAside]


def attribute(
    batches: Sequence[Batch],
    holders: Sequence[Holder],
    last_end: Mapping[str, int],
    machine: Machine,
    cuts: Ints,
) -> Attribution:
    """Attribute the slots between `cuts`. `last_end` is when each recorded job last ended, on any node."""
    line = lay_out(batches, cuts, machine.cores, machine.limit_w)
    parts = believed(line, machine, cuts)
    strangers = unrecorded(line, holders, last_end)
    known = [(h, line.jobs.get(h.job, [])) for h in sorted(holders, key=lambda h: (h.start, h.job))]
    everyone = [h for h, _ in known + strangers]
    held = hold(line, known + strangers, machine)
    rates = _rates(line, parts, held, everyone, machine)

    # Elements are in order of holder and then time, so each (holder, slot) is one stretch of them.
    slots = len(cuts) - 1
    key = held.holder * slots + np.searchsorted(cuts, held.edges[held.interval], "right") - 1
    starts = np.flatnonzero(np.diff(key, prepend=-1))
    keys = key[starts]
    sums = np.add.reduceat(rates * np.diff(held.edges)[held.interval], starts, axis=1)
    sums[METERED] = np.floor(sums[METERED] + 1e-3)  # the fractions of a mJ are the site's
    table, holder, slot = whole(sums), keys // slots, keys % slots
    table[START] = cuts[slot]

    final = np.array([h.final for h in everyone], bool)[holder]
    metered = sums[METERED].sum(axis=0)
    meter = whole(np.add.reduceat(parts.watts * np.diff(line.edges), np.searchsorted(line.edges, cuts[:-1])))
    charged, unmatched = (whole(sum_by(slot, metered * mask, slots)) for mask in (final, ~final))
    bounds = np.searchsorted(holder, np.arange(len(everyone) + 1))
    profiles = {
        h.run: table[:, bounds[k] : bounds[k + 1]]
        for k, h in enumerate(everyone)
        if h.final and h.run is not None and bounds[k] < bounds[k + 1]
    }
    site = meter - charged - unmatched
    return Attribution(meter, unmatched, site, profiles, [h for h, _ in strangers], line.set_aside)


def _rates(line: Timeline, parts: Components, held: Holdings, holders: list[Holder], machine: Machine) -> Floats:
    """A profile's rows for each element of `held`, per ms."""
    when = held.coarse[held.interval]
    final = np.array([h.final for h in holders], bool)[held.holder]
    rates = np.zeros((PROFILE_ROWS, len(when)))

    def draw(row: int, part: Component, share: Floats, use: Floats, busy: Floats) -> Floats:
        of_idle, of_above = split(Claims(held.interval, share * held.active, use, final), busy[held.coarse])
        idle = np.minimum(part.watts, part.idle_w)
        for_idle = of_idle * idle[when]
        rates[METERED][row] += for_idle + of_above * (part.watts - idle)[when]
        rates[IDLE] += for_idle
        return of_above

    of_busy = draw(CPU, parts.cpu, held.cpu, held.cpu_use, line.cpu_use)
    if machine.memory_apart:
        draw(MEMORY, parts.memory, held.memory, held.memory_use, line.memory_use)

    logged_cards = np.array([h.gpus for h in holders])[held.holder]
    named = sum(held.gpus.values(), np.zeros(len(when)))
    cards = np.where(held.located, named, np.maximum(named, logged_cards))
    unseen_cards, unread_cards = cards.copy(), np.zeros(len(when))
    unknown, unbounded = np.full(len(when), np.nan), np.full(len(line.cpu_use), np.nan)
    for gpu, share in _gpu_shares(line, held, cards - named):
        seen = parts.gpus[gpu].seen[when]
        draw(GPU, parts.gpus[gpu], share, held.gpu_use.get(gpu, unknown), unbounded)
        unseen_cards -= share * seen
        unread_cards += share * (line.meters["gpu"][gpu].listed[when] - seen)
    if parts.unread_gpus.watts.any():
        draw(GPU, parts.unread_gpus, ratio(unread_cards, parts.unread_gpus.seen[when]), unknown, unbounded)

    count = sum((share > 0 for share in held.gpus.values()), np.zeros(len(when)))
    duty = np.array([h.duty for h in holders])[held.holder]
    rates[COVERED] = held.logged
    rates[SLICED] = held.logged * duty * np.where(cards < count, (logged_cards - cards).clip(0), 0)

    # What no meter saw is modelled, with the best measure of CPU use that there is.
    cpu = held.cpu * held.active
    rated = Model.of(machine)
    each = [h.model or rated for h in holders] or [rated]
    models = each[0] if len(set(each)) == 1 else Model(*np.array(each).T[:, held.holder])
    logged_use = np.array([h.cpu_use for h in holders], float)[held.holder]
    mean_use = np.where(np.isnan(logged_use), models.use, logged_use)
    use = np.where(np.isnan(line.cpu_use[when]), cpu * mean_use, of_busy * line.cpu_use[when])
    use = np.minimum(np.where(np.isnan(held.cpu_use), use, held.cpu_use), held.cpu) * (held.active > 0)
    unseen_cards = unseen_cards.clip(0, np.maximum(logged_cards, machine.gpus))  # whatever the node says that it has
    idle, above = estimate(models, cpu, held.memory * held.active, unseen_cards * held.active, use)
    unseen = 1 - np.array([parts.cpu.seen, parts.memory.seen, parts.gpus_seen, parts.rest_seen]).take(when, axis=1)
    rates[MODELLED] = (idle + above) * unseen
    rates[IDLE] += (idle * unseen).sum(axis=0)
    return rates


def _gpu_shares(line: Timeline, held: Holdings, unplaced: Floats) -> Iterator[tuple[str, Floats]]:
    """Each metered card's holders. Those whose cards are not known share the ones that nobody claims."""
    size, when = len(held.coarse), held.coarse[held.interval]
    none = np.zeros(len(when))
    listed = {gpu: track.listed[when] for gpu, track in sorted(line.meters["gpu"].items())}
    free: dict[str, Any] = {
        gpu: there & (sum_by(held.interval, held.gpus[gpu] * held.active, size) == 0)[held.interval]
        if gpu in held.gpus
        else there
        for gpu, there in listed.items()
    }
    has_all = unplaced >= sum(listed.values(), none)
    of_each = np.minimum(ratio(unplaced, sum(free.values(), none)), 1)
    for gpu, there in listed.items():
        yield gpu, held.gpus.get(gpu, none) + np.where(has_all, there, of_each * free[gpu])
