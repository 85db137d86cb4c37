"""What the page says and does for someone on call, by itself and mounted under a prefix."""

import re
import time

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect

from pbqueue import Limit, Queue, Retry
from support.engine import LONG_AGO, Engine
from support.pages import refreshed, shows

WORST_CONTRAST = """() => {
  const pixel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  function luminance(layers) {
    for (const color of ["white", ...layers]) (pixel.fillStyle = color), pixel.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pixel.getImageData(0, 0, 1, 1).data].map((value) => value / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  }
  const hasText = (one) => [...one.childNodes].some((n) => n.nodeType === 3 && n.data.trim());
  const all = [...document.body.querySelectorAll("*")];
  return all.filter((one) => hasText(one) && one.checkVisibility()).map((element) => {
    const layers = [];
    for (let one = element; one; one = one.parentElement) {
      layers.unshift(getComputedStyle(one).backgroundColor);
    }
    const ratio = luminance([...layers, getComputedStyle(element).color]) / luminance(layers);
    return [Math.max(ratio, 1 / ratio), element.outerHTML.slice(0, 80)];
  }).sort((a, b) => a[0] - b[0])[0];
}"""


@pytest.fixture
def visit(page, app, serve):
    host = FastAPI()
    host.mount("/ops/queue", app)
    url = serve(host, "/ops/queue").url
    page.goto(app.login_link(url))
    expect(page.get_by_role("heading", name="Queues")).to_be_visible()

    def visit(route):
        page.goto(f"{url}#/{route}")
        page.reload()

    return visit


def click_twice(page, button):
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    for _ in range(2):
        page.mouse.click(box["x"] + box["width"] - 8, box["y"] + box["height"] / 2)
        page.wait_for_timeout(250)


def confirm(page, question):
    expect(page.locator("#confirm")).to_contain_text(question)
    page.locator("#confirm .primary").click()


def test_a_retry_is_counted_afresh_and_takes_no_more_than_was_confirmed(page, visit, queue):
    queue.handler()(lambda task: 1 / 0)

    def fail(count):
        queue.push_many(range(count))
        queue.drain(60)

    fail(255)
    visit("queue?name=jobs")
    button = page.get_by_role("button", name="Retry these")
    expect(button).to_be_visible()
    fail(5)
    button.click()
    expect(page.locator("#confirm")).to_contain_text("Retry 260 tasks with this cause?")
    fail(7)
    confirm(page, "260")
    expect(page.locator("#notice")).to_have_text("Retried 260 tasks.")
    assert queue.stats().failed == 7


def test_a_double_click_acts_once(page, visit, queue, fail):
    fail(queue, "a", "b")
    visit("queue?name=jobs")
    pause = page.get_by_role("button", name="Pause")
    expect(pause).to_be_visible()
    # However slow the machine is, the page is told that each second click came within 300 ms.
    page.evaluate("""() => {
      let clicks = 0;
      const stamp = (value) => ({ value: Math.floor(value / 2) * 5000 + (value % 2) * 300 });
      const retime = (click) => Object.defineProperty(click, "timeStamp", stamp(clicks++));
      addEventListener("click", retime, { capture: true });
    }""")
    click_twice(page, pause)
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    click_twice(page, page.get_by_role("button", name="Retry", exact=True).first)
    expect(page.locator("#notice")).to_have_text("Retried 1 task.")
    (info,) = queue.connection.queues()
    assert (info.paused, info.failed) == (True, 1)


def test_a_hidden_pause_a_dead_lease_and_a_misspelt_queue_show(page, visit, queue, api, connection):
    engine = Engine(connection)
    engine.register("dead", host="h", pid=1, queues={"jobs": 1})
    engine.push()
    engine.claim(worker="dead")
    connection.pause()
    queue.resume()
    api.sql(f"UPDATE queue_locks SET expires = '{LONG_AGO}'")
    shows(page, "each new queue starts paused")
    shows(page, "no worker has taken over", ".status.bad")
    page.get_by_role("button", name="Resume all").click()
    confirm(page, "Resume every queue?")
    expect(page.locator("main")).not_to_contain_text("starts paused")
    visit("queue?name=jbos")
    expect(page.locator("main")).to_contain_text("Did you mean jobs?")


def test_a_cancel_names_what_else_ends_and_a_running_task_is_only_asked(page, visit, queue):
    parent = queue.push(1, keep=True)
    child = Queue("later").push(2, after=[parent])
    job = queue.reserve(30)
    visit("workers")
    page.get_by_role("button", name="Cancel task").click()
    confirm(page, "also cancels 1 dependent task: 1 in later")
    expect(page.locator("#notice")).to_contain_text("Asked the task to stop")
    expect(page.locator("main")).to_contain_text("asked to stop")
    job.release()
    visit(f"task?id={parent.id}")
    page.get_by_role("button", name="Start again").click()
    confirm(page, "start again too")
    expect(page.locator("main h1")).to_contain_text("ready")
    assert child.status().state == "blocked"


def test_a_task_that_succeeds_as_you_watch_is_no_trouble(page, visit, queue):
    ref, job = queue.push(1), queue.reserve(30)
    visit(f"task?id={ref.id}")
    expect(page.locator("[data-key=Attempt] dd")).to_have_text("1")
    job.ack()
    shows(page, "This task has ended")
    expect(page.locator("#trouble")).to_be_empty()
    expect(page.locator(".stale, main button")).to_have_count(0)


def test_the_notice_of_an_outage_closes_and_does_not_outlast_it(page, visit, queue):
    queue.push(1)
    for ending in ("close", "recover"):
        visit("queue?name=jobs")
        pause = page.get_by_role("button", name="Pause")
        expect(pause).to_be_visible()
        page.route("**/api/*", lambda route: route.abort())
        pause.click()
        expect(page.locator("#notice")).to_contain_text("may not have happened")
        if ending == "close":
            page.get_by_role("button", name="Close").click()
            expect(page.locator("#notice")).to_be_empty()
        page.unroute("**/api/*")
    refreshed(
        page,
        lambda wait: expect(page.locator("#notice")).not_to_contain_text("may not", timeout=wait),
    )


def test_a_spent_links_message_is_gone_by_the_logout(page, visit):
    visit("")
    page.evaluate("location.hash = '#/login?code=spent'")
    expect(page.locator("#refusal")).to_be_attached()
    page.wait_for_url("**/#/")
    expect(page.get_by_role("heading", name="Queues")).to_be_visible()
    page.wait_for_load_state("networkidle")
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Email")).to_be_visible()
    expect(page.locator("#refusal")).to_be_empty()


def test_search_tenants_limits_and_retrying_tasks(page, visit, queue):
    queue.handler(retry=Retry(delay=3600))(lambda task: task["missing"])
    queue.push({"to": "ann@example.com"}, tenant="acme", meta={"request": "r 1"})
    queue.drain(30)
    queue.push_many([{}] * 60, tenant="big", delay=600)
    queue.configure(limit="provider")
    for words, rows in (
        ("ANN@", 1),
        ('tenant:acme meta:"request=r 1"', 1),
        ("tenant:big", 50),
        ("bob", 0),
    ):
        page.get_by_label("Find a task").fill(words)
        page.keyboard.press("Enter")
        expect(page.locator("main h1")).to_have_text(f"Search: {words}")
        expect(page.locator("tbody tr")).to_have_count(rows)
    page.go_back()
    page.get_by_role("link", name="Search further").click()
    expect(page.locator("tbody tr")).to_have_count(10)

    visit("queue?name=jobs")
    expect(page.locator("main")).to_contain_text("KeyError: 'missing'")
    page.get_by_role("button", name="Retry now").click()
    confirm(page, "End the backoff of 1 task")
    expect(page.locator("#notice")).to_have_text("Retried 1 task.")
    page.locator("[data-key=big]").get_by_role("button", name="Purge").click()
    confirm(page, "Delete 60 tasks of this tenant?")
    expect(page.locator("#notice")).to_have_text("Deleted 60 tasks.")
    assert (queue.stats().ready, queue.size()) == (1, 1)
    visit("")
    page.locator("[data-key=provider]").get_by_role("button", name="Pause").click()
    expect(page.locator("#notice")).to_have_text("Paused the limit provider.")
    assert Limit("provider").info().paused


def test_times_are_in_the_browsers_zone_and_all_text_has_contrast(page, visit, queue, fail):
    queue.handler()(lambda task: None)
    queue.push(1)
    queue.drain(30)
    (failed,) = fail(queue, "no")
    queue.push(1, tenant="acme")
    queue.reserve(30)
    queue.pause(for_=600)
    Engine(queue.connection).schedule("nightly", time.time() - 100, {"every": 3600})
    visit("queue?name=jobs")
    expect(page.locator(".why")).to_contain_text(re.compile(r"paused until .*\d IST"))
    expect(page.locator("[data-key='Running time']")).to_contain_text("now (IST)")
    expect(page.locator("[data-key='Running time'] .legend")).to_contain_text("p95")
    for route in ("", "queue?name=jobs", f"task?id={failed}", "workers", "schedules"):
        visit(route)
        expect(page.locator("main .card").first).to_be_visible()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            ratio, element = page.evaluate(WORST_CONTRAST)
            assert ratio >= 4.5, (route, scheme, element)
    expect(page.locator("tbody")).to_contain_text(re.compile(r"\d:\d\d:\d\d .* IST"))
