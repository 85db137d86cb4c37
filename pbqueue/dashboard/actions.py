"""What the page's buttons do. Each class is the body of a request."""

from pydantic import BaseModel

from pbqueue import admin
from pbqueue.client.connection import Connection
from pbqueue.client.queue import Queue
from pbqueue.errors import InvalidOption


class Action(BaseModel, extra="forbid"):
    """A misspelt field is refused: without it, the action would reach more tasks."""

    async def do(self, connection: Connection) -> int | None:
        """Returns how many tasks it changed, if it is about tasks."""
        raise NotImplementedError


class Retry(Action):
    """One task, the tasks of one cause, or with neither all that failed."""

    queue: str
    id: str | None = None
    cause: str | None = None

    async def do(self, connection: Connection) -> int:
        queue = Queue(self.queue, connection=connection)
        if self.id is not None and self.cause is not None:
            raise InvalidOption("Retry takes an id or a cause, not both.")
        if self.id is not None:
            return int(await queue.get(self.id).aretry())
        if self.cause is not None:
            return await admin.aretry_cause(connection, self.queue, self.cause)
        return await queue.aretry()


class Cancel(Action):
    queue: str
    id: str

    async def do(self, connection: Connection) -> int:
        return int(await Queue(self.queue, connection=connection).get(self.id).acancel())


class Pause(Action):
    queue: str | None
    """Null, which must be spelt out, stands for all."""

    async def do(self, connection: Connection) -> None:
        await _one_or_all(self.queue, connection).apause()


class Resume(Action):
    queue: str | None

    async def do(self, connection: Connection) -> None:
        await _one_or_all(self.queue, connection).aresume()


def _one_or_all(queue: str | None, connection: Connection) -> Queue | Connection:
    return connection if queue is None else Queue(queue, connection=connection)


ACTIONS: dict[str, type[Action]] = {
    "retry": Retry,
    "cancel": Cancel,
    "pause": Pause,
    "resume": Resume,
}
