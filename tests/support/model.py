"""What the engine must do, said as simply as possible. A task's state is derived, not stored."""

from dataclasses import dataclass


@dataclass
class Task:
    queue: str
    priority: int
    keep: bool
    key: str | None
    group: str | None
    waits_for: set[str]
    delayed: bool
    expires: bool
    end: str | None = None
    worker: str | None = None
    claim: str | None = None
    cancelled: bool = False
    stalls: int = 0
    place: int | None = None
    """The step in which it became ready. The tasks of one step may be in any order."""


class Model:
    def __init__(self):
        self.tasks = {}
        self.line = []
        """The ids in the order of arrival, where a retry arrives anew."""
        self.step = 0
        self.paused = {}
        self.max_running = {}

    def state(self, name):
        task = self.tasks[name]
        if task.end or task.claim:
            return task.end or "running"
        if task.waits_for:
            return "blocked"
        if task.group and self._first(task.queue, group=task.group) != name:
            return "waiting"
        return "scheduled" if task.delayed else "ready"

    def _first(self, queue, **wanted):
        """The first unfinished task of the queue that has these options."""
        for name in self.line:
            task = self.tasks.get(name)
            if (
                task
                and not task.end
                and task.queue == queue
                and wanted.items() <= vars(task).items()
            ):
                return name
        return None

    def may_follow(self, parents):
        return all(parent in self.tasks for parent in parents)

    def push(self, name, queue, priority=0, keep=False, key=None, group=None, after=(), **times):
        """Returns the id of the task that stands for this push."""
        if key and (holder := self._first(queue, key=key)):
            return holder
        delayed, expires = "delay" in times, "expires" in times
        self.tasks[name] = Task(queue, priority, keep, key, group, set(after), delayed, expires)
        self.line.append(name)
        self._tell_children()
        self.line_up()
        return name

    def line_up(self):
        """Ends a step: what has become ready in it is behind all that was ready before."""
        self.step += 1
        for name, task in self.tasks.items():
            if self.state(name) not in ("ready", "running"):
                task.place = None
            elif task.place is None:
                task.place = self.step

    def claim(self, queue, want, worker, claim, taken):
        """Whether these were the tasks to take."""
        self.line_up()
        here = {name: task for name, task in self.tasks.items() if task.queue == queue}
        if most := self.max_running.get(queue):
            want = min(want, most - sum(bool(task.claim) for task in here.values()))
        ranks = {
            name: (-task.priority, task.place)
            for name, task in here.items()
            if self.state(name) == "ready" and not self.paused.get(queue)
        }
        for name in taken:
            here[name].worker, here[name].claim = worker, claim
        return [ranks.get(name) for name in taken] == sorted(ranks.values())[: max(0, want)]

    def settle(self, name, claim, state, keeps_place=False):
        """Whether the outcome counts."""
        task = self.tasks.get(name)
        if not task or task.claim != claim:
            return False
        task.worker = task.claim = None
        task.place = task.place if keeps_place else None
        if task.cancelled and state != "succeeded":
            state = "cancelled"
        task.delayed = state == "scheduled"
        if state == "succeeded" and not task.keep:
            self.delete(name)
        elif state not in ("ready", "scheduled"):
            self._end(task, state)
        return True

    def stall(self, worker):
        for name, task in self.tasks.items():
            if task.worker == worker:
                task.stalls += 1
                self.settle(name, task.claim, "ready", keeps_place=True)

    def cancel(self, name):
        task = self.tasks.get(name)
        if not task or task.end:
            return 0
        task.cancelled = True
        if not task.claim:
            self._end(task, "cancelled")
        return 1

    def retry(self, name):
        task = self.tasks.get(name)
        if not task or task.end != "failed" or (task.key and self._first(task.queue, key=task.key)):
            return 0
        task.end, task.stalls, task.expires = None, 0, False
        self.line.append(self.line.pop(self.line.index(name)))
        return 1

    def purge(self, name, state):
        if name not in self.tasks or self.state(name) != state or state == "running":
            return 0
        self.delete(name)
        return 1

    def delete(self, name):
        del self.tasks[name]
        self._tell_children()

    def wait_an_hour(self):
        for task in self.tasks.values():
            task.delayed = False
            if task.expires and not (task.end or task.claim):
                self._end(task, "expired")

    def _end(self, task, state):
        task.end = state
        self._tell_children()

    def _tell_children(self):
        """A parent comes before its children, so one pass reaches every descendant."""
        for task in self.tasks.values():
            for parent in list(task.waits_for):
                end = self.tasks[parent].end if parent in self.tasks else "deleted"
                if end == "succeeded":
                    task.waits_for.remove(parent)
                elif end not in (None, "failed"):
                    task.end = task.end or "cancelled"
