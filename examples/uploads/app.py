"""Upload a text file, approve its summary, and watch the answer stream in.

    python examples/uploads/app.py

This starts a throwaway PocketBase that serves the page, a stand-in for a language model, and a
worker. The workflow is in tasks.py. Kill the worker's process at any time: the run carries on.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import model

from pbqueue import LocalServer, Queue

HERE = Path(__file__).resolve().parent
SDK = HERE / "node_modules/pocketbase/dist/pocketbase.es.mjs"
PBQUEUE = [sys.executable, "-m", "pbqueue"]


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
    subprocess.run([*PBQUEUE, "browser-module"], check=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        lay_out()
        with LocalServer("pb_data") as server, model.serve() as model_url:
            connection = server.connection()
            connection.import_schema(enable_batch=True)
            Queue("summarise", connection=connection).bind("uploads", owner="owner")
            Queue("decide", connection=connection).allow_users()

            environment = os.environ | server.environment | {"MODEL_URL": model_url}
            worker = subprocess.Popen([*PBQUEUE, "worker", "tasks"], cwd=HERE, env=environment)
            print(f"Open {server.url} and upload a text file. Ctrl-C stops it.", flush=True)
            try:
                worker.wait()
            except KeyboardInterrupt:
                worker.terminate()
                worker.wait()


if __name__ == "__main__":
    main()
