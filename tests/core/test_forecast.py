import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from joulebook.core.accounting.steps import Steps
from joulebook.core.accounting.units import ALWAYS, DAY, HOUR
from joulebook.core.planning.forecast import LOOKBACK, expected, outlook

DAILY = [300] * 10 + [100] * 4 + [300] * 10  # clean from 10:00 to 14:00


def hourly(values):
    """From time 0, after a fallback of 999."""
    return Steps(np.r_[ALWAYS, np.arange(len(values)) * HOUR], np.array([999, *values], float))


@pytest.mark.parametrize("days", [1, 3, 20])
def test_a_day_that_repeats_is_expected_again(days):
    now = days * DAY
    ahead = expected(hourly(DAILY * days), now, now + 2 * DAY)
    assert ahead.at(now + np.arange(48) * HOUR) == pytest.approx(DAILY * 2)


def test_an_unusual_level_fades():
    now = 14 * DAY + HOUR // 2
    ahead = expected(hourly([*DAILY * 14, 400]), now, now + 2 * DAY)
    assert ahead.at(now + np.array([0, 10, 20]) * HOUR) == pytest.approx(
        [400, 100 + 100 * math.exp(-0.5), 300 + 100 / math.e]
    )


@pytest.mark.parametrize(("past", "level"), [(hourly([50, 80]), 80), (Steps.constant(44), 44)])
def test_with_less_than_a_day_the_present_level_holds(past, level):
    assert set(expected(past, 2 * HOUR, DAY).values) == {level}


def test_days_before_the_lookback_do_not_count():
    now = DAY + LOOKBACK
    ahead = expected(hourly([5000] * 24 + DAILY * (LOOKBACK // DAY)), now, now + DAY)
    assert ahead.values == pytest.approx(DAILY)


@given(st.integers(0, 2**32), st.lists(st.integers(0, 20 * DAY) | st.integers(0, 480).map(HOUR.__mul__), min_size=1))
def test_the_future_is_never_read_alone_or_in_a_batch(seed, instants):
    random = np.random.default_rng(seed)
    real = hourly(random.uniform(0, 500, 500))
    now = instants[0]
    edges = np.unique(np.r_[real.edges, now])
    other = Steps(edges, np.where(edges < now, real.at(edges), random.uniform(0, 500, len(edges))))
    alone = expected(other, now, now + 2 * DAY).values[:48]
    assert alone == pytest.approx(outlook(real, np.array(instants), 48)[0])
    assert (alone >= 0).all()
