import json
import math
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pbqueue import InvalidOption
from pbqueue.model.options import PushOptions, Rate, push_options

SOON = datetime.now(UTC) + timedelta(hours=1)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        *[({"priority": bad}, "priority") for bad in (1.5, True, "1", 2**32 + 1)],
        *[({"delay": bad}, "delay") for bad in (-1, math.nan, math.inf, "5", SOON)],
        *[({"run_at": bad}, "time zone") for bad in (datetime(2030, 1, 1), 5)],
        *[({"expires": bad}, "expires") for bad in (0, datetime(2030, 1, 1))],
        *[({"key": bad}, "key") for bad in ("", 7, "x" * 201, "a\0")],
        ({"group": ""}, "group"),
        ({"keep": 1}, "True or False"),
        ({"after": "some"}, r"after=\[ref\]"),
        ({"after": [5]}, "parent's id"),
        ({"after": map(str, range(10_001))}, "10,000 parents"),
        ({"prio": 1}, "one of priority"),
        ({"delay": 1, "run_at": SOON}, "one of them"),
        ({"group": "g", "after": ["some"]}, "one of them"),
        ({"delay": 60, "expires": 60}, "expire before"),
        ({"delay": 7200, "expires": SOON}, "expire before"),
        ({"run_at": SOON, "expires": SOON}, "expire before"),
        ({"run_at": SOON, "expires": 60}, "expire before"),
    ],
)
def test_a_bad_or_contradictory_option_is_named(options, named):
    with pytest.raises(InvalidOption, match=named):
        push_options(options)


def test_defaults_cost_nothing():
    defaults = dict.fromkeys(PushOptions.__annotations__)
    assert push_options(defaults | {"priority": 0, "delay": 0, "keep": False, "after": []}) == {}


anything = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(max_size=5),
    st.binary(max_size=2),
    st.timedeltas(),
    st.datetimes(timezones=st.sampled_from([None, UTC])),
    st.lists(st.text(max_size=3), max_size=2),
)


@given(st.dictionaries(st.sampled_from(list(PushOptions.__annotations__)), anything, max_size=2))
def test_any_options_are_refused_clearly_or_fit_for_the_server(options):
    try:
        checked = push_options(options)
    except InvalidOption:
        return
    assert json.loads(json.dumps(checked, allow_nan=False, ensure_ascii=False).encode()) == checked
    assert 0 <= checked.get("delay", 0) < checked.get("expires", math.inf)


def test_a_rate_can_be_spelled_in_several_ways():
    spellings = ["60/m", "60/min", " 60 / Minute ", "60/60s", "60/1minutes", "60/60.0sec"]
    assert len(set(map(Rate.parse, spellings))) == 1


@pytest.mark.parametrize("text", ["", "100", "0/s", "-1/s", "1.5/s", "5/0s", "5/ms", "5/week", 5])
def test_a_wrong_rate_is_refused_with_an_example(text):
    with pytest.raises(InvalidOption, match="100/m"):
        Rate.parse(text)


def greedy_starts(rate, gaps):
    """When tasks start if a worker takes every whole token after each gap, from a full bucket."""
    now, tokens, starts = 0, rate.burst, []
    for gap in gaps:
        now, tokens = now + gap, min(rate.burst, tokens + gap * rate.refill)
        starts += [now] * int(tokens)
        tokens %= 1
    return starts


@given(st.integers(1, 120), st.integers(1, 3600), st.lists(st.floats(0, 3), min_size=1, max_size=5))
def test_a_rate_never_lets_more_than_its_number_start_in_any_window(count, period, rhythm):
    gaps = [rhythm[step % len(rhythm)] * period / count for step in range(5 * count)]
    starts = greedy_starts(Rate.parse(f"{count}/{period}s"), gaps)
    assert all(late - early > period for early, late in zip(starts, starts[count:], strict=False))


@given(st.integers(1, 10**6), st.integers(1, 3600))
def test_a_rate_sustains_nearly_all_of_its_number(count, period):
    assert Rate.parse(f"{count}/{period}s").refill * period >= 0.96 * count
