"""Commands that change tasks and queues. Those over many tasks go a page at a time."""

import itertools
import random
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

from pbqueue.engine import calls, reading, working
from pbqueue.engine.calls import FOR_EVER
from pbqueue.errors import InvalidOption
from pbqueue.model import options
from pbqueue.model.cron import Timing
from pbqueue.model.values import State
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Pause, Steps

Progress = Callable[[int], object]
"""Told how many tasks have been dealt with so far."""


def act(session: Session, op: str, queue: str, args: Any = None, payload: str = "") -> Steps[Any]:
    """Run a command and what follows from it. Its own event wakes the queue's workers."""
    value, errands = yield from calls.command(session, op, queue, args, payload)
    yield from reading.catch_up(session, errands)
    return value


def cancel(session: Session, queue: str, ids: list[str]) -> Steps[int]:
    return act(session, "cancel", queue, {"ids": ids})


def retry(session: Session, queue: str, ids: list[str], spread: float = 0) -> Steps[int]:
    delays = {task_id: round(random.uniform(0, spread), 3) for task_id in ids}
    return act(session, "retry", queue, delays)


def purge(session: Session, queue: str, ids: list[str], state: State) -> Steps[int]:
    return act(session, "purge", queue, {"ids": ids, "state": state})


class Selection(NamedTuple):
    """Which of a queue's tasks to act on. Ages count from when a task entered its state."""

    state: State
    limit: int | None = None
    error: str | None = None
    older_than: float | None = None
    newer_than: float | None = None

    @classmethod
    def parse(
        cls, state: State, limit: object, error: object, older_than: object, newer_than: object
    ) -> "Selection":
        # Blank text, as from an unset variable, would match every task.
        if error is not None and not (isinstance(error, str) and error.strip()):
            raise options.invalid("error", error, "text to find in the reason")
        return cls(
            reading.checked_state(state),
            None if limit is None else options.whole("limit", limit, 0, FOR_EVER),
            error,
            options.seconds_or_none("older_than", older_than),
            options.seconds_or_none("newer_than", newer_than),
        )

    def matches(self, task: reading.Listed) -> bool:
        return (
            (self.error or "").lower() in task.reason.lower()
            and task.age >= (self.older_than or -FOR_EVER)
            and (self.newer_than is None or task.age <= self.newer_than)
        )


def retry_all(
    session: Session,
    queue: str,
    selection: Selection,
    spread: object,
    dry_run: bool,
    progress: Progress | None,
) -> Steps[int]:
    action = partial(retry, session, queue, spread=options.seconds("spread", spread))
    return for_each_page(session, queue, selection, None if dry_run else action, progress)


def purge_all(
    session: Session, queue: str, selection: Selection, dry_run: bool, progress: Progress | None
) -> Steps[int]:
    if selection.state == "running":
        raise InvalidOption("Running tasks cannot be purged. Cancel them.")
    action = partial(purge, session, queue, state=selection.state)
    return for_each_page(session, queue, selection, None if dry_run else action, progress)


def for_each_page(
    session: Session,
    queue: str,
    selection: Selection,
    action: Callable[[list[str]], Steps[int]] | None,
    progress: Progress | None = None,
) -> Steps[int]:
    """Returns how many tasks `action` dealt with; with no action, how many match."""
    pages = reading.Pages(session, queue, selection.state, reasons=bool(selection.error))
    limit = FOR_EVER if selection.limit is None else selection.limit
    # Tasks that enter the state meanwhile, such as those that fail again, are left alone.
    unseen: int = getattr((yield from reading.stats(session, queue)), selection.state)
    done = 0
    while unseen > 0 and done < limit and (page := (yield from pages.next())):
        ids = [task.id for task in page[:unseen] if selection.matches(task)]
        unseen -= len(page)
        while ids and done < limit:
            now, ids = ids[: limit - done], ids[limit - done :]
            done += (yield from action(now)) if action else len(now)
        if progress:
            progress(done)
    return done


def pause(session: Session, queue: str, for_: object) -> Steps[None]:
    seconds = options.seconds_or_none("for_", for_, least=0.001)
    return act(session, "pause", queue, FOR_EVER if seconds is None else seconds)


def resume(session: Session, queue: str) -> Steps[None]:
    return act(session, "pause", queue, 0)


def configure(session: Session, queue: str, given: dict[str, Any]) -> Steps[None]:
    if not given or given.keys() - {"max_running", "rate"}:
        raise InvalidOption("configure takes max_running, rate or both. None lifts a limit.")
    if given.get("max_running") is not None:
        options.whole("max_running", given["max_running"], 1, 1_000_000)
    if given.get("rate") is not None:
        given = given | options.Rate.parse(given["rate"])._asdict()
    return act(session, "configure", queue, given)


class Schedule(NamedTuple):
    timing: Timing
    payload: str
    options: dict[str, Any]

    @classmethod
    def of(cls, timing: Timing, payload: str, checked: dict[str, Any]) -> "Schedule":
        if checked.keys() & {"run_at", "expires_at", "after", "owner"}:
            raise InvalidOption(
                "A schedule takes no run_at, after or owner, and expires in seconds."
            )
        return cls(timing, payload, checked)


def save_schedules(
    session: Session, queue: str, unsaved: dict[str, Schedule], **how: Any
) -> Steps[None]:
    """Each leaves `unsaved` once it is stored."""
    for name, schedule in list(unsaved.items()):
        clock = (yield from calls.query(session, "ping", **how))["clock"]
        args = {
            "name": name,
            "timing": asdict(schedule.timing),
            "next_at": schedule.timing.next_after(clock),
            "options": schedule.options,
        }
        yield from calls.command(session, "schedule", queue, args, schedule.payload, **how)
        if unsaved.get(name) is schedule:
            del unsaved[name]


def maintain(session: Session, progress: Progress | None = None) -> Steps[None]:
    """All that workers do unasked, schedules aside: reap, promote, expire and sweep."""
    for steps in itertools.count(1):
        step = yield from working.upkeep(session, {"reap": True, "sweep": True})
        yield from step.errands.run(session)
        if progress:
            progress(steps)
        if step.more or step.sweep_in <= -1 or step.errands.news:
            continue
        if not step.reap_in:
            return
        yield Pause(step.reap_in)
