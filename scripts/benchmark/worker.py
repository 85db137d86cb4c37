"""A peer's worker in a process of its own, which notes when each handler call began."""

import array
import contextlib
import importlib
import json
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil

from benchmark.figures import clock

WARM_UP = -1


class Worker(contextlib.AbstractContextManager):
    def __init__(self, peer, address, options, expect):
        self._folder = tempfile.TemporaryDirectory()
        self._notes = Path(self._folder.name, "notes")
        spec = [address, options, expect, str(self._notes)]
        module = importlib.import_module(f"benchmark.peers.{peer}")
        own = [sys.executable, "-m", "benchmark.worker", json.dumps([peer, *spec])]
        self.process = subprocess.Popen(own if hasattr(module, "work") else module.command(*spec))

    def _wait_for(self, path, timeout=300):
        deadline = clock() + timeout
        while not path.exists():
            if self.process.poll() is not None or clock() > deadline:
                raise RuntimeError("The worker ended or hung.")
            threading.Event().wait(0.02)

    def wait_until_warm(self):
        self._wait_for(self._notes.with_suffix(".warm"))

    def stamps(self):
        """When each of the expected calls began. Raises if a task ran twice."""
        self._wait_for(self._notes)
        stamps = array.array("d", self._notes.read_bytes())
        if not all(stamps):
            raise RuntimeError(f"{stamps.count(0)} tasks ran twice.")
        return stamps

    def rate(self):
        stamps = self.stamps()
        return len(stamps) / (max(stamps) - min(stamps))

    @property
    def mebibytes(self):
        return psutil.Process(self.process.pid).memory_info().rss / 2**20

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._folder.cleanup()


def main(peer, address, options, expect, notes):
    """A second call for one task leaves a zero among the stamps."""
    numbers, times, done = array.array("q"), array.array("d"), threading.Event()

    def hit(n):
        if n == WARM_UP:
            Path(notes).with_suffix(".warm").touch()
            return
        numbers.append(n)
        times.append(clock())
        if len(times) == expect:
            done.set()

    def report():
        while not done.wait(1) and len(times) < expect:
            pass
        threading.Event().wait(0.01)  # for calls that are between their two notes
        seen, stamps = bytearray(max(numbers) + 1), array.array("d")
        for n, at in zip(numbers[:expect], times, strict=False):
            stamps.append(0 if seen[n] else at)
            seen[n] = True
        part = Path(notes).with_suffix(".part")
        part.write_bytes(stamps)
        part.rename(notes)

    threading.Thread(target=report, daemon=True).start()
    importlib.import_module(f"benchmark.peers.{peer}").work(address, options, hit)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
