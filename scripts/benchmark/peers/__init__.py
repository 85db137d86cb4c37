"""One module per peer. Those for durable steps have a class `Flows`, and the others two functions.

client(address)              an async context manager that yields a Client
work(address, options, hit)  runs a worker until it is killed; its handler calls hit(n)

A peer in another language has `command` in place of `work`, which gives its worker's command line.
"""

from collections.abc import Callable
from typing import NamedTuple


class Client(NamedTuple):
    """Each function may be sync or async."""

    push: Callable
    left: Callable
    """How many tasks are waiting or not yet acknowledged."""
    bulk: Callable | None = None
    settle: Callable | None = None
    """An untimed step between filling and draining."""


def payload(n):
    return {"to": f"user{n}@example.com", "n": n}
