"""Cancelling, retrying and purging tasks. Actions on many go a page at a time."""

import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

from pbqueue.engine import commands, queues, search, tasks
from pbqueue.engine.calls import FOR_EVER
from pbqueue.engine.queues import Progress
from pbqueue.errors import InvalidOption
from pbqueue.model import options
from pbqueue.model.text import type_and_message
from pbqueue.model.values import ENDED, STATES, State
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

PURGEABLE: list[State] = [state for state in STATES if state != "running"]
UNFINISHED: list[State] = [state for state in STATES if state not in ENDED]


def cancel(session: Session, queue: str, ids: list[str]) -> Steps[int]:
    return commands.run(session, "cancel", queue, {"ids": ids})


def retry(
    session: Session,
    queue: str,
    ids: list[str],
    spread: float = 0,
    states: Sequence[State] = ("failed",),
) -> Steps[int]:
    """A task that a parent has cancelled is always taken."""
    return commands.run(session, "retry", queue, {"delays": _delays(ids, spread), "states": states})


def retry_now(session: Session, queue: str, ids: list[str], spread: float) -> Steps[int]:
    return commands.run(session, "retry_now", queue, {"delays": _delays(ids, spread)})


def _delays(ids: list[str], spread: float) -> dict[str, float]:
    return {task_id: round(random.uniform(0, spread), 3) for task_id in ids}


def retry_from(session: Session, queue: str, task_id: str, step: str) -> Steps[int]:
    """Of a task that has ended in any way. Its dropped children are gone before it starts."""
    params = {"task": task_id, "name": options.name("from_step", step)}
    if not (yield from commands.run(session, "rewind", queue, params)):
        (shown,) = yield from tasks.show(session, [task_id])
        if shown and shown.status.state in ENDED:
            raise InvalidOption(f"Task {task_id} has no step {step!r}. `pbqueue show` lists them.")
        return 0
    return (yield from retry(session, queue, [task_id], states=ENDED))


def _purge(session: Session, queue: str, ids: list[str], state: tasks.Picked | None) -> Steps[int]:
    """The cascade is left for the end, or it would cancel tasks that a later page is to delete."""
    reply = yield from commands.send(session, "purge", queue, {"ids": ids, "state": state})
    yield from commands.follow_through(session, reply._replace(has_follow_ups=False))
    return int(reply.value)


class Selection(NamedTuple):
    """Which of a queue's tasks to act on. Ages count from when a task entered its state."""

    state: tasks.Picked | None
    """None for any that the action can take."""
    limit: int | None = None
    error: str | None = None
    older_than: float | None = None
    newer_than: float | None = None
    filter: dict[str, Any] | None = None
    was_counted: Callable[[str], bool] | None = None
    """Whether a task is among those that someone has agreed to."""

    @classmethod
    def parse(
        cls,
        state: State | None,
        limit: object,
        error: object,
        older_than: object,
        newer_than: object,
        given: Mapping[str, Any] | None = None,
    ) -> Self:
        # Blank text, as from an unset variable, would match every task.
        if error is not None and not (isinstance(error, str) and error.strip()):
            raise options.invalid("error", error, "text to find in the error's type or message")
        return cls(
            None if state is None else tasks.checked_state(state),
            None if limit is None else options.whole("limit", limit, 0, FOR_EVER),
            error,
            options.seconds_or_none("older_than", older_than),
            options.seconds_or_none("newer_than", newer_than),
            search.checked(given or {}),
        )

    def in_backoff(self, now: bool) -> Self:
        """With `now`, the same of the tasks that wait for their next attempt."""
        if now and self.state != "failed":
            raise InvalidOption(
                "now is for the tasks that are in a backoff. Give no state with it."
            )
        return self._replace(state="retrying") if now else self

    def matches(self, task: tasks.Listed) -> bool:
        return (
            (not self.error or self.error.lower() in type_and_message(task.reason).lower())
            and (not self.was_counted or self.was_counted(task.id))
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
    seconds = options.seconds("spread", spread)
    if selection.state == "retrying":
        action = partial(retry_now, session, queue, spread=seconds)
    elif selection.state in ("failed", "cancelled"):
        action = partial(retry, session, queue, spread=seconds, states=[selection.state])
    else:
        raise options.invalid("state", selection.state, "failed or cancelled")
    return for_each_page(session, queue, selection, None if dry_run else action, progress)


def purge_all(
    session: Session, queue: str, selection: Selection, dry_run: bool, progress: Progress | None
) -> Steps[int]:
    if selection.state == "running":
        raise InvalidOption("Running tasks cannot be purged. Cancel them.")
    action = None if dry_run else partial(_purge, session, queue, state=selection.state)
    done = yield from for_each_page(session, queue, selection, action, progress, PURGEABLE)
    if action and done:
        yield from commands.run(session, "purge", queue, {"ids": [], "state": selection.state})
    return done


def cancel_all(
    session: Session, queue: str, selection: Selection, dry_run: bool, progress: Progress | None
) -> Steps[int]:
    if selection.state in ENDED:
        raise InvalidOption(f"Tasks that are {selection.state} have ended already. Purge them.")
    action = None if dry_run else partial(cancel, session, queue)
    return for_each_page(session, queue, selection, action, progress, UNFINISHED)


def pages_of(
    session: Session, queue: str, selection: Selection, any_state: Sequence[State] = ()
) -> tasks.Pages | search.Search:
    """A search misses no task that changes its state meanwhile."""
    reasons = bool(selection.error)
    if selection.state and not selection.filter:
        return tasks.Pages(session, queue, selection.state, reasons=reasons)
    states: Sequence[tasks.Picked] = [selection.state] if selection.state else any_state
    return search.Search(session, queue, states, selection.filter or {}, reasons=reasons)


def for_each_page(
    session: Session,
    queue: str,
    selection: Selection,
    action: Callable[[list[str]], Steps[int]] | None,
    progress: Progress | None = None,
    any_state: Sequence[State] = (),
) -> Steps[int]:
    """Returns how many tasks `action` dealt with; with no action, how many match."""
    pages = pages_of(session, queue, selection, any_state)
    limit = FOR_EVER if selection.limit is None else selection.limit
    # Tasks that enter the state meanwhile, such as those that fail again, are left alone.
    (info,) = yield from queues.infos(session, [queue], stored=True)
    unseen: int = getattr(info, selection.state or "", FOR_EVER)
    done, began = 0, None
    while unseen > 0 and done < limit and (page := (yield from pages.next())):
        began = began or pages.clock
        if selection.state:
            page = [task for task in page if not 0 <= task.age < pages.clock - began - 0.0005]
        ids = [task.id for task in page[:unseen] if selection.matches(task)]
        unseen -= len(page)
        while ids and done < limit:
            now, ids = ids[: limit - done], ids[limit - done :]
            done += (yield from action(now)) if action else len(now)
        if progress:
            progress(done)
    return done
