import time


def until(condition, timeout=30):
    """Wait for `condition()` to be true, and return it. The timeout only ends a failing test."""
    deadline, gap = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {timeout} s"
        time.sleep(gap := min(gap * 1.5, 0.1))
    return value
