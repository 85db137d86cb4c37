"""Graphile Worker, on Node. Tasks go in through its SQL functions."""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import asyncpg

from benchmark.peers import Client

PACKAGE = "graphile-worker@0.18.0"
HOME = Path(sys.prefix, "graphile")
ADD = """SELECT count(*) FROM graphile_worker.add_jobs(array(
    SELECT ('noop', task, NULL, NULL, NULL, NULL, NULL, NULL)::graphile_worker.job_spec
    FROM json_array_elements($1::json) task
))"""


def node():
    found = shutil.which("node")
    version = subprocess.check_output([found, "--version"], text=True) if found else "v0"
    if int(version[1:].split(".")[0]) < 22:
        raise SystemExit("Graphile Worker needs Node 22.18 or later on PATH.")
    return found


def command(*arguments):
    script = shutil.copy(Path(__file__).with_suffix(".mjs"), HOME)
    return [node(), script, json.dumps(arguments)]


@contextlib.asynccontextmanager
async def client(url):
    if not (HOME / "node_modules").exists():
        subprocess.run(["npm", "install", "--silent", "--prefix", HOME, PACKAGE], check=True)
    subprocess.run(command(url), check=True)
    db = await asyncpg.connect(url)
    yield Client(
        push=lambda task: db.execute(ADD, json.dumps([task])),
        bulk=lambda tasks: db.execute(ADD, json.dumps(tasks)),
        left=lambda: db.fetchval("SELECT count(*) FROM graphile_worker._private_jobs"),
        settle=lambda: db.execute("ANALYZE"),
    )
    await db.close()
