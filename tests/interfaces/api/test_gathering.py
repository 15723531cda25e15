"""Batches wait longer for each other only while that gathers more of them."""

import asyncio

from joulebook.interfaces.api.gathering import Gathering


def test_the_wait_grows_while_batches_trickle_in_and_falls_back_when_they_stop(monkeypatch):
    gathering, waiting, slept = Gathering(), [], []

    def waits_ms(arrivals_by_half, times):
        async def sleep(seconds):
            waiting.extend([None] * arrivals_by_half[len(slept) % 2])
            slept.append(seconds)

        slept.clear()
        monkeypatch.setattr(asyncio, "sleep", sleep)
        for _ in range(times):
            asyncio.run(gathering.wait(waiting))
        return [round(2000 * half) for half in slept[::2]]

    assert waits_ms((1, 1), times=6) == [20, 40, 80, 160, 320, 320]
    assert waits_ms((24, 0), times=3) == [320, 20, 20]
