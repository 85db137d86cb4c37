import math
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pbqueue import InvalidOption, Retry

ERROR = ValueError()
shares = st.floats(0, 1)
retries = st.builds(
    Retry,
    max_attempts=st.integers(1, 1_000_000),
    delay=st.floats(0, 1e6),
    factor=st.floats(1, 1000) | st.integers(1, 1000),
    max_delay=st.floats(0, 1e6),
    jitter=shares,
)


def test_waits_double_up_to_the_cap_and_end_with_the_attempts():
    retry = Retry(max_attempts=6, delay=timedelta(seconds=1), max_delay=10)
    assert [retry.wait(attempt, ERROR, 0) for attempt in range(1, 7)] == [1, 2, 4, 8, 10, None]


def test_a_small_factor_goes_on_growing():
    assert Retry(max_attempts=1000, factor=1.01).wait(501, ERROR, 0) == pytest.approx(1.01**500)


@given(retries, st.integers(1, 1_000_000), shares)
def test_a_wait_is_capped_never_shrinks_and_loses_at_most_its_jitter(retry, attempt, chance):
    wait, longest = retry.wait(attempt, ERROR, chance), retry.wait(attempt, ERROR, 0)
    assert (wait is None) == (attempt >= retry.max_attempts)
    if wait is not None:
        following = retry.wait(attempt + 1, ERROR, 0)
        assert longest * (1 - retry.jitter) <= wait <= longest <= retry.max_delay
        assert min(retry.delay, retry.max_delay) <= longest
        assert following is None or following >= longest


@pytest.mark.parametrize(
    ("error", "retried"), [(OSError(), True), (PermissionError(), False), (ERROR, False)]
)
def test_on_and_unless_choose_the_errors(error, retried):
    retry = Retry(on=(OSError, KeyError), unless=PermissionError)
    assert (retry.wait(1, error, 0) is not None) == retried


@pytest.mark.parametrize(
    "option",
    [
        {"max_attempts": 0},
        {"delay": -1},
        {"delay": math.nan},
        {"max_delay": "1h"},
        {"factor": 0.5},
        {"factor": math.nan},
        {"jitter": 2},
        {"on": ERROR},
        {"unless": [OSError]},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(InvalidOption, match=next(iter(option))):
        Retry(**option)
