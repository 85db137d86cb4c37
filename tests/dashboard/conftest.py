import contextlib
import socket
import threading
import time

import httpx
import pytest
import uvicorn

from pbqueue.dashboard import create_app, logins, recent
from support import until
from support.browser import chromium


class Site(httpx.Client):
    """A client of an app that a real uvicorn serves."""

    def __init__(self, url):
        super().__init__(base_url=url, timeout=60, verify=False, trust_env=False)
        self.url = str(self.base_url).rstrip("/") + "/"

    def log_in(self, email, password):
        return self.post("api/login", json={"email": email, "password": password})

    def enter(self, app):
        """By link, which costs no bcrypt."""
        code = app.login_link(self.url).partition("code=")[2]
        self.post("api/login", json={"link": code}).raise_for_status()
        return self

    def view(self, view, /, **query):
        return self.get(f"api/{view}", params=query).raise_for_status().json()

    def act(self, action, **body):
        return self.post(f"api/{action}", json=body).raise_for_status().json()["count"]


@pytest.fixture
def serve():
    """Serves an ASGI app on loopback, and returns a client of what is under `prefix`."""
    with contextlib.ExitStack() as stack:

        def serve(app, prefix=""):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            until(lambda: server.started)
            site = Site(f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}")
            stack.callback(site.close)
            return site

        yield serve


@pytest.fixture
def app(connection):
    return create_app(connection)


@pytest.fixture
def guest(app, serve):
    return serve(app)


@pytest.fixture
def site(app, guest):
    """Logged in."""
    return guest.enter(app)


@pytest.fixture
def clock(monkeypatch):
    """The dashboard's clock, which stands still but for `clock.skip(seconds)`."""

    class Clock:
        now = time.monotonic()

        def skip(self, seconds):
            self.now += seconds

    clock = Clock()
    for module in (logins, recent):
        monkeypatch.setattr(module, "monotonic", lambda: clock.now)
    return clock


@pytest.fixture
def fail():
    """Gives a queue one failed task for each reason, and returns their ids."""

    def fail(queue, *reasons, payload=None):
        refs = queue.push_many([payload] * len(reasons), priority=1)
        for reason in reasons:
            queue.reserve(30).fail(reason)
        return [ref.id for ref in refs]

    return fail


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, monkeypatch):
    """Fails the test if a script raises or the security policy blocks anything."""
    monkeypatch.setattr("pbqueue.dashboard.app.SHARED_FOR", 0)
    complaints = []
    with browser.new_context(timezone_id="Asia/Kolkata", locale="en-IN") as context:
        page = context.new_page()
        page.on("pageerror", complaints.append)
        page.on("console", lambda said: "Failed to load" in said.text or complaints.append(said))
        page.clock.install()
        yield page
    assert complaints == []
