"""A peer's worker in a process of its own, which notes when each handler call began."""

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
        self._notes = Path(self._folder.name, "notes.json")
        spec = json.dumps([peer, address, options, expect, str(self._notes)])
        self.process = subprocess.Popen([sys.executable, "-m", "benchmark.worker", spec])

    def _wait_for(self, path, timeout=300):
        deadline = clock() + timeout
        while not path.exists():
            if self.process.poll() is not None or clock() > deadline:
                raise RuntimeError("The worker ended or hung.")
            threading.Event().wait(0.005)

    def wait_until_warm(self):
        self._wait_for(self._notes.with_suffix(".warm"))

    def stamps(self):
        """When each task first began, by its number. Raises if any ran twice."""
        self._wait_for(self._notes)
        calls, stamps = json.loads(self._notes.read_text())
        if calls != len(stamps):
            raise RuntimeError(f"{calls - len(stamps)} tasks ran twice.")
        return [stamp for _, stamp in sorted(stamps)]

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
    stamps, calls, done = {}, [], threading.Event()

    def hit(n):
        if n == WARM_UP:
            Path(notes).with_suffix(".warm").touch()
        elif not done.is_set():
            calls.append(n)
            stamps.setdefault(n, clock())
            if len(stamps) >= expect:
                done.set()

    def report():
        done.wait()
        threading.Event().wait(0.01)  # for calls that are between their two notes
        part = Path(notes).with_suffix(".part")
        part.write_text(json.dumps([len(calls), list(stamps.items())]))
        part.rename(notes)

    threading.Thread(target=report, daemon=True).start()
    importlib.import_module(f"benchmark.peers.{peer}").work(address, options, hit)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
