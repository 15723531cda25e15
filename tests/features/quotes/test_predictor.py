import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

from joulebook.core.planning.prediction import Ratio, predict
from joulebook.core.planning.prediction_history import Ask, History

machines, names, sizes = st.sampled_from("ab"), st.sampled_from(["", "x", "y"]), st.sampled_from([1.0, 8.0, 1e6])
seconds = st.floats(0.001, 8e7)
runs = st.tuples(
    st.integers(1, 5),
    *(machines, names, sizes, st.sampled_from([0.0, 4.0])),
    *(seconds | st.just(np.nan), seconds, st.floats(1e-6, 1e3), st.booleans()),
)
asks = st.builds(Ask, machines, names, sizes, st.just(0.0), seconds, st.booleans(), st.just(0.3), st.just(1.0))


def history(rows):
    return History(*map(np.array, list(zip(*rows, strict=True)) or [()] * 9))


@given(asks, st.lists(runs, max_size=25), st.lists(runs, max_size=10))
def test_ranges_are_ordered_above_zero_and_within_the_ceiling(ask, own, others):
    time, work, top, _ = predict(ask, history(own), history(others), {("a", "b"): Ratio(1, -1, 3)})
    for low, expected, high in (time, work):
        assert 0 < low <= expected <= high
    assert time[2] <= ask.limit_s
    assert work[2] <= top * ask.limit_s < np.inf


def test_a_job_that_sometimes_fails_at_once_is_expected_to_do_the_likelier():
    own = history([(1, "a", "x", 8.0, 0.0, 7200.0, time, 0.5, True) for time in [3600.0, 3600.0, 5.0] * 5])
    time = predict(Ask("a", "x", 8, 0, 7200), own, None, {}).time_s
    assert time[1] == approx(3600)
    assert time[0] <= 5


def test_a_longer_limit_lengthens_only_a_job_that_ran_into_its_last():
    for elapsed, expected in [(1000.0, 1000), (3600.0, 7200)]:
        own = history([(1, "a", "x", 8.0, 0.0, 3600.0, elapsed, 0.5, True)])
        assert predict(Ask("a", "x", 8, 0, 7200), own, None, {}).time_s[1] == approx(expected)
