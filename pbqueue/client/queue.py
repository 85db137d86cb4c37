"""`Queue`: the face of the library. The work is done in `engine/` and `worker/`."""

import builtins
import functools
import logging
from collections.abc import AsyncIterable, Callable, Iterable
from typing import Any, Generic, Literal, TypedDict, Unpack, overload

from typing_extensions import TypeVar

from pbqueue.client import bulk
from pbqueue.client.connection import Connection, default_connection
from pbqueue.client.limit import Limit
from pbqueue.client.listing import Tasks
from pbqueue.client.ref import TaskRef
from pbqueue.engine import actions, commands, limits, queues
from pbqueue.engine.actions import Selection
from pbqueue.engine.bulk import NewChunk
from pbqueue.engine.calls import FOR_EVER
from pbqueue.engine.install import access, bindings
from pbqueue.engine.install.binding_sql import Binding
from pbqueue.engine.push import Options, Stored, push
from pbqueue.engine.queues import Progress
from pbqueue.engine.schedules import Schedule
from pbqueue.engine.search import Filter
from pbqueue.errors import InvalidOption
from pbqueue.model import options
from pbqueue.model.codec import Codec, codec_for
from pbqueue.model.cron import Timing
from pbqueue.model.generics import declared_types
from pbqueue.model.options import Duration, Entry, PushOptions
from pbqueue.model.values import RecordEvent, State, Stats, TenantInfo
from pbqueue.wire.drivers import awaitable, blocking, run
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps
from pbqueue.worker import consumer, lifecycle, middleware, registry, write_back
from pbqueue.worker import handler as handlers
from pbqueue.worker.config import QueueConfig
from pbqueue.worker.consumer import Consumer
from pbqueue.worker.control import ControlLoop
from pbqueue.worker.events import EventName, EventStream, Listener, Listeners, on_its_loop
from pbqueue.worker.handler import Handler, HandlerOptions
from pbqueue.worker.job import Job
from pbqueue.worker.prefetch import Setting
from pbqueue.worker.signatures import AnyResultDecorator, BatchDecorator, Decorator
from pbqueue.worker.worker import Worker

T = TypeVar("T", default=Any)
R = TypeVar("R", default=object)
H = TypeVar("H", bound=Callable[..., object])

DAY = 86400


class Limits(TypedDict, total=False):
    max_running: int | None
    rate: str | None
    tenant_max_running: int | None
    limit: str | Limit | None


class Queue(Generic[T, R]):
    """A named queue of tasks of type `T`. Declaring a result type `R` keeps the results.

    Making one does no I/O. Every method that does has an asyncio twin with an `a` in front.
    Failed tasks are deleted after `failed_ttl` and results after `result_ttl`; None keeps them.
    Tasks are pushed with the `version`, and a worker leaves those of a higher one to newer workers.
    """

    def __init__(
        self,
        name: str,
        *,
        connection: Connection | None = None,
        type: builtins.type[T] | None = None,
        result_type: builtins.type[R] | None = None,
        version: int = 0,
        failed_ttl: Duration | None = 7 * DAY,
        result_ttl: Duration | None = DAY,
        logger: logging.Logger | None = None,
    ) -> None:
        if not isinstance(connection, Connection | None):
            raise options.invalid("connection", connection, "a Connection: see from_client")
        self.name = options.name("A queue's name", name)
        self.version = options.whole("version", version, 0, 2**32)
        self.failed_ttl = options.seconds_or_none("failed_ttl", failed_ttl)
        self.result_ttl = options.seconds_or_none("result_ttl", result_ttl)
        self._connection = connection
        self._type, self._result_type = type, result_type
        self._log = logger
        self._listeners = Listeners()
        self.registration = registry.Registration(self.name, self._config)
        """Its handler and hooks. For pbqueue's own use."""

    @property
    def connection(self) -> Connection:
        return self._connection or default_connection()

    @property
    def _session(self) -> Session:
        return self.connection.session

    @functools.cached_property
    def codec(self) -> Codec[T]:
        """A subscript is known only after `__init__`, so the types are read on first use."""
        kind = self._type or declared_types(self, Queue, (Any, object))[0]
        if kind is Any and self.registration.handler:
            kind = self.registration.handler.task_type()
        return codec_for(kind)

    @functools.cached_property
    def _declared_result(self) -> Any:
        return self._result_type or declared_types(self, Queue, (Any, object))[1]

    @functools.cached_property
    def result_codec(self) -> Codec[R]:
        return codec_for(self._declared_result)

    @property
    def keeps_results(self) -> bool:
        return self._declared_result is not object

    def _config(self) -> QueueConfig:
        return QueueConfig(
            self.name,
            self.version,
            self._session,
            self.codec,
            self.result_codec,
            self.keeps_results,
            FOR_EVER if self.failed_ttl is None else self.failed_ttl,
            FOR_EVER if self.result_ttl is None else self.result_ttl,
            self._listeners,
            self._log,
            self.registration.schedules,
        )

    # Pushing

    @blocking
    def push(self, task: T, **given: Unpack[PushOptions]) -> Steps[TaskRef[R]]:
        """Store a task. It is stored when this returns.

        - `priority`: higher runs first.
        - `delay`, `run_at`: it does not start before then.
        - `expires`: it is dropped if it has not started by then.
        - `key`: only one unfinished task may have it. With `unique_for`, it outlives a success.
        - `debounce`, `max_wait`: run the key's last payload once its pushes pause for so long.
        - `group`: its tasks run one at a time, in push order.
        - `after`: it runs once these tasks have succeeded.
        - `keep`: keep the result.
        - `owner`: the id of the user who may watch its status.
        - `meta`: small text pairs beside the payload.
        - `tenant`: whose turn it takes.
        - `cost`: what it spends of a shared rate.
        """
        if not middleware.around_push:
            return (yield from self._push(task, given))
        with middleware.pushing(self.name, given) as pushed:
            pushed.ids.append((ref := (yield from self._push(task, given))).id)
        return ref

    def _push(self, task: T, given: PushOptions) -> Steps[TaskRef[R]]:
        if isinstance(task, Entry):
            raise InvalidOption("An Entry is for push_many. Give push the task and its options.")
        payload, checked = self.codec.encode(task), self.checked(given)
        return self.ref((yield from push(self._session, self.name, payload, checked)), checked)

    @blocking
    def push_many(
        self, tasks: Iterable[T | Entry[T]], **given: Unpack[PushOptions]
    ) -> Steps[list[TaskRef[R]]]:
        """Store tasks as the iterable yields them, in chunks that are each all or nothing.

        Wrap a task in an `Entry` for options of its own. On an error, the first
        `len(error.stored)` tasks are stored.
        """
        return bulk.push_many(self, tasks, given)

    async def apush_many(
        self,
        tasks: Iterable[T | Entry[T]] | AsyncIterable[T | Entry[T]],
        **given: Unpack[PushOptions],
    ) -> list[TaskRef[R]]:
        """As `push_many`, also from an async iterable."""
        return await bulk.apush_many(self, tasks, given)

    def checked(self, given: PushOptions) -> Options:
        """Push options as the engine takes them. For pbqueue's own use."""
        checked = options.push_options(given) if given else {}
        if self.keeps_results and given.get("keep") is False:
            raise InvalidOption(f"{self} declares a result type, so it keeps every result.")
        if self.version:
            checked["version"] = self.version
        if RecordEvent in self.codec.classes:
            checked |= write_back.handed_on(write_back.calling_job(self._session))
        return checked | {"keep": True} if self.keeps_results else checked

    def ref(self, stored: Stored, checked: Options) -> TaskRef[R]:
        """The reference of a task that was just pushed. For pbqueue's own use."""
        kept = "keep" in checked if stored.created else self.keeps_results or None
        return TaskRef(self, stored.id, kept, stored.created)

    def store_chunks(
        self, tasks: Iterable[T | Entry[T]], given: PushOptions, new_chunk: NewChunk
    ) -> Steps[object]:
        """`push_many`, for a job that spawns. For pbqueue's own use."""
        return bulk.push_many(self, tasks, given, new_chunk)

    def spawned(self, stored: Stored, session: Session | None) -> TaskRef[R]:
        """The reference of a child of a job on this session. For pbqueue's own use."""
        if session and session is not self._session and self.connection.url != session.settings.url:
            raise InvalidOption(f"{self} is on another server, so this job cannot spawn into it.")
        return self.ref(stored, {"keep": True})

    def get(self, task_id: str) -> TaskRef[R]:
        """The reference of a task that was pushed earlier. This does no I/O."""
        checked = options.name("A task's id", task_id)
        return TaskRef(self, checked, kept=self.keeps_results or None, created=False)

    # Looking

    @blocking
    def size(self) -> Steps[int]:
        """How many tasks have not ended: those that wait, and those that run."""
        return (yield from queues.stats(self._session, self.name)).pending_tasks

    @blocking
    def stats(self) -> Steps[Stats]:
        """How many tasks are in each state."""
        return queues.stats(self._session, self.name)

    def tasks(
        self, state: State | None = None, *, payloads: bool = True, **filter: Unpack[Filter]
    ) -> Tasks[T]:
        """The tasks in a state, or in all. `for` and `async for` fetch a page at a time."""
        return Tasks(self._session, self.name, state, self.codec if payloads else None, filter)

    @blocking
    def tenants(self, limit: int = 20) -> Steps[list[TenantInfo]]:
        """Those with the most unfinished tasks."""
        return limits.tenants(self._session, self.name, limit)

    # Acting

    @blocking
    def retry(
        self,
        state: Literal["failed", "cancelled"] = "failed",
        *,
        now: bool = False,
        limit: int | None = None,
        error: str | None = None,
        older_than: Duration | None = None,
        newer_than: Duration | None = None,
        spread: Duration = 0,
        dry_run: bool = False,
        progress: Progress | None = None,
        **filter: Unpack[Filter],
    ) -> Steps[int]:
        """Start failed tasks afresh, oldest first, and return their number.

        `error` is text to find in the error's type or message. `spread` scatters their starts
        over that time. With `now`, it instead ends the backoffs of the tasks that are retrying.
        """
        selection = Selection.parse(state, limit, error, older_than, newer_than, filter)
        selection = selection.in_backoff(now)
        return actions.retry_all(self._session, self.name, selection, spread, dry_run, progress)

    @blocking
    def purge(
        self,
        state: State | None = "failed",
        *,
        limit: int | None = None,
        error: str | None = None,
        older_than: Duration | None = None,
        newer_than: Duration | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
        **filter: Unpack[Filter],
    ) -> Steps[int]:
        """Delete the tasks in a state, and return their number. None means all but running."""
        selection = Selection.parse(state, limit, error, older_than, newer_than, filter)
        return actions.purge_all(self._session, self.name, selection, dry_run, progress)

    @blocking
    def cancel(
        self,
        state: State | None = None,
        *,
        limit: int | None = None,
        older_than: Duration | None = None,
        newer_than: Duration | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
        **filter: Unpack[Filter],
    ) -> Steps[int]:
        """Cancel the unfinished tasks that match, as in `tenant="acme"`. Returns their number."""
        selection = Selection.parse(state, limit, None, older_than, newer_than, filter)
        return actions.cancel_all(self._session, self.name, selection, dry_run, progress)

    @blocking
    def pause(self, *, for_: Duration | None = None) -> Steps[None]:
        """Have every worker start no more tasks, for a while or until `resume`."""
        yield from queues.pause(self._session, self.name, for_)
        if started := lifecycle.run_of(self.registration):
            started.executor.buffer.give_back_waiting()

    @blocking
    def resume(self) -> Steps[None]:
        """End this queue's pause, also if all queues were paused."""
        return queues.resume(self._session, self.name)

    @blocking
    def configure(self, **given: Unpack[Limits]) -> Steps[None]:
        """Store limits that bind all workers together, as in `max_running=10, rate="100/m"`.

        `tenant_max_running` caps each tenant, and `limit` names a `Limit` to share.
        None lifts a limit, and one that is left out stays as it is.
        """
        if isinstance(shared := given.get("limit"), Limit):
            given["limit"] = shared.name
        return limits.configure(self._session, self.name, dict(given))

    # Schedules

    def schedule(
        self,
        name: str,
        task: T,
        *,
        cron: str | None = None,
        tz: str = "UTC",
        every: Duration | None = None,
        **given: Unpack[PushOptions],
    ) -> None:
        """Push `task` at each tick of a cron line or an interval.

        This does no I/O. It ticks while a worker that declares it runs, or for good once
        `save_schedules` has stored it.
        """
        declared = Schedule.of(
            Timing.parse(cron, tz, every), self.codec.encode(task), self.checked(given)
        )
        self.registration.add_schedule(options.name("A schedule's name", name), declared)
        self._tell_worker()

    @blocking
    def save_schedules(self) -> Steps[None]:
        """Store the declared schedules for all of the queue's workers, until `unschedule`."""
        return self.registration.schedules.save(self._session, self.name)

    @blocking
    def unschedule(self, name: str) -> Steps[bool]:
        """Delete a schedule. False if there was none."""
        declared = self.registration.schedules.remove(options.name("name", name))
        stored = yield from commands.run(self._session, "unschedule", self.name, {"name": name})
        return bool(declared or stored)

    def _tell_worker(self) -> None:
        self._session.local(ControlLoop).refresh(self.name)

    # Records and browsers

    @blocking
    def bind(
        self,
        collection: str,
        *,
        on: Iterable[Literal["create", "update", "delete"]] = ("create",),
        changed: Iterable[str] | None = None,
        owner: str | None = None,
        tenant: str | None = None,
        debounce: Duration | None = None,
        max_wait: Duration | None = None,
        backfill: bool = False,
    ) -> Steps[int]:
        """Enqueue a `RecordEvent` in the same transaction as each change to a collection.

        Updates count only if a field in `changed` did. `owner` names the field with the id of
        the user who may watch, and `tenant` the one with the tenant. `debounce` makes one task of a
        record's quick changes. `backfill` also enqueues the existing records, and counts them.
        """
        binding = Binding.parse(
            self.name, collection, on, changed, owner, backfill, tenant, debounce, max_wait
        )
        return bindings.bind(self._session, binding)

    @blocking
    def unbind(self, collection: str) -> Steps[bool]:
        """False if the collection was not bound to this queue."""
        return bindings.unbind(self._session, self.name, collection)

    @blocking
    def allow_users(self, collection: str = "users", *, cap: int = 10) -> Steps[None]:
        """Let logged-in users push from a browser, each with at most `cap` unfinished tasks."""
        most = options.whole("cap", cap, 1, 100_000)
        return access.allow_users(self._session, self.name, collection, most)

    @blocking
    def forbid_users(self) -> Steps[None]:
        return access.allow_users(self._session, self.name, "", None)

    # Handlers

    @overload
    def handler(
        self: "Queue[T, object]", **given: Unpack[HandlerOptions]
    ) -> AnyResultDecorator[T]: ...
    @overload
    def handler(self, **given: Unpack[HandlerOptions]) -> Decorator[T, R]: ...
    @overload
    def handler(
        self, *, batch: int, batch_wait: Duration = ..., **given: Unpack[HandlerOptions]
    ) -> BatchDecorator[T, R]: ...
    def handler(self, *bare: object, **given: Any) -> Any:
        """Register the function, sync or async, that takes `(task)` or `(task, job)`.

        With `batch` it takes lists, and may return a list with a result or an exception for
        each task. `wait`, `drain`, `worker()` and `pbqueue worker` run it.
        """

        handlers.check_keywords(bare, given)

        def register(function: H) -> H:
            lifecycle.set_handler(self.registration, Handler(function, **given))
            vars(self).pop("codec", None)
            return function

        return register

    @overload
    def process(
        self: "Queue[T, object]", **given: Unpack[HandlerOptions]
    ) -> AnyResultDecorator[T]: ...
    @overload
    def process(self, **given: Unpack[HandlerOptions]) -> Decorator[T, R]: ...
    @overload
    def process(
        self, *, batch: int, batch_wait: Duration = ..., **given: Unpack[HandlerOptions]
    ) -> BatchDecorator[T, R]: ...
    def process(self, *bare: object, **given: Any) -> Any:
        """As `handler`, and start it now, in the background."""

        register = self.handler(*bare, **given)

        def start(function: H) -> H:
            register(function)
            if not registry.only_registering():
                run(lifecycle.start([self.registration], attended=False))
            return function

        return start

    def on_startup(self, hook: H) -> H:
        """Run this function, sync or async, in each worker process before its first claim."""
        self.registration.on_startup.append(hook)
        return hook

    def on_shutdown(self, hook: H) -> H:
        """Run this function, sync or async, in each worker process after its last job."""
        self.registration.on_shutdown.append(hook)
        return hook

    def worker(self) -> Worker:
        """Run the handler inside a `with` block; inside `async with`, on that event loop."""
        return Worker(self)

    def wait(self) -> None:
        """Work until Ctrl-C, SIGTERM or `close`, then stop gracefully."""
        Worker(self).wait()

    def drain(
        self, timeout: Duration | None = None, *, fast_forward: bool = False, inline: bool = False
    ) -> None:
        """Work until no task is ready or running, then stop: see `Worker.drain`."""
        Worker(self).drain(timeout, fast_forward=fast_forward, inline=inline)

    async def adrain(
        self, timeout: Duration | None = None, *, fast_forward: bool = False, inline: bool = False
    ) -> None:
        await Worker(self).adrain(timeout, fast_forward=fast_forward, inline=inline)

    def close(self, timeout: Duration = lifecycle.GRACE) -> None:
        """Stop claiming, let running tasks end within `timeout`, and give the rest back."""
        Worker(self).close(timeout)

    async def aclose(self, timeout: Duration = lifecycle.GRACE) -> None:
        await Worker(self).aclose(timeout)

    # Pulling

    @blocking
    def reserve(
        self,
        timeout: Duration | None = None,
        *,
        lease: Duration = handlers.LEASE,
        max_stalls: int = handlers.MAX_STALLS,
    ) -> Steps[Job[T] | None]:
        """Wait for one job, to settle yourself. None on timeout. Only `touch` renews its lease."""
        return consumer.reserve(self._config(), timeout, lease, max_stalls)

    def consume(
        self,
        *,
        timeout: Duration | None = None,
        lease: Duration = handlers.LEASE,
        prefetch: Setting = "auto",
        max_stalls: int = handlers.MAX_STALLS,
    ) -> Consumer[T]:
        """The jobs, for `for` or `async for`. Asking for the next acknowledges the last."""
        return Consumer(
            self, timeout=timeout, lease=lease, prefetch=prefetch, max_stalls=max_stalls
        )

    # Events

    def on(self, event: EventName, listener: Listener) -> None:
        """Call `listener`, on another thread, when this happens in this process's worker."""
        self._listeners.add(event, on_its_loop(listener))
        if event == "stats":
            self._tell_worker()

    def off(self, event: EventName, listener: Listener) -> None:
        self._listeners.remove(event, listener)

    def events(self, *names: EventName) -> EventStream:
        """These events, or all, for `async for`. It ends when the worker stops."""
        return EventStream(self._listeners, names)

    apush = awaitable(push)
    asize = awaitable(size)
    astats = awaitable(stats)
    atasks = tasks
    aretry = awaitable(retry)
    apurge = awaitable(purge)
    acancel = awaitable(cancel)
    atenants = awaitable(tenants)
    apause = awaitable(pause)
    aresume = awaitable(resume)
    aconfigure = awaitable(configure)
    asave_schedules = awaitable(save_schedules)
    aunschedule = awaitable(unschedule)
    abind = awaitable(bind)
    aunbind = awaitable(unbind)
    aallow_users = awaitable(allow_users)
    aforbid_users = awaitable(forbid_users)
    areserve = awaitable(reserve)
    aconsume = consume

    def __repr__(self) -> str:
        return f"<Queue {self.name!r}>"
