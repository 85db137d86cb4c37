"""`Limit`: a rate, a concurrency and a pause that several queues share."""

from typing import TypedDict, Unpack

from pbqueue.client.connection import Connection, default_connection
from pbqueue.engine import limits
from pbqueue.model import options
from pbqueue.model.options import Duration
from pbqueue.model.values import LimitInfo
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.steps import Steps


class SharedLimits(TypedDict, total=False):
    max_running: int | None
    rate: str | None


class Limit:
    """A queue joins it with `queue.configure(limit=name)`. Making one does no I/O."""

    def __init__(self, name: str, *, connection: Connection | None = None) -> None:
        if not isinstance(connection, Connection | None):
            raise options.invalid("connection", connection, "a Connection")
        self.name = options.name("A limit's name", name)
        self._connection = connection

    @property
    def connection(self) -> Connection:
        return self._connection or default_connection()

    @blocking
    def configure(self, **given: Unpack[SharedLimits]) -> Steps[None]:
        """The rate counts each task's `cost`. None lifts a limit, and one left out stays."""
        return limits.configure_shared(self.connection.session, self.name, dict(given))

    @blocking
    def pause(self, *, for_: Duration | None = None) -> Steps[None]:
        """Start no more tasks in any of its queues, for a while or until `resume`."""
        return limits.pause_shared(self.connection.session, self.name, limits.pause_seconds(for_))

    @blocking
    def resume(self) -> Steps[None]:
        return limits.pause_shared(self.connection.session, self.name, None)

    @blocking
    def info(self) -> Steps[LimitInfo]:
        """Its settings, its queues, and how much of it is in use."""
        known = yield from limits.shared(self.connection.session)
        return next((one for one in known if one.name == self.name), LimitInfo(self.name))

    aconfigure = awaitable(configure)
    apause = awaitable(pause)
    aresume = awaitable(resume)
    ainfo = awaitable(info)

    def __repr__(self) -> str:
        return f"<Limit {self.name!r}>"
