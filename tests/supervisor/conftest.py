import textwrap

import psutil
import pytest

PRELUDE = """
import os, signal, time
from pathlib import Path
from pbqueue import *

def note(name, text=""):
    with open(name, "a") as file:
        file.write(f"{os.getpid()} {text}\\n")

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)

jobs = Queue("jobs")
"""


class Project:
    """A folder with a `tasks.py`, whose handlers `note` what they do in files."""

    def __init__(self, programs):
        self.programs = programs
        self.folder = programs.folder

    def write(self, source, name="tasks.py"):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        self.programs.write(name, PRELUDE + textwrap.dedent(source))

    def work(self, *arguments, env=None):
        """With -P, as under the installed command, the folder is not on the path by itself."""
        return self.programs.start("-P", "-m", "pbqueue", "worker", *arguments, env=env)

    def finish(self, *arguments, status=0, env=None):
        worker = self.work(*arguments, env=env)
        assert worker.wait(60) == status, worker.output()
        return worker.output()

    def pids(self, name):
        return [int(line.split()[0]) for line in self.programs.lines(name)]

    def notes(self, name):
        return [line.partition(" ")[2] for line in self.programs.lines(name)]

    def is_gone(self, pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def touch(self, name):
        (self.folder / name).touch()


@pytest.fixture
def project(programs, server):
    return Project(programs)
