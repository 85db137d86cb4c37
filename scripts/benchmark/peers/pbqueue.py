"""pbqueue through its public interface, with a pydantic payload checked on both sides."""

import asyncio
import contextlib
import time

from pydantic import BaseModel

from benchmark.peers import Client
from pbqueue import Connection, Queue, task


class Email(BaseModel):
    to: str
    n: int


@contextlib.asynccontextmanager
async def client(address):
    queue = Queue[Email]("noop", connection=Connection(**address))
    queue.size()  # logs in
    yield Client(
        push=lambda one: queue.push(Email(**one)),
        bulk=lambda tasks: queue.push_many(Email(**one) for one in tasks),
        left=queue.size,
    )


def work(address, options, hit):
    def blocking(email: Email) -> None:
        hit(email.n)

    async def coroutine(email: Email) -> None:
        hit(email.n)

    async def sleeping(email: Email) -> None:
        await asyncio.sleep(0.01)
        hit(email.n)

    def sleeping_thread(email: Email) -> None:
        time.sleep(0.01)
        hit(email.n)

    kinds = {"sync": blocking, "async": coroutine, "10 ms": sleeping, "10 ms sync": sleeping_thread}
    handler = kinds[options.pop("handler")]
    connection = Connection(**address)
    style = options.pop("style", "handler")
    if style == "results":

        async def answer(email: Email) -> int:
            hit(email.n)
            return email.n

        queue = Queue[Email, int]("noop", connection=connection)
        queue.process(**options)(answer)
        return queue.wait()
    if style == "function":

        def plain(to: str, n: int) -> None:
            hit(n)

        async def later(to: str, n: int) -> None:
            hit(n)

        function = later if handler is coroutine else plain
        return task(function, name="noop", connection=connection, **options).queue.wait()
    for name in options.pop("queues", ["noop"]):
        queue = Queue[Email](name, connection=connection)
        queue.process(**options)(handler)
    return queue.wait()
