"""One place in the pool: the supervisor's view of a child, and of those before it."""

import math
import secrets
import signal

from pbqueue.wire.settings import Settings
from pbqueue.worker.claims import renewal_gap
from pbqueue.worker.supervisor import child
from pbqueue.worker.supervisor.logs import log
from pbqueue.worker.supervisor.messages import Beat, Failed, Finished, Logins, Message, Ready, Stuck
from pbqueue.worker.supervisor.plan import Plan
from pbqueue.worker.supervisor.processes import Process

AFTERMATH = 30.0  # past the grace, to store the outcomes and run the shutdown hooks
EXIT = 5.0  # from its last word, for threads that the user's code left running
LEAST_SILENCE = 1.0
LONGEST_STOP = 3.0


class Life:
    """One child, from its start to its exit. Times are on the pool's clock."""

    def __init__(
        self, plan: Plan, now: float, tokens: dict[tuple[str, str], str], skipped: set[str]
    ) -> None:
        """`tokens` holds the latest that any child has renewed. It leaves out `skipped` queues."""
        self._tokens = tokens
        self.tag = secrets.token_hex(6)
        """The start of its worker ids."""
        self.process = Process(child.main, plan, self.tag, tokens, skipped)
        self.started_at = self._heard_at = self._ran_at = now
        self.ready: Ready | None = None
        self.logins: list[Settings] = []
        self.last_word: Finished | Failed | None = None
        self.lingers_on: frozenset[str] = frozenset()
        self.told_to_stop = False
        self.killed_for = ""
        self._grace = plan.grace
        self._stuck = False
        self._end_by = math.inf

    def stop(self, grace: float, now: float) -> None:
        self.told_to_stop = True
        self._end_by = min(self._end_by, now + (grace + AFTERMATH if self.ready else EXIT))
        self.process.send(grace)
        if not self.ready:  # to interrupt an import or a start-up hook
            self.process.terminate()

    def tend(self, now: float) -> bool:
        """Read its messages, and kill it if it hangs. Returns whether it has exited."""
        exited = self.process.status is not None  # asked first, so that no last word is missed
        for message in self.process.received():
            self._hear(message, now)
        if not (exited or self.killed_for) and (reason := self._hanging(now)):
            self.kill(reason)
        return exited

    def kill(self, reason: str) -> None:
        self.killed_for = reason
        self.process.kill(self.tag)

    def _hear(self, message: Message, now: float) -> None:
        self._heard_at = now
        if isinstance(message, Beat):
            self.lingers_on = message.lingers_on
        elif isinstance(message, Ready):
            self.ready = message
            self._end_by += self._grace + AFTERMATH  # if a stop has crossed this message
            log.info("Process %d works on %s", self.process.pid, ", ".join(message.queues))
        elif isinstance(message, Logins):
            self.logins = message.settings
            self._tokens.update(message.renewed_tokens)
        elif isinstance(message, Stuck):
            self._stuck = True
            self._end_by = min(self._end_by, now + self._grace + AFTERMATH)
            log.warning(
                "Process %d has a handler far past its timeout. It ends once its other tasks have",
                self.process.pid,
            )
        elif isinstance(message, Finished | Failed):
            self.last_word = message
            self._end_by = now if self._stuck else now + EXIT

    def _hanging(self, now: float) -> str:
        if now >= self._end_by:
            return "it did not stop in time"
        if not self.process.is_stopped():
            self._ran_at = now
        elif now > self._ran_at + LONGEST_STOP:
            return "it was frozen by a signal"
        if self.ready and not self.last_word:
            # It must be dead before its leases run out, or a retry could overlap with it.
            # They were renewed at most one period before it froze.
            safe = self.ready.shortest_lease - renewal_gap(self.ready.shortest_lease)
            if (silence := now - self._heard_at) > max(safe, LEAST_SILENCE):
                return f"it was frozen for {silence:.1f} s, which is most of its lease"
        return ""

    def fate(self) -> str:
        """How it ended, if it left no last word."""
        status = self.process.status or 0
        if self.killed_for:
            return f"was killed, since {self.killed_for}"
        if status < 0:
            return f"died of signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"


class Slot:
    """Spaces out the starts of the children that follow each other."""

    STEADY_AFTER = 10.0
    FIRST_WAIT = 0.05
    LONGEST_AFTER_DEATH = 0.4
    """Short, since tasks may be the killers, and the healthy ones must not pay for them."""
    LONGEST_AFTER_FAILED_START = 2.0

    def __init__(self) -> None:
        self.life: Life | None = None
        self.lingering: list[Life] = []
        """Earlier children that have reached a limit, and still run long jobs."""
        self.start_at = 0.0
        """Infinite when no child is to follow."""
        self.failed_starts = 0
        self._short_lives = 0

    @property
    def lives(self) -> list[Life]:
        return [*self.lingering, self.life] if self.life else list(self.lingering)

    @property
    def busy_queues(self) -> set[str]:
        return {queue for life in self.lives for queue in life.lingers_on}

    def relieve(self, queues: set[str], now: float) -> None:
        """A long job must not hold up the other queues, for which it may even be waiting.

        So a new child serves those. It leaves out the busy ones, whose `concurrency` still holds.
        """
        life = self.life
        if life and life.lingers_on and not life.told_to_stop and queues - self.busy_queues:
            self.lingering.append(life)
            self.life, self.start_at = None, now

    def start_again(self, ended: Life, now: float) -> float:
        """Returns the wait."""
        steady = ended.ready and now > ended.started_at + self.STEADY_AFTER
        self._short_lives = 0 if steady else min(self._short_lives + 1, 20)
        longest = self.LONGEST_AFTER_DEATH if ended.ready else self.LONGEST_AFTER_FAILED_START
        wait = min(self.FIRST_WAIT * 2.0**self._short_lives, longest)
        self.start_at = now + wait
        return wait
