"""Starting a process that cannot outlive the supervisor, and ending one for certain."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection as Pipe
from pathlib import Path
from typing import Any

from pbqueue.wire.process import start_thread

PR_SET_PDEATHSIG = 1

if sys.platform == "linux":
    # A fork has pbqueue loaded already, which is most of the time that a start takes.
    _Process = multiprocessing.get_context("fork").Process
else:
    _Process = multiprocessing.get_context("spawn").Process


class Process:
    """Runs `main(pipe, *args)`."""

    def __init__(self, main: Callable[..., None], *args: Any) -> None:
        self.pipe, far_end = multiprocessing.Pipe()
        self._process = _Process(target=_enter, args=(main, far_end, *args))
        with far_end:
            self._process.start()
        self.pid = self._process.pid or 0
        self._hung_up = False

    @property
    def waitables(self) -> list[Pipe | int]:
        """One of these becomes readable at a message, and at the exit."""
        return [self._process.sentinel] if self._hung_up else [self._process.sentinel, self.pipe]

    @property
    def status(self) -> int | None:
        """None while it lives. Minus the signal, if one ended it."""
        return self._process.exitcode

    def is_stopped(self) -> bool:
        """As by SIGSTOP. Only Linux tells."""
        if sys.platform == "linux":
            with contextlib.suppress(ChildProcessError):
                return bool(os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT))
        return False

    def received(self) -> Iterator[Any]:
        try:
            while not self._hung_up and self.pipe.poll():
                yield self.pipe.recv()
        except (EOFError, OSError):
            self._hung_up = True

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):
            self.pipe.send(message)

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        """With it go the programs that its handlers run, or those would overlap the retries."""
        if self.status is None:
            programs = descendants(self.pid)
            self._process.kill()
            kill_all(programs)

    def close(self) -> None:
        self.kill()
        self._process.join()
        self._process.close()
        self.pipe.close()


def _enter(main: Callable[..., None], *args: Any) -> None:
    # Ctrl-C reaches the whole process group, and it is for the supervisor alone to answer.
    # The programs that handlers start inherit the deafness.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)
    multiprocessing.set_start_method(None, force=True)  # the choice is the user's again
    _die_with_parent()
    main(*args)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    if sys.platform == "linux":  # the kernel's way also ends a process that is frozen
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent.pid:
            os._exit(1)
    else:

        def follow() -> None:
            parent.join()
            os._exit(1)

        start_thread("orphan", follow)


def kill_all(pids: list[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def descendants(pid: int) -> list[int]:
    """None are found on a system without /proc."""
    children = defaultdict(list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):  # it ended meanwhile
            parent = stat.read_bytes().rpartition(b")")[2].split()[1]
            children[int(parent)].append(int(stat.parent.name))
    found = children.pop(pid, [])
    for one in found:
        found += children.pop(one, [])
    return found
