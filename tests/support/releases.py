"""Other releases of pbqueue: the one that was really released, and made-up later ones."""

import io
import subprocess
import tarfile
from pathlib import Path

from pbqueue.engine import source
from pbqueue.engine.install.build import compile_build

FORMAT_1 = "abfb3b5"


def later_build(more_sql="", release="9.0.0", **more_migrations):
    """This engine with more definitions and migrations, as a later release would have it."""
    names = source.file_names("migrations")
    migrations = {name: source.read("migrations", name) for name in names}
    for number, (name, sql) in enumerate(more_migrations.items(), 900):
        migrations[f"{number}_{name}.sql"] = sql
    return compile_build(f"{source.engine_text()}\n{more_sql}", migrations, release)


def unpack(commit, folder):
    """A commit's files. With the folder on PYTHONPATH, a program uses that release."""
    command = ["git", "archive", commit, "pbqueue", "schema", "docs", "README.md"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if done.returncode:
        raise LookupError(f"needs a clone that has the commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return folder
