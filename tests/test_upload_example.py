"""examples/uploads, in Chromium."""

import io
import re
import runpy
import signal
import tarfile

import psutil
import pytest
from playwright.sync_api import expect

from pbqueue import Connection, Queue
from support import until
from support.browser import UPLOADS, chromium, js_sdk

expect.set_options(timeout=30_000)


@pytest.fixture
def app(programs):
    js_sdk()
    app = programs.start(UPLOADS / "app.py")
    until(lambda: "Open http" in app.output() or app.poll() is not None, 90)
    assert app.poll() is None, app.output()
    app.url = re.search(r"Open (\S+)", app.output())[1]
    (worker,) = [one for one in psutil.Process(app.pid).children() if "worker" in one.cmdline()]
    login = {name: worker.environ()[f"POCKETBASE_{name.upper()}"] for name in ("email", "password")}
    app.connection = Connection(app.url, **login)
    yield app
    app.send_signal(signal.SIGINT)
    assert app.wait(60) == 0, app.output()


@pytest.fixture
def page(app):
    problems = []
    with chromium() as browser:
        page = browser.new_page()
        page.on("pageerror", problems.append)
        page.goto(app.url)
        yield page
    assert problems == []


def log_in(page, name, button="#sign-up"):
    page.fill("[name=email]", f"{name}@example.com")
    page.fill("[name=password]", "1234567890")
    page.click(button)


def upload(page, name, content):
    expect(page.locator("main")).to_be_visible()
    page.set_input_files("#file", {"name": name, "mimeType": "text/plain", "buffer": content})


def test_an_upload_is_counted_approved_and_answered_though_the_worker_is_killed(app, page):
    log_in(page, "ada")
    upload(page, "<b>poem.txt", b"\xef\xbb\xbf" + b"a rose is a rose\r\nis a rose, a\n" * 1000)
    expect(page.locator("li")).to_contain_text("9,000 words<b>poem.txt")
    page.reload()
    page.get_by_role("button", name="Yes").click()
    answer = page.locator(".answer")
    expect(answer).to_contain_text("This text is mostly")

    (run,) = Queue("summarise", connection=app.connection).tasks()
    (worker,) = app.connection.workers()
    psutil.Process(worker.pid).kill()
    page.evaluate("""() => {
      window.texts = [];
      const answer = document.querySelector(".answer");
      const note = () => texts.push(answer.textContent);
      new MutationObserver(note).observe(answer, { childList: true });
    }""")
    expect(page.locator("[data-state=succeeded]")).to_contain_text("for each of them.")
    whole, texts = answer.inner_text(), page.evaluate("texts")
    assert whole == runpy.run_path(UPLOADS / "model.py")["ANSWER"].format("a, rose, is")
    assert all(map(whole.startswith, texts)) and len(set(texts)) > 3
    assert app.output().count("The model was asked") == 2
    ref = Queue("summarise", connection=app.connection).get(run.id)
    assert [child.state for child in ref.children()] == ["succeeded"] * 5
    assert app.connection.totals()["count_words"].started == 5

    page.click("#sign-out")
    log_in(page, "ada")
    expect(page.get_by_role("alert")).to_contain_text("email: ")
    log_in(page, "bob")
    upload(page, "huge.txt", b"x" * 1_000_001)
    expect(page.get_by_role("alert")).to_contain_text("over the limit")
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        tar.addfile(tarfile.TarInfo("empty.txt"))
    upload(page, "notes.tar", archive.getvalue())
    expect(page.locator("[data-state=failed]")).to_contain_text("no UTF-8 text")
    statuses = app.connection.client().collection("queue_status")
    for status in statuses.get_full_list():
        statuses.delete(status.id)
    page.reload()
    expect(page.locator("[data-state=failed]")).to_contain_text("no UTF-8 text")

    held = []
    page.route("**/uploads/records", lambda route: held.append(route), times=1)
    upload(page, "one.txt", b"one")
    expect(page.locator("#sending")).to_have_text("Sending one.txt…")
    until(lambda: page.wait_for_timeout(10) or held)[0].continue_()
    page.get_by_role("button", name="No").click()
    expect(page.locator("li").first).to_contain_text("No summary was asked for.")
    expect(page.locator(".words")).to_have_text(["1 word", ""])
    page.context.set_offline(True)
    expect(page.locator("#trouble")).to_be_visible()


@pytest.mark.parametrize(
    ("text", "words", "different"),
    [
        ("I don't think it's a well-known fact, but we can't pay $3.50.", 12, 12),
        ("हिन्दी एक भाषा है।", 4, 4),
        ("Cafe\u0301 café, (CAFÉ) - 1\u20142", 5, 3),
    ],
)
def test_words_are_counted_as_a_reader_would(text, words, different):
    counts = runpy.run_path(UPLOADS / "words.py")["count"](text)
    assert (counts.total(), len(counts)) == (words, different)
