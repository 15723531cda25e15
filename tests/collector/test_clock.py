"""The timeline on scripted clocks. The true time is T0 plus uptime."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from joulebook_collector.batches import batches
from joulebook_collector.clock import Timeline

from .fake_service import metered_j
from .rig import T0
from .test_batches import reading, seeded


def stamps(timeline, *moments):
    """Stamp at each (uptime, error of the node's clock), in seconds from T0."""
    return [round(timeline.stamp(T0 + now + error_s, now)[0] - T0, 3) for now, error_s in moments]


def checked():
    timeline = Timeline("boot", T0, 0)
    timeline.compare(T0, T0, 0)
    return timeline


def test_after_a_small_step_back_time_runs_at_half_speed_until_it_is_right(caplog):
    found = stamps(checked(), (0, 0), (10, 0), (20, -15), (30, -15), (40, -15), (50, -15))
    assert found == [0, 10, 15, 20, 25, 35]
    assert caplog.messages == ["the clock has stepped by -15 s"]


def test_small_steps_do_not_add_up_to_a_large_lead():
    assert stamps(checked(), (0, 0), (10, 200), (20, 400), (30, 600)) == [0, 210, 220, 230]


def test_a_large_step_is_followed_once_the_service_agrees():
    timeline = checked()
    assert stamps(timeline, (0, 0), (10, 3600)) == [0, 10]
    assert timeline.compare(T0 + 3610, T0 + 3610, 10) is None
    assert stamps(timeline, (20, 3600)) == [3620]


def test_moved_readings_stay_clear_of_what_an_earlier_boot_sent():
    timeline = Timeline("boot", T0 + 3600, 0, last=T0 + 100)
    held = stamps(timeline, (0, 3600), (100, 3600), (300, 0))
    correction = timeline.compare(T0 + 300, T0 + 300, 300)
    assert held == [3600, 3700, 3900]
    assert [correction.apply(T0 + t) for t in held] == [T0 + 100.001, T0 + 150.001, T0 + 300]


def test_a_clock_that_drifted_ahead_has_its_later_readings_squeezed():
    timeline = checked()
    stamps(timeline, (10_000, 0))
    timeline.compare(T0 + 10_000, T0 + 9690, 10_000)  # uptime has drifted with it
    assert (timeline.state.agreed, stamps(timeline, (10_400, 0), (20_000, -400))) == (None, [10_400, 20_000])
    correction = timeline.compare(T0 + 19_600, T0 + 19_600, 20_000)
    assert [correction.apply(T0 + t) - T0 for t in (10_000, 10_400, 20_000)] == [10_000, 10_200, 19_600]


def test_a_service_whose_clock_goes_wrong_moves_nothing():
    timeline = checked()
    timeline.compare(T0 + 10, T0 - 3600, 10)
    assert stamps(timeline, (20, 0)) == [20]
    assert timeline.compare(T0 + 30, T0 + 30, 30).apply(T0 + 20) == T0 + 20


def test_stamps_come_back_when_both_clocks_were_ahead():
    timeline = Timeline("boot", T0 + 3600, 0)
    timeline.compare(T0 + 3600, T0 + 3600, 0)
    assert stamps(timeline, (0, 3600), (10, 0)) == [3600, 3610]
    assert timeline.compare(T0 + 10, T0 + 10, 10).apply(T0 + 3600) == T0
    assert stamps(timeline, (20, 0)) == [20]


errors = st.just(0) | st.floats(-600, 600) | st.floats(-1e8, 1e8)


@seeded
@given(st.lists(st.tuples(st.floats(0, 30), errors, st.booleans()), min_size=1, max_size=30), errors)
def test_clock_steps_neither_make_nor_lose_energy_and_leave_no_stamp_far_off(moves, first_error_s):
    timeline, now, readings = Timeline("boot", T0 + first_error_s, 0), 0, []
    for real_s, error_s, asks in [(0, first_error_s, False), *moves, (10, 0, True)]:
        now += real_s
        t, elapsed_s = timeline.stamp(T0 + now + error_s, now)
        readings.append(reading(t, 200 * now, elapsed_s=elapsed_s))
        if asks and (correction := timeline.compare(T0 + now + error_s, T0 + now, now)):
            readings = [each.moved(correction.apply) for each in readings]
    assert metered_j(list(batches("n1", readings)), "m") == pytest.approx(200 * now, abs=0.002)
    assert all(abs(each.t - T0 - each.meters[0].energy_j / 200) < 305 for each in readings)
    assert all(b.t - a.t >= b.elapsed_s / 2 - 0.002 for a, b in zip(readings, readings[1:]))
