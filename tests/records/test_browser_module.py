import re
import subprocess
import sys
from pathlib import Path

import pytest

from pbqueue import Queue
from support import Proxy, until
from support.browser import chromium, js_sdk

DOCS = Path(__file__).parents[2] / "docs"
START = """async ([token, user]) => {
  const { default: PocketBase, BaseAuthStore } = await import("/pocketbase.js");
  const { Tasks } = await import("/pbqueue.js");
  window.pb = new PocketBase("/", new BaseAuthStore());
  pb.authStore.save(token, { id: user, collectionId: "_pb_users_auth_" });
  window.tasks = new Tasks(pb);
  window.codeOf = (promise) => promise.then(() => "ok", (error) => error.code ?? `${error}`);
  window.seen = [];
}"""
STREAM = """(id) => {
  window.copy = [];
  const onOutput = (chunks, first) => copy.splice(first, Infinity, ...chunks.slice(first));
  window.ended = tasks.stream(id, onOutput, { onTrouble: (error) => seen.push(error?.code) });
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    folder = tmp_path_factory.mktemp("public")
    (folder / "pocketbase.js").write_bytes(js_sdk().read_bytes())
    subprocess.run([sys.executable, "-m", "pbqueue", "browser-module", folder], check=True)
    return folder


@pytest.fixture
def proxy(server):
    with Proxy(server) as proxy:
        yield proxy


@pytest.fixture
def visit(browser, public, proxy):
    problems = []
    with browser.new_context() as context:
        context.route(
            "**/*.js", lambda route: route.fulfill(path=public / Path(route.request.url).name)
        )

        def visit(user, token=None):
            page = context.new_page()
            page.on("pageerror", problems.append)
            page.goto(f"{proxy.url}/api/health")
            page.evaluate(START, [token or user.headers["Authorization"], user.id])
            return page

        yield visit
    assert problems == []


def comes_to(page, expression, wanted):
    until(lambda: page.evaluate(expression) == wanted)


def test_the_javascript_in_the_docs_runs(visit, ada):
    text = (DOCS / "browsers.md").read_text()
    exec(re.search(r"```python\n(.*?)```", text, re.S)[1], names := {})
    first, *rest = re.findall(r"```js\n(.*?)```", text, re.S)
    assert "new Tasks(pb)" in first
    program = f"""async () => {{
      const render = (status) => seen.push(status.state), print = (text) => (window.said = text);
      {"".join(rest)}
      return [last.result, seen.at(-1), said];
    }}"""
    with names["reports"].worker():
        assert visit(ada).evaluate(program) == ["The report for 2027-01", "succeeded", "Adding up"]


def test_each_refusal_has_its_own_code(visit, ada, queue, proxy):
    page = visit(ada)

    def push(name="jobs", task="1", page=page):
        return page.evaluate(f"codeOf(tasks.push('{name}', {task}))")

    Queue("other").allow_users()
    assert push() == "closed"
    queue.allow_users(cap=2)
    deep = "JSON.parse('['.repeat(300) + ']'.repeat(300))"
    assert [push(task=task) for task in ("undefined", "1n", "'x'.repeat(2e5)", deep)] == [
        "payload"
    ] * 4
    for status, code in ((429, "busy"), (502, "network"), (404, "network")):
        proxy.once("POST /api/collections/queue_status", status)
        assert push() == code
    assert push(page=visit(ada, ada.headers["Authorization"][:-4] + "AAAA")) == "login"

    double_click = "Promise.all(['2027', { a: 1 }].map((task) => tasks.push('jobs', task)))"
    ids = page.evaluate(double_click)
    assert {task.id: task.task for task in queue.tasks()} == {ids[0]: "2027", ids[1]: {"a": 1}}
    assert push() == "cap"
    page.evaluate("pb.authStore.clear()")
    assert push() == "login"


def test_a_forged_create_event_is_not_believed(visit, ada, queue):
    queue.allow_users()
    first = queue.push(0, owner=ada.id, delay=600)
    page = visit(ada)
    page.evaluate("void tasks.watchAll((status) => seen.push([status.id, status.state]))")
    comes_to(page, "seen", [[first.id, "pending"]])
    forged = {"state": "succeeded", "version": 999, "result": "forged"}
    made = ada.create("queue_status", queue="jobs", owner=ada.id, task=1, **forged)["id"]
    comes_to(page, "seen.slice(1)", [[made, "pending"]])
    queue.reserve(30).fail("no")
    comes_to(page, "seen.at(-1)", [made, "failed"])


def test_a_watch_outlasts_failed_reads_and_a_missed_end(visit, ada, queue, proxy):
    ref = queue.push(1, owner=ada.id)
    job = queue.reserve(30)
    proxy.once("GET /api/realtime", 502)
    page = visit(ada)
    page.evaluate("(id) => { window.ended = tasks.watch(id, (s) => seen.push(s.state)) }", ref.id)
    comes_to(page, "seen", ["running"])
    proxy.mute_streams = True
    job.ack(5)
    failed = proxy.once("GET /api/collections/queue_status", 502, times=2)
    proxy.mute_streams = False
    proxy.cut()
    assert page.evaluate("ended")["result"] == 5
    assert len(failed) == 2
    comes_to(page, "pb.realtime.isConnected", False)


def test_output_comes_whole_and_in_order_and_only_to_its_owner(visit, ada, bob, queue, proxy, api):
    ref = queue.push(1, owner=ada.id)
    job = queue.reserve(30)
    for number in range(210):  # a job that was pulled sends each at once, so these fill a page
        job.emit(number)
    page, stranger = visit(ada), visit(bob)
    stranger.evaluate("pb.collection('queue_output').subscribe('*', (e) => seen.push(e)).then()")
    page.evaluate(STREAM, ref.id)
    comes_to(page, "copy", [*range(210)])

    def half():
        job.emit("withdrawn")
        comes_to(page, "copy.at(-1)", "withdrawn")
        raise ConnectionError

    with pytest.raises(ConnectionError):
        job.step("write", half)
    proxy.mute_streams = True
    job.step("write", job.emit, "a\nb")
    proxy.mute_streams = False
    proxy.once("GET /api/collections/queue_output", 503)
    job.emit({"after": "a gap"})
    whole = [*range(210), "a\nb", {"after": "a gap"}]
    comes_to(page, "copy", whole)
    assert page.evaluate("seen") == ["network", None]
    job.ack()
    assert page.evaluate("ended")["state"] == "succeeded"

    reloaded = visit(ada)
    reloaded.evaluate(STREAM, ref.id)
    assert reloaded.evaluate("ended.then(() => copy)") == whole
    assert stranger.evaluate("(id) => codeOf(tasks.stream(id, seen.push))", ref.id) == "missing"
    assert (stranger.evaluate("seen"), bob.records("queue_output")) == ([], [])
    record = api.records("queue_output")[0]
    assert bob.get(f"/collections/queue_output/records/{record['id']}").status_code == 404
    assert ada.post("/collections/queue_output/records", json=record).status_code == 403
    queue.purge("succeeded")
    assert page.evaluate("(id) => codeOf(tasks.stream(id, () => {}))", ref.id) == "deleted"


def test_a_watch_ends_on_a_signal_a_sign_out_or_an_error_of_its_callback(visit, ada, queue):
    ref, page = queue.push(1, owner=ada.id), visit(ada)
    ends = """async (id) => {
      const stop = new AbortController();
      return [
        await codeOf(tasks.watch(id, () => stop.abort(), { signal: stop.signal })),
        await codeOf(tasks.watch(id, () => { throw new Error("mine") })),
        await codeOf(tasks.stream(null)),
        await codeOf(tasks.watch('" || id != "')),
        await codeOf(tasks.watch(id, () => pb.authStore.clear())),
        await codeOf(tasks.watchAll(() => {})),
      ];
    }"""
    assert page.evaluate(ends, ref.id) == [
        "ok",
        "Error: mine",
        "missing",
        "missing",
        "login",
        "login",
    ]


def test_the_command_spares_another_file(tmp_path):
    (tmp_path / "app.js").write_text("mine")
    command = [sys.executable, "-m", "pbqueue", "browser-module", tmp_path / "app.js"]
    assert "some other file" in subprocess.run(command, capture_output=True, text=True).stderr
    assert (tmp_path / "app.js").read_text() == "mine"
