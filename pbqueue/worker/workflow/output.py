"""What a job emits, on its way to the server.

A reader's copy must end up as if the handler had run once. So a stored step's chunks stand, and
the others only while the next run emits the same ones in order. The rest are withdrawn.
"""

import hashlib
import itertools
import math
import threading
from collections import deque
from collections.abc import Iterable

from pbqueue.engine import output
from pbqueue.engine.calls import CALL_BYTES, wire_size
from pbqueue.engine.output import OUTSIDE_STEPS, Record
from pbqueue.errors import RequestTooLarge
from pbqueue.wire.calls import Refused
from pbqueue.wire.server import dump
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps
from pbqueue.worker.claims import ClaimedTask

CHUNKS_PER_RECORD = 5000
RANGES_PER_RECORD = 20_000
_WITHDRAWAL = "withdrawal"


def _digest(text: str) -> str:
    """The owner can read the records, and is not told the names of the steps."""
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


class Output:
    def __init__(self, task: ClaimedTask) -> None:
        self._task = task
        self._lock = threading.Lock()
        self.end = 0
        """The position of the next chunk."""
        self._unsent: deque[tuple[str, str]] = deque()
        """Each chunk with its step's digest."""
        self.unsent_bytes = 0
        self._sending: Record | None = None
        """It is repeated as it is, by whoever comes first."""
        self._to_repeat: deque[tuple[int, str, str]] = deque()
        """What earlier runs have emitted outside stored steps: position, step and digest."""
        self._unfinished: set[str] = set()
        self._to_withdraw: list[int] = []
        self.sent_at = -math.inf

    def load(self, stored_steps: Iterable[str]) -> Steps[None]:
        stand, to_repeat = set(map(_digest, stored_steps)), {}
        while True:
            page = yield from output.read(self._task.queue.session, self._task.id, self.end)
            for record in (record for record in page.records if record.position >= self.end):
                steps = (step for step, count in record.steps for _ in range(count))
                chunks = record.chunks.split("\n")
                for position, step, chunk in zip(itertools.count(record.position), steps, chunks):
                    if step not in stand:
                        to_repeat[position] = position, step, _digest(chunk)
                for position in record.withdrawn_positions():
                    to_repeat.pop(position, None)
                self.end = record.end
            if not page.has_more:
                self._to_repeat = deque(to_repeat.values())
                self._unfinished = {step for _, step, _ in self._to_repeat}
                return

    def add(self, chunk: str, step: str | None) -> int:
        """Returns its position, which is an old one if an earlier run has emitted it."""
        label = OUTSIDE_STEPS if step is None else _digest(step)
        with self._lock:
            if self._to_repeat and self._to_repeat[0][1:] == (label, _digest(chunk)):
                return self._to_repeat.popleft()[0]
            self._give_up_repeating()
            self._withdraw()
            return self._append(chunk, label)

    def end_step(self, step: str) -> None:
        """Before its checkpoint, after which all chunks under its name stand."""
        label = _digest(step)
        with self._lock:
            if label in self._unfinished and any(one[1] == label for one in self._to_repeat):
                self._give_up_repeating()
            self._withdraw()

    def abandon(self, positions: list[int]) -> None:
        """They stay readable until something takes their place."""
        with self._lock:
            self._to_withdraw += positions

    def finish(self) -> None:
        with self._lock:
            self._give_up_repeating()
            self._withdraw()

    def _give_up_repeating(self) -> None:
        self._to_withdraw += (position for position, _, _ in self._to_repeat)
        self._to_repeat.clear()

    def _withdraw(self) -> None:
        ranges: list[list[int]] = []
        for position in sorted(self._to_withdraw):
            if ranges and ranges[-1][1] == position:
                ranges[-1][1] += 1
            else:
                ranges.append([position, position + 1])
        for first in range(0, len(ranges), RANGES_PER_RECORD):
            self._append(dump(ranges[first : first + RANGES_PER_RECORD]), _WITHDRAWAL)
        self._to_withdraw.clear()

    def _append(self, text: str, step: str) -> int:
        self._unsent.append((text, step))
        self.unsent_bytes += len(text)
        self.end += 1
        return self.end - 1

    # Sending, from the job's threads and from the control thread.

    @property
    def has_unsent(self) -> bool:
        return self._task.is_open and bool(self._unsent or self._sending)

    def flush(self) -> Steps[None]:
        """All that has been emitted so far."""
        end = self.end
        while (record := self._next_record()) and record.position < end:
            yield from self._send(self._task.queue.session, record)

    def send_some(self, session: Session) -> Steps[bool]:
        """An error is left for the job's own `flush` to meet."""
        try:
            if self._task.is_open and (record := self._next_record()):
                yield from self._send(session, record)
        except (Refused, RequestTooLarge):
            return False
        return self.has_unsent

    def _send(self, session: Session, record: Record) -> Steps[None]:
        task = self._task
        fence = {"task": task.id, "claim": task.claim.id}
        yield from output.append(session, fence, task.details.owner, record)
        with self._lock:
            if self._sending is record:
                self._sending = None

    def _next_record(self) -> Record | None:
        with self._lock:
            if self._unsent and not self._sending:
                self._sending = self._take_record(self.end - len(self._unsent))
            return self._sending

    def _take_record(self, position: int) -> Record:
        taken = [self._unsent.popleft()]
        size = wire_size(taken[0][0])
        while self._unsent and len(taken) < CHUNKS_PER_RECORD:
            text, step = self._unsent[0]
            size += wire_size(text) + 40
            if size > CALL_BYTES or _WITHDRAWAL in (step, taken[0][1]):
                break
            taken.append(self._unsent.popleft())
        self.unsent_bytes -= sum(len(text) for text, _ in taken)
        if taken[0][1] == _WITHDRAWAL:
            return Record(position, [], "", withdrawn=taken[0][0])
        runs = itertools.groupby(step for _, step in taken)
        steps = [(step, len(list(same))) for step, same in runs]
        return Record(position, steps, "\n".join(text for text, _ in taken))
