"""What the page's buttons do. Each class is the body of a request."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from pbqueue import admin
from pbqueue.admin import consequences
from pbqueue.admin.names import check_queue
from pbqueue.client.connection import Connection
from pbqueue.client.limit import Limit
from pbqueue.client.queue import Queue
from pbqueue.engine import actions, tasks
from pbqueue.engine.actions import Selection
from pbqueue.errors import InvalidOption
from pbqueue.model.values import State
from pbqueue.wire.drivers import arun
from pbqueue.wire.steps import Steps

Answer = dict[str, Any]
Id = Annotated[str, Field(min_length=1)]


class Action(BaseModel, extra="forbid"):
    """A misspelt field is refused: without it, the action would reach more tasks."""

    async def do(self, connection: Connection) -> Answer:
        """If it is about tasks, `count` is how many it changed."""
        raise NotImplementedError


class Counted(Action):
    """The page first has it counted, asks, and then sends that count as the limit."""

    queue: str
    dry_run: bool = False
    limit: int | None = Field(None, ge=0)


class Ending(Counted):
    last: str = "~"
    """The newest of the tasks that were counted. Later ones are spared."""

    def of_tenant(self, tenant: str) -> Selection:
        selection = Selection.parse(None, self.limit, None, None, None, {"tenant": tenant})
        return selection._replace(was_counted=lambda id: id <= self.last)


class Retry(Counted):
    """One task, the tasks of one cause, or with neither all that failed."""

    id: Id | None = None
    cause: str | None = None
    now: bool = False
    """Whether it is for the tasks that are in a backoff."""

    async def do(self, connection: Connection) -> Answer:
        queue = Queue(self.queue, connection=connection)
        given: dict[str, Any] = {"now": self.now, "limit": self.limit, "dry_run": self.dry_run}
        if self.id is not None and (self.cause is not None or self.dry_run):
            raise InvalidOption("Retry takes an id or a cause, not both.")
        if self.id is not None:
            return {"count": await arun(self._one(connection, self.id))}
        if self.cause is not None:
            return {"count": await admin.aretry_cause(connection, self.queue, self.cause, **given)}
        return {"count": await queue.aretry(**given)}

    def _one(self, connection: Connection, id: str) -> Steps[int]:
        if self.now:
            return actions.retry_now(connection.session, self.queue, [id], 0)
        return actions.retry(connection.session, self.queue, [id], states=["failed"])


class Restart(Action):
    """A task that was cancelled."""

    queue: str
    id: Id

    async def do(self, connection: Connection) -> Answer:
        retrying = actions.retry(connection.session, self.queue, [self.id], states=["cancelled"])
        return {"count": await arun(retrying)}


class Cancel(Ending):
    """One task, or a tenant's."""

    id: Id | None = None
    tenant: str | None = None

    async def do(self, connection: Connection) -> Answer:
        session, queue = connection.session, Queue(self.queue, connection=connection)
        if self.tenant is not None and self.id is None:
            if not self.dry_run:
                selection = self.of_tenant(self.tenant)
                count = await arun(actions.cancel_all(session, queue.name, selection, False, None))
                return {"count": count, "stopping": bool(await _running(queue, self.tenant))}
            return await _count(queue, self.tenant, actions.UNFINISHED)
        if self.id is None or self.tenant is not None:
            raise InvalidOption("Cancel takes an id or a tenant.")
        if self.dry_run:
            return _counted(await arun(consequences.of_ids(session, [self.id])))
        count = int(await queue.get(self.id).acancel())
        (shown,) = await arun(tasks.show(session, [self.id]))
        return {"count": count, "stopping": bool(shown and shown.status.state == "running")}


class Purge(Ending):
    """All of a tenant's tasks that are not running."""

    tenant: str

    async def do(self, connection: Connection) -> Answer:
        queue = Queue(self.queue, connection=connection)
        if self.dry_run:
            return await _count(queue, self.tenant, actions.PURGEABLE)
        selection = self.of_tenant(self.tenant)
        return {
            "count": await arun(
                actions.purge_all(connection.session, queue.name, selection, False, None)
            )
        }


async def _running(queue: Queue, tenant: str) -> int:
    return sum(one.running for one in await queue.atenants(1000) if one.name == tenant)


async def _count(queue: Queue, tenant: str, states: list[State]) -> Answer:
    selection = Selection.parse(None, None, None, None, None, {"tenant": tenant})
    counting = consequences.of_selection(queue.connection.session, queue.name, selection, states)
    return _counted(await arun(counting))


def _counted(found: consequences.Consequences) -> Answer:
    return {"count": found.tasks, "also": found.sentence(), "last": max(found.ids, default="")}


class Switch(Action):
    queue: str | None
    """Null, which must be spelt out, stands for all, or for those of the `shared` limit."""
    shared: str | None = None

    async def target(self, connection: Connection) -> Queue | Connection | Limit:
        if self.queue is not None:
            await arun(check_queue(connection, self.queue))
            return Queue(self.queue, connection=connection)
        return connection if self.shared is None else Limit(self.shared, connection=connection)


class Pause(Switch):
    async def do(self, connection: Connection) -> Answer:
        await (await self.target(connection)).apause()
        return {"count": None}


class Resume(Switch):
    async def do(self, connection: Connection) -> Answer:
        await (await self.target(connection)).aresume()
        return {"count": None}


ACTIONS: dict[str, type[Action]] = {
    "retry": Retry,
    "restart": Restart,
    "cancel": Cancel,
    "purge": Purge,
    "pause": Pause,
    "resume": Resume,
}
