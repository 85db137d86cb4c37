from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbqueue import InvalidOption
from pbqueue.model.cron import Timing

CHANGES = [
    ("America/New_York", datetime(2027, 3, 14, 7, tzinfo=UTC)),
    ("America/New_York", datetime(2027, 11, 7, 6, tzinfo=UTC)),
    ("Europe/Berlin", datetime(2027, 3, 28, 1, tzinfo=UTC)),
    ("Europe/Berlin", datetime(2027, 10, 31, 1, tzinfo=UTC)),
]
over_clock_changes = pytest.mark.parametrize(("zone", "change"), CHANGES)


def ticks(timing, start, end):
    """As a worker makes them that is a moment late for each."""
    due = timing.next_after(start)
    while due < end:
        yield timing.latest(due, due + 0.02)
        due = timing.next_after(due + 0.02)


def days_around(change, zone):
    midnight = change.astimezone(ZoneInfo(zone)).replace(hour=0, minute=0, fold=0)
    return [(midnight + timedelta(days)).timestamp() for days in (-1, 2)]


@over_clock_changes
@pytest.mark.parametrize("line", ["30 1 * * *", "30 2 * * *", "0 2 * * *", "0 3 * * *"])
def test_a_daily_line_fires_once_a_day_over_a_clock_change(line, zone, change):
    found = ticks(Timing.parse(line, zone, None), *days_around(change, zone))
    days = [datetime.fromtimestamp(tick, ZoneInfo(zone)).day for tick in found]
    assert days == [(change + timedelta(offset)).day for offset in (-1, 0, 1)]


@over_clock_changes
def test_an_hourly_line_fires_every_real_hour_over_a_clock_change(zone, change):
    found = ticks(Timing.parse("0 * * * *", zone, None), *days_around(change, zone))
    assert {late - early for early, late in pairwise(found)} == {3600}


@settings(max_examples=40)
@given(
    st.sampled_from(CHANGES),
    st.sampled_from(["30 1 * * *", "30 2 * * *", "15 * * * *", "*/20 * * * *", "10,40 0-3 * * *"]),
    st.integers(-2 * 86400, 0),
    st.floats(-7200, 7200),
)
def test_missed_ticks_collapse_into_the_last_one_and_the_next_is_not_skipped(case, line, down, up):
    timing, change = Timing.parse(line, case[0], None), case[1].timestamp()
    start, now = change + down - 100_000, round(change + up, 3)
    every = list(ticks(timing, start, now + 100_000))
    assert timing.latest(every[0], now) == max(tick for tick in every if tick <= now)
    assert timing.next_after(now) == min(tick for tick in every if tick > now)


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        *[("Australia/Lord_Howe", day) for day in ("2027-04-04", "2027-10-03")],
        *[("America/Santiago", day) for day in ("2027-04-04", "2027-09-05")],
        *[("America/Havana", day) for day in ("2027-03-14", "2027-11-07")],
        *[("Africa/Cairo", day) for day in ("2027-04-30", "2027-10-29")],
    ],
)
def test_no_tick_is_missed_where_clocks_change_at_midnight_or_by_half_an_hour(zone, day):
    start = int(datetime.fromisoformat(f"{day}T00:00Z").timestamp()) - 2 * 86400
    moments = range(start, end := start + 4 * 86400, 900)
    shown = {at: datetime.fromtimestamp(at, ZoneInfo(zone)) for at in moments[1:]}
    for hour in (0, 1, 2, 3, 12, 23):
        for weekday in ("*", 0):
            timing = Timing.parse(f"*/15 {hour} * * {weekday}", zone, None)
            assert list(ticks(timing, start, end)) == [
                at
                for at, local in shown.items()
                if local.hour == hour and weekday in ("*", local.isoweekday() % 7)
            ]
        daily = list(ticks(Timing.parse(f"15 {hour} * * *", zone, None), start, end))
        assert {round((late - early) / 86400) for early, late in pairwise(daily)} == {1}


def test_the_shorthands_have_their_other_names():
    assert Timing.parse("@midnight", "UTC", None) == Timing.parse("@daily", "UTC", None)
    assert Timing.parse("@annually", "UTC", None) == Timing.parse("@yearly", "UTC", None)


def test_a_tick_is_found_across_a_change_that_skips_the_last_hour_of_a_day():
    timing = Timing.parse("*/30 23 * * 6", "America/Nuuk", None)
    change = datetime(2027, 3, 28, 1, tzinfo=UTC).timestamp()
    due = timing.next_after(change - 9 * 86400)
    assert timing.latest(due, change + 60) == due + 1800


@given(st.integers(100, 10**9), st.integers(10**6, 10**7), st.integers(-2, 2))
def test_an_interval_ticks_on_its_multiples_to_the_millisecond(step, seconds, offset):
    timing = Timing.parse(None, "UTC", step / 1000)
    now = ((1_800_000_000 + seconds) * 1000 // step * step + offset) / 1000
    last, following = timing.latest(0, now), timing.next_after(now)
    assert last <= now < following
    assert (round(last * 1000) % step, round((following - last) * 1000)) == (0, step)


@pytest.mark.parametrize(
    ("cron", "tz", "every", "example"),
    [
        *[(bad, "UTC", None, r"0 3 \* \* \*") for bad in ("", "61 * * * *", "0 0 30 2 *", 5, b"*")],
        *[
            ("0 3 * * *", bad, None, "Helsinki")
            for bad in ("", "Mars/Base", "Europe", "../x", None)
        ],
        (None, "UTC", None, "every=60"),
        ("0 3 * * *", "UTC", 60, "every=60"),
        (None, "UTC", 0, "from 0.1"),
    ],
)
def test_a_wrong_timing_is_refused_with_an_example(cron, tz, every, example):
    with pytest.raises(InvalidOption, match=example):
        Timing.parse(cron, tz, every)
