"""Driving the dashboard in a browser whose timers are faked."""

import contextlib

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


def enter(page, serve, app):
    page.goto(app.login_link(serve(app).url))
    expect(page.get_by_role("heading", name="Queues")).to_be_visible()


def refreshed(page, expectation):
    """Let the page's time pass until it has polled and `expectation(timeout)` holds."""
    for wait in (200, 500, 1000, 2000, 4000, 8000, 8000):
        page.clock.fast_forward(5000)
        with contextlib.suppress(AssertionError):
            return expectation(wait)
    return expectation(30_000)


def shows(page, text, where="main"):
    refreshed(page, lambda wait: expect(page.locator(where)).to_contain_text(text, timeout=wait))
