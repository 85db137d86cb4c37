"""Pushing a task only once Django's transaction has committed."""

from functools import partial
from typing import Any, ParamSpec

from django.db import transaction

from pbqueue.client.function import Pushable

P = ParamSpec("P")


def push_on_commit(function: Pushable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> None:
    """As `function.push`, so that the worker sees the transaction's rows. A rollback pushes none.

    The arguments are checked and copied now, while an error can still roll it back.
    """
    codec = function.queue.codec
    payload = codec.decode(codec.encode(function.args(*args, **kwargs)))
    transaction.on_commit(partial(function.queue.push, payload, **function.options_with({})))
