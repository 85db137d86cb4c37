"""The seams of a worker in this process."""

from pbqueue.worker import lifecycle
from pbqueue.worker.config import Intervals


def with_intervals(connection, **intervals):
    """Give a new connection's worker other timings."""
    connection.session.set_local(Intervals.of, Intervals(**intervals))
    return connection


def executor_of(queue):
    return lifecycle.run_of(queue.registration).executor


def stops_by(queue):
    """None until the queue's handler has been told to stop."""
    return executor_of(queue).buffer.stop_by
