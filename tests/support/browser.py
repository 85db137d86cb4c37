import contextlib
import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

UPLOADS = Path(__file__).parents[2] / "examples/uploads"


def js_sdk():
    """The file of PocketBase's JS SDK, which the upload example fetches."""
    if not shutil.which("npm"):
        pytest.skip("npm is not installed, so PocketBase's JS SDK cannot be fetched")
    with (UPLOADS / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # other test processes want it too
        fetch = [sys.executable, "-c", "import app; print(app.fetch_sdk())"]
        return Path(subprocess.check_output(fetch, cwd=UPLOADS, text=True).splitlines()[-1])


@contextlib.contextmanager
def chromium():
    """A Playwright browser on the machine's own Chromium. Skips the test if there is none."""
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("Chromium is not installed, so the pages are not tested in a browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        with contextlib.closing(browser):
            yield browser
