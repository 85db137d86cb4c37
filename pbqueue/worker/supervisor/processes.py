"""Starting a process that cannot outlive the supervisor, and ending one for certain."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from multiprocessing.connection import Connection as Pipe
from pathlib import Path
from typing import Any

from pbqueue.wire.process import start_thread
from pbqueue.worker.children import handle_signal

PR_SET_PDEATHSIG = 1
PROCESS_TAG = "PBQUEUE_PROCESS"
"""In the environment of a child, and so of the programs that it starts."""
KILL_PATIENCE = 2.0

if sys.platform == "linux":
    # A fork has pbqueue loaded already, which is most of the time that a start takes.
    _Process = multiprocessing.get_context("fork").Process
else:
    _Process = multiprocessing.get_context("spawn").Process


_lifelines: set[int] = set()
"""The supervisor's ends of pipes whose closing kills a child's process group."""


class Process:
    """Runs `main(pipe, *args)`, in a process group of its own."""

    def __init__(self, main: Callable[..., None], *args: Any) -> None:
        self.pipe, far_end = multiprocessing.Pipe()
        watched, self._lifeline = os.pipe()
        _lifelines.add(self._lifeline)
        self._process = _Process(target=_enter, args=(watched, main, far_end, *args))
        with far_end, open(watched):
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

    def kill(self, tag: str = "") -> None:
        """With it go the programs that its handlers run, or those would overlap the retries."""
        if self.status is None:
            with contextlib.suppress(OSError, AttributeError):  # so that it starts no more
                os.kill(self.pid, signal.SIGSTOP)
            kill_programs(self.pid, tag)
            self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.join()
        self._process.close()
        self.pipe.close()
        _lifelines.remove(self._lifeline)
        os.close(self._lifeline)


def _enter(watched: int, main: Callable[..., None], *args: Any) -> None:
    ignore_ctrl_c()
    signal.signal(signal.SIGTERM, lambda *_: None)
    multiprocessing.set_start_method(None, force=True)  # the choice is the user's again
    if sys.platform != "win32":
        os.setsid()  # Ctrl-C reaches the terminal's group, and is for the supervisor to answer
    _die_with_parent(watched)
    main(*args)


def ignore_ctrl_c() -> None:
    """With a handler, since `SIG_IGN` would pass to the programs that handlers start."""
    handle_signal(signal.SIGINT, lambda *_: None, in_forks=signal.default_int_handler)


def _die_with_parent(watched: int) -> None:
    parent = multiprocessing.parent_process()
    assert parent
    if sys.platform == "linux":  # the kernel's way also ends a process that is frozen
        import fcntl

        while _lifelines:
            os.close(_lifelines.pop())
        fcntl.fcntl(watched, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(watched, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent.pid:
            os._exit(1)
    else:

        def follow() -> None:
            parent.join()
            os._exit(1)

        start_thread("orphan", follow)


def kill_programs(pid: int, tag: str) -> None:
    """End all that a child has started, also once it is dead itself, and wait until they have."""
    give_up_at = time.monotonic() + KILL_PATIENCE
    while (programs := _programs_of(pid, tag)) and time.monotonic() < give_up_at:
        for program in programs:
            with contextlib.suppress(OSError):
                os.kill(program, signal.SIGKILL)
        time.sleep(0.005)
    if sys.platform not in ("linux", "win32") and pid != os.getpid():
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def _programs_of(pid: int, tag: str) -> list[int]:
    """Those in its session or with its tag, and their descendants. None without /proc."""
    children, found = defaultdict(list), [pid]
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, ValueError):  # it ended meanwhile, or is not ours
            state, parent, _, session = (
                (folder / "stat").read_bytes().rpartition(b")")[2].split()[:4]
            )
            if state != b"Z" and (one := int(folder.name)) != pid:
                children[int(parent)].append(one)
                if int(session) == pid or (tag and _has_tag(folder, tag)):
                    found.append(one)
    for one in found:
        found += children.pop(one, [])
    return list(set(found) - {pid})


def _has_tag(folder: Path, tag: str) -> bool:
    return f"{PROCESS_TAG}={tag}".encode() in (folder / "environ").read_bytes().split(b"\0")


def reap_orphans(own: Collection[int]) -> None:
    """A container's first process inherits every process whose parent has ended."""
    if sys.platform == "linux":
        with contextlib.suppress(ChildProcessError):
            flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
            while (ended := os.waitid(os.P_ALL, 0, flags)) and ended.si_pid not in own:
                os.waitpid(ended.si_pid, 0)
