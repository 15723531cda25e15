import re
from datetime import UTC
from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joulebook.support import charts
from tests.harness import T0

VALUES = st.lists(st.floats(-1e12, 1e12).map(lambda value: round(value, 9)), min_size=1, max_size=6)


def axis(chart):
    return [span.text for span in chart.find("div[@class='up']")]


def test_bars_stand_on_each_other_at_the_height_of_their_axis():
    chart = fromstring(charts.bars("Energy", ["Mon", "<b>"], {"a": [0, 1000], "b": [2000, 3000]}, "kWh"))
    assert axis(chart) == ["0", "1k", "2k", "3k", "4k"]
    # The square is from 20 at the top to 1020 at the bottom.
    assert {bar[0].text: (float(bar.get("y")), float(bar.get("height"))) for bar in chart.iter("rect")} == {
        "<b>, a: 1,000 kWh": (770, 250),
        "Mon, b: 2,000 kWh": (520, 500),
        "<b>, b: 3,000 kWh": (20, 750),
    }


def test_diverging_bars_are_in_the_order_of_their_labels():
    chart = fromstring(charts.diverging("Change", {"first": -10, "second": 30}))
    first, second = ({key: float(value) for key, value in bar.items()} for bar in chart.iter("rect"))
    assert (first["x"], first["width"], second["x"], second["width"]) == (20, 250, 270, 750)
    assert first["y"] < second["y"]


@pytest.mark.parametrize(("low", "high", "dropped"), [(-10, 30, "drop-odd"), (-20, 20, "drop-even")])
def test_a_narrow_axis_keeps_its_zero(low, high, dropped):
    chart = fromstring(charts.diverging("Change", {"first": low, "second": high}))
    assert chart.findall("svg")[1].get("class") == f"along {dropped}"


def test_a_step_holds_until_the_next_instant():
    t = [1000 * (T0 + hours * 3600) for hours in (0, 1, 4)]
    chart = fromstring(charts.lines("Power", t, {"a": [100, 400]}, "W", UTC, step=True))
    (path,) = chart.findall("svg/g/g/path")
    assert [float(n) for n in re.findall(r"[\d.]+", path.get("d"))] == pytest.approx(
        [20, 770, 270, 770, 270, 20, 1020, 20]
    )
    assert [text.text for text in chart.iter("text")] == ["1 Jan", "01:00", "02:00", "03:00", "04:00"]


@settings(max_examples=60)
@given(VALUES)
def test_any_bars_stay_inside_the_frame(values):
    chart = fromstring(charts.bars("", [str(k) for k in range(len(values))], {"a": values, "b": values[::-1]}))
    assert 2 <= len(axis(chart)) <= 7
    for bar in chart.iter("rect"):
        assert 19.9 <= float(bar.get("y")) <= float(bar.get("y")) + float(bar.get("height")) <= 1020.2
