import contextlib
import itertools
import os
import signal
import subprocess
import sys
import textwrap


class Programs:
    """Runs real processes in a folder, and kills what is left of them at the end."""

    def __init__(self, folder):
        self.folder = folder
        self._started = []
        self._numbers = itertools.count()

    def write(self, name, source):
        (self.folder / name).write_text(textwrap.dedent(source))
        return name

    def start(self, *arguments, env=None):
        """Start Python with these arguments. `.output()` reads what it has printed so far."""
        log = self.folder / f"output-{next(self._numbers)}.txt"
        with log.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, "-u", *arguments],
                cwd=self.folder,
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        process.output = log.read_text
        self._started.append(process)
        return process

    def lines(self, name):
        """The lines of a file that the programs append to."""
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
