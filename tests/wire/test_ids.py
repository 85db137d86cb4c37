import re
import time

from pbqueue.wire.ids import new_id, run_of


def test_ids_are_valid_distinct_and_rise_with_time():
    first = new_id()
    time.sleep(0.002)
    later = [new_id() for _ in range(1000)] + run_of(new_id(), 4096)
    assert all(re.fullmatch("[a-z0-9]{15}", one) and one > first for one in later)
    assert len(set(later)) == len(later)
