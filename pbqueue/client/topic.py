"""`Topic`: one publish, and a copy of the task for each subscribed queue."""

import builtins
import functools
from typing import Any, Generic, Unpack

from typing_extensions import TypeVar

from pbqueue.client.connection import Connection, default_connection
from pbqueue.client.queue import Queue
from pbqueue.engine import calls, commands
from pbqueue.errors import InvalidOption
from pbqueue.model import options
from pbqueue.model.codec import Codec, codec_for
from pbqueue.model.generics import declared_types
from pbqueue.model.options import PushOptions
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.steps import Steps
from pbqueue.worker import middleware

T = TypeVar("T", default=Any)


class Topic(Generic[T]):
    """Subscriptions are stored, so a publisher need not know its subscribers."""

    def __init__(
        self,
        name: str,
        *,
        connection: Connection | None = None,
        type: builtins.type[T] | None = None,
    ) -> None:
        self.name = options.name("A topic's name", name)
        self._connection = connection
        self._type = type

    @property
    def connection(self) -> Connection:
        return self._connection or default_connection()

    @functools.cached_property
    def _codec(self) -> Codec[T]:
        return codec_for(self._type or declared_types(self, Topic, (Any,))[0])

    @blocking
    def subscribe(self, queue: Queue[T, Any]) -> Steps[None]:
        """Give this queue a copy of each task that is published from now on."""
        name = self._checked(queue)
        params = {"topic": self.name, "keep": queue.keeps_results}
        yield from commands.run(self.connection.session, "subscribe", name, params)

    @blocking
    def unsubscribe(self, queue: Queue[T, Any]) -> Steps[bool]:
        """False if the queue was not subscribed."""
        name, params = self._checked(queue), {"topic": self.name}
        return bool((yield from commands.run(self.connection.session, "unsubscribe", name, params)))

    def _checked(self, queue: Queue[T, Any]) -> str:
        if not isinstance(queue, Queue):
            raise options.invalid("A subscriber", queue, "a Queue")
        if queue.connection.url != self.connection.url:
            raise InvalidOption(f"{queue} is on another server. Give {self} the same connection.")
        return queue.name

    @blocking
    def subscribers(self) -> Steps[list[str]]:
        """The names of the subscribed queues."""
        params = {"topic": self.name}
        return sorted(
            (yield from calls.query(self.connection.session, "subscribers", params=params))
        )

    @blocking
    def publish(self, task: T, **given: Unpack[PushOptions]) -> Steps[dict[str, str]]:
        """Store all the copies or none. Returns the id of each new task, by queue.

        With no subscriber, the task goes nowhere and the result is empty.
        """
        with middleware.pushing(self.name, given) as push:
            push.ids += (ids := (yield from self._publish(task, given))).values()
        return ids

    def _publish(self, task: T, given: PushOptions) -> Steps[dict[str, str]]:
        checked = options.push_options(given)
        if checked.keys() & {"after", "owner"}:
            raise InvalidOption("publish takes no after or owner. Push to each queue for those.")
        payload, keep = self._codec.encode(task), checked.pop("keep", False)
        params = {"topic": self.name, "payload": payload, "keep": keep, "options": checked}
        reply = yield from commands.send(self.connection.session, "publish", params=params)
        yield from commands.follow_through(
            self.connection.session, reply._replace(has_follow_ups=False)
        )
        return dict(reply.value)

    asubscribe = awaitable(subscribe)
    aunsubscribe = awaitable(unsubscribe)
    asubscribers = awaitable(subscribers)
    apublish = awaitable(publish)

    def __repr__(self) -> str:
        return f"<Topic {self.name!r}>"
