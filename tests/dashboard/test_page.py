"""The page in a real browser. Its timers are faked, so a refresh comes when a test asks."""

import time

from fastapi import FastAPI
from playwright.sync_api import expect

from pbqueue import Queue, Retry
from pbqueue.dashboard import create_app
from support.pages import enter, refreshed, shows

MARKUP = "<img src=x onerror=alert(1)><b>&amp;\"'#?/%2F"


def test_someone_on_call_logs_in_finds_the_cause_and_retries_it(page, app, serve, server, queue):
    @queue.handler(retry=Retry(2, delay=0))
    def send(task):
        raise ValueError(f"no user {task['id']}") if task else OSError("disk full")

    big, *_ = queue.push_many([{"id": 2**70 + 1, "note": 'a,"b":{'}, {"id": 2}, {}])
    queue.drain(30)
    host = FastAPI()
    host.mount("/ops/queue", app)
    page.goto(serve(host, "/ops/queue").url)

    page.get_by_label("Email").fill(server.email)
    page.get_by_label("Password").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not the login")
    page.get_by_label("Password").fill(server.password)
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="jobs")).to_be_visible()

    page.keyboard.press("/")
    page.keyboard.type(f"{big.id}\n")
    payload = page.locator("[data-key=Payload] pre")
    assert payload.inner_text() == f'{{\n  "id": {2**70 + 1},\n  "note": "a,\\"b\\":{{"\n}}'
    expect(page.locator("[data-key='Latest error']")).to_contain_text("Traceback")
    expect(page.locator("[data-key='Error history'] tbody tr")).to_have_count(2)

    page.get_by_role("link", name="jobs").click()
    expect(page.locator("rect.failed").first).to_be_attached()
    retry = page.get_by_role("row", name="no user *").get_by_role("button")
    retry.click()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    assert queue.stats().failed == 3
    retry.click()
    page.get_by_role("dialog").get_by_role("button", name="Retry these").click()
    expect(page.get_by_role("status")).to_have_text("Retried 2 tasks.")
    assert (queue.stats().ready, queue.stats().failed) == (2, 1)

    page.get_by_role("link", name="ready 2").click()
    page.get_by_role("row", name=big.id).get_by_role("button", name="Cancel task").click()
    page.get_by_role("dialog").get_by_role("button", name="Cancel task").click()
    expect(page.get_by_role("link", name="cancelled 1")).to_be_visible()
    page.get_by_role("link", name="15 min").click()
    expect(page.locator("svg").first.locator("rect.hover")).to_have_count(15)

    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Password")).to_have_value("")
    expect(page.locator("main")).to_be_empty()


def test_text_that_looks_like_markup_stays_text_and_fits_a_phone(
    page, app, serve, connection, fail
):
    def check(times):
        text = page.locator("main").inner_text()
        assert text.count("<img src=x onerror=") >= times, text
        assert page.locator("main img, main b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360

    queue = Queue(MARKUP + "w" * 100, connection=connection)
    (failed,) = fail(queue, MARKUP, payload={MARKUP: "w" * 500})
    queue.schedule(MARKUP, 1, cron="0 3 1 1 *")
    queue.save_schedules()
    queue.push(1)
    job = queue.reserve(30, lease=120)
    job.progress(0.5, MARKUP)
    page.set_viewport_size({"width": 360, "height": 700})

    enter(page, serve, app)
    check(1)
    page.get_by_role("link", name=queue.name).click()
    expect(page.get_by_role("heading", name=queue.name)).to_be_visible()
    check(4)
    page.get_by_role("link", name=failed).first.click()
    expect(page.get_by_role("heading", name="Payload")).to_be_visible()
    check(3)
    page.get_by_role("link", name="Workers").click()
    shows(page, MARKUP, "td.wide")
    check(2)
    page.get_by_role("link", name="Schedules").click()
    expect(page.get_by_role("heading", name="Schedules")).to_be_visible()
    check(2)
    job.ack()


def test_a_refresh_keeps_the_focus_and_the_selection_and_a_hidden_tab_rests(
    page, app, serve, connection, queue
):
    enter(page, serve, app)
    assert "code=" not in page.url
    expect(page.get_by_text("No queues yet")).to_be_visible()
    queue.push(1)
    shows(page, "jobs has no worker")
    page.get_by_role("button", name="Pause", exact=True).focus()
    page.get_by_role("link", name="jobs").evaluate("link => getSelection().selectAllChildren(link)")

    Queue("above", connection=connection).push(1)
    shows(page, "above")
    assert page.evaluate("String(getSelection())") == "jobs"
    page.keyboard.press("Enter")
    expect(page.locator(":focus")).to_have_text("Resume")
    assert [info.paused for info in connection.queues()] == [False, True]

    set_hidden = """hidden => {
        Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(set_hidden, True)
    page.evaluate(
        "() => { const real = fetch; asked = 0; fetch = (...a) => (asked++, real(...a)) }"
    )
    page.clock.run_for(120_000)
    assert page.evaluate("asked") == 0
    page.evaluate(set_hidden, False)
    assert page.evaluate("asked") == 1


def test_it_says_when_a_task_the_triggers_or_the_server_are_gone(page, serve, own_server, own_api):
    connection = own_server.connection()
    Queue("jobs", connection=connection).push(1)
    enter(page, serve, create_app(connection))
    page.get_by_label("Find a task").fill("nosuchtask12345")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No such task")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("link", name="jobs")).to_be_visible()

    triggers = (
        "SELECT name FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'queue_queries'"
    )
    for (name,) in own_api.sql(triggers):
        own_api.sql(f'DROP TRIGGER "{name}"')
    shows(page, "pbqueue import-schema", "#trouble")
    connection.import_schema()
    refreshed(page, lambda wait: expect(page.locator("#trouble")).to_be_empty(timeout=wait))

    own_server.stop()
    shows(page, "PocketBase does not answer", "#trouble")
    expect(page.get_by_role("link", name="jobs")).to_be_visible()
    page.context.clear_cookies()
    refreshed(page, lambda wait: expect(page.get_by_label("Email")).to_be_visible(timeout=wait))


def test_a_workflow_shows_as_a_timeline_with_its_wait_and_its_children(page, app, serve, queue):
    @queue.handler()
    def ingest(task, job):
        job.step(MARKUP, time.sleep, 0.05)
        job.spawn_many("split", Queue("parts"), range(3))
        job.receive("approval", bool)

    ref = queue.push(1)
    ref.send("approval", "perhaps")
    queue.drain(30)
    enter(page, serve, app)
    page.goto(f"{page.url.partition('#')[0]}#/task?id={ref.id}")
    timeline = page.locator("[data-key=Timeline]")
    expect(timeline.locator("td.step")).to_have_text(
        [MARKUP, "split spawn", "waits for the signal 'approval'"]
    )
    starts = [bar.bounding_box()["x"] for bar in timeline.locator("rect").all()]
    assert starts[0] < starts[1] <= starts[2]
    expect(page.locator("[data-key='Signals not received']")).to_contain_text("boolean")
    expect(page.locator("[data-key=Children] tbody")).to_contain_text("partsready3")
    page.locator("[data-key=Children] a.mono").click()
    expect(page.locator("[data-key='Spawned by']")).to_contain_text(ref.id)
