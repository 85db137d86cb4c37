"""What else ends if some tasks are cancelled or deleted."""

from collections import Counter
from dataclasses import dataclass

from pbqueue.admin.phrases import count, some
from pbqueue.engine import actions, calls
from pbqueue.engine.actions import Selection
from pbqueue.engine.queues import Progress
from pbqueue.engine.tasks import PAGE
from pbqueue.model.values import State
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps, done


@dataclass(frozen=True)
class Consequences:
    ids: frozenset[str]
    """Of those that were asked for."""
    cancelled: dict[str, int]
    """By queue, the others that wait for them or that they have spawned, at any depth."""
    spawners: int
    """How many other tasks have spawned some of them, and may yet join them."""

    @property
    def tasks(self) -> int:
        return len(self.ids)

    def sentence(self, verb: str = "cancels") -> str:
        """Empty if nothing else is touched."""
        said = []
        if total := sum(self.cancelled.values()):
            where = some([f"{tasks:,} in {queue}" for queue, tasks in self.cancelled.items()])
            said.append(f"That also {verb} {count(total, 'dependent task')}: {where}.")
        if self.spawners:
            said.append(f"{count(self.spawners, 'spawning task')} can then get no result to join.")
        return " ".join(said)


def of_ids(session: Session, ids: list[str]) -> Steps[Consequences]:
    seen, spawners, cancelled = set(ids), set[str](), Counter[str]()
    to_read = [(id, "") for id in reversed(ids)]
    while to_read:
        asked, to_read = to_read[-PAGE:][::-1], to_read[:-PAGE]
        rows = yield from calls.query(session, "dependents", params={"tasks": asked})
        to_read += asked[len(rows) :][::-1]
        for (id, _), (spawner, next_after, found) in zip(asked, rows, strict=False):
            spawners.add(spawner)
            to_read += [(id, next_after)] if next_after else []
            for other, queue, is_unfinished, may_have_more in found:
                if other not in seen:
                    seen.add(other)
                    cancelled[queue] += is_unfinished
                    to_read += [(other, "")] if may_have_more else []
    return Consequences(frozenset(ids), dict(+cancelled), len(spawners - seen - {None}))


def of_selection(
    session: Session,
    queue: str,
    selection: Selection,
    any_state: list[State],
    progress: Progress | None = None,
) -> Steps[Consequences]:
    ids: list[str] = []

    def collect(more: list[str]) -> Steps[int]:
        ids.extend(more)
        return done(len(more))

    yield from actions.for_each_page(session, queue, selection, collect, progress, any_state)
    return (yield from of_ids(session, ids))
