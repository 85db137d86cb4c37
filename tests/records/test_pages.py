import re
import runpy
import shutil
import signal
from pathlib import Path

import pytest

from pbqueue import Queue
from support import until
from support.browser import chromium

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
WATCH_THE_BAR = """
window.positions = new Set();
new MutationObserver(() => positions.add(document.querySelector("progress").value))
  .observe(document.querySelector("ul"), { childList: true });
"""


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("npm"):
        pytest.skip("npm is not installed, so PocketBase's JS SDK cannot be fetched")
    with chromium() as browser:
        yield browser


@pytest.fixture
def uploads_url(programs, browser):
    app = programs.start(EXAMPLES / "uploads/app.py")
    until(lambda: "Open http" in app.output() or app.poll() is not None, 90)
    assert app.poll() is None, app.output()
    yield re.search(r"Open (\S+)", app.output())[1]
    app.send_signal(signal.SIGINT)
    assert app.wait(60) == 0, app.output()


def sign_in(browser, url, name, problems):
    page = browser.new_context().new_page()
    page.on("pageerror", problems.append)
    page.goto(url)
    page.fill("[name=email]", f"{name}@example.com")
    page.fill("[name=password]", "1234567890")
    page.click("button")
    page.wait_for_selector("main")
    return page


def upload(page, name, content):
    page.set_input_files("#file", {"name": name, "mimeType": "text/plain", "buffer": content})


def test_an_upload_moves_a_bar_to_its_result_and_a_second_user_sees_nothing(uploads_url, browser):
    problems = []
    ada, bob = (sign_in(browser, uploads_url, name, problems) for name in ("ada", "bob"))
    ada.evaluate(WATCH_THE_BAR)
    upload(ada, "<b>poem.txt", b"a rose is a rose\nis a rose, a\n")
    ada.wait_for_selector("[data-state=succeeded] :text('9 words, a × 4, rose × 3, is × 2')")  # noqa: RUF001
    assert ada.inner_text("li strong") == "<b>poem.txt"
    positions = ada.evaluate("[...positions]")
    assert positions == sorted(positions) and 0 < positions[1] < positions[-1] == 1

    upload(bob, "picture.png", b"\xff\xd8")
    bob.wait_for_selector("[data-state=failed] :text('This is not a text file.')")
    assert bob.locator("li strong").all_inner_texts() == ["picture.png"]

    later = sign_in(browser, uploads_url, "ada", problems)
    later.wait_for_selector("[data-state=succeeded]")
    assert later.inner_text("ul") == ada.inner_text("ul")
    assert later.locator("li").count() == 1
    assert problems == []


def test_the_javascript_in_the_docs_pushes_and_watches(browser, server, ada):
    runpy.run_path(str(EXAMPLES / "uploads/app.py"))["fetch_sdk"]()
    blocks = re.findall(r"```js\n(.*?)```", (ROOT / "docs/browsers.md").read_text(), re.S)
    reports = Queue("reports")
    reports.allow_users()
    reports.process()(lambda task: f"The report for {task['month']}")

    page = browser.new_page()
    page.goto(f"{server.url}/api/health")
    page.add_script_tag(path=EXAMPLES / "uploads/node_modules/pocketbase/dist/pocketbase.umd.js")
    program = f"""async ([token, user]) => {{
      const pb = new PocketBase("/");
      pb.authStore.save(token, {{ id: user }});
      const render = (status) => (window.shown = status);
      {"".join(blocks)}
    }}"""
    page.evaluate(program, [ada.headers["Authorization"], ada.id])
    assert until(lambda: page.evaluate("window.shown?.result")) == "The report for 2027-01"
    page.close()
