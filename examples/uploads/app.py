"""Upload a text file, watch a Python worker count its words, and see the result.

    python examples/uploads/app.py

This starts a throwaway PocketBase that serves the page, and runs the worker until Ctrl-C.
"""

import contextlib
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from pbqueue import Fail, Job, LocalServer, Queue, RecordEvent

HERE = Path(__file__).resolve().parent
SDK = HERE / "node_modules/pocketbase/dist/pocketbase.es.mjs"
PARTS = 10


def count_words(event: RecordEvent, job: Job) -> None:
    try:
        lines = job.download("file").decode().splitlines()
    except UnicodeDecodeError:
        raise Fail("This is not a text file.") from None  # the user sees the text of a Fail

    words = Counter[str]()
    for part in range(PARTS):
        job.progress(part / PARTS, f"Reading part {part + 1} of {PARTS}")
        words.update(re.findall(r"\w+", " ".join(lines[part::PARTS]).lower()))
        time.sleep(0.2)  # stands for slow work, such as running a model

    summary = {"words": words.total(), "commonest": dict(words.most_common(3))}
    job.update_record(event.collection, event.id, {"summary": summary})  # saved exactly once


def fetch_sdk() -> Path:
    if not SDK.exists():
        npm = shutil.which("npm") or sys.exit("The page needs the JS SDK. Install npm to fetch it.")
        subprocess.run([npm, "install", "--no-audit", "--no-fund"], cwd=HERE, check=True)
    return SDK


def lay_out() -> None:
    """Put the migrations and the pages where PocketBase looks for them."""
    for name in ("pb_migrations", "pb_public"):
        shutil.copytree(HERE / name, name)
    shutil.copy(fetch_sdk(), "pb_public/pocketbase.js")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        lay_out()
        with LocalServer("pb_data") as server:
            connection = server.connection()
            connection.import_schema(enable_batch=True)

            uploads = Queue[RecordEvent]("count-words", connection=connection)
            uploads.bind("uploads", owner="owner")
            uploads.process(concurrency=4)(count_words)

            print(f"Open {server.url} and upload a text file. Ctrl-C stops it.", flush=True)
            uploads.wait()


if __name__ == "__main__":
    main()
