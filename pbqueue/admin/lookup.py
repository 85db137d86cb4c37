"""Finding a task by its id alone."""

from typing import Any

from pbqueue.client.connection import Connection
from pbqueue.client.listing import with_payload
from pbqueue.engine import tasks
from pbqueue.model import options
from pbqueue.model.codec import codec_for
from pbqueue.model.values import Task
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.steps import Steps


@blocking
def find_task(connection: Connection, id: str) -> Steps[Task[Any] | None]:
    """The task, in whatever queue, with its payload as plain JSON. None if there is none."""
    ids = [options.name("A task's id", id)]
    (shown,) = yield from tasks.show(connection.session, ids, payloads=True)
    return with_payload(shown, codec_for(Any)) if shown else None


afind_task = awaitable(find_task)
