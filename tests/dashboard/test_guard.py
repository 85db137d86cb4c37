import mimetypes

import pytest
from fastapi import FastAPI

from pbqueue import InvalidOption
from pbqueue.dashboard import create_app

PAUSE = {"queue": "jobs"}


def test_requests_from_other_sites_are_refused_even_with_a_session(site, queue):
    queue.push(1)
    for headers in [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ]:
        assert site.post("api/pause", json=PAUSE, headers=headers).status_code == 403
        assert site.post("api/login", json={}, headers=headers).status_code == 403
        assert site.get("api/queues", headers=headers).status_code == 403
    assert not queue.connection.queues()[0].paused
    assert site.post("api/pause", json=PAUSE, headers={"Origin": site.url[:-1]}).is_success


def test_a_link_on_another_site_may_lead_to_the_page_and_nowhere_else(site):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert site.get("", headers=link).is_success
    assert site.get("", headers=link | {"Sec-Fetch-Dest": "iframe"}).status_code == 403
    assert site.get("metrics", headers=link).status_code == 403


def test_a_body_must_be_small_json(site):
    form = site.post("api/pause", content='{"queue": null}', headers={"Content-Type": "text/plain"})
    assert form.status_code == 415
    assert site.post("api/login", json={"password": "x" * 20_000}).status_code == 413


def test_it_answers_to_addresses_localhost_and_the_names_that_it_was_given(serve, connection):
    site = serve(create_app(connection, hosts=["Ops.example"]))

    def status(host):
        return site.get("", headers={"Host": host}).status_code

    assert set(map(status, ["localhost:1", "[::1]:8091", "127.0.0.1", "ops.EXAMPLE"])) == {200}
    foreign = ["other.example", "localhost.other.example", "127.0.0.1.example", "localhost:99999"]
    assert set(map(status, [*foreign, "other.example@localhost"])) == {403}
    assert "--allow-host" in site.get("", headers={"Host": "other.example"}).text


def test_every_answer_carries_the_safety_headers(guest):
    for path in ("", "static/main.js", "api/queues", "metrics", "nothing"):
        headers = guest.get(path).headers
        assert headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert (headers["Cache-Control"], headers["X-Content-Type-Options"]) == (
            "no-store",
            "nosniff",
        )


def test_behind_https_the_cookie_is_secure(app, guest):
    code = app.login_link(guest.url).partition("code=")[2]
    response = guest.post("api/login", json={"link": code}, headers={"X-Forwarded-Proto": "https"})
    assert "Secure" in response.headers["Set-Cookie"]


def test_mounted_it_still_needs_a_login_and_leaves_its_host_alone(app, serve, server):
    host = FastAPI()
    host.get("/hello")(lambda: "hello")
    host.mount("/ops/queue", app)
    site = serve(host, "/ops/queue")

    assert site.get(site.url[:-1], follow_redirects=True).url == site.url
    assert site.get("static/main.js").is_success
    assert site.get("api/queues").status_code == site.get("metrics").status_code == 401
    assert "Path=/ops/queue;" in site.log_in(server.email, server.password).headers["Set-Cookie"]
    assert site.view("queues")["queues"] == []
    hello = site.get(site.url.replace("ops/queue/", "hello"))
    assert hello.json() == "hello" and "Content-Security-Policy" not in hello.headers
    assert "Cookie" not in hello.request.headers


@pytest.mark.parametrize(
    "given",
    [
        {"connection": "http://127.0.0.1"},
        {"hosts": "ops.example"},
        {"hosts": ["https://ops.example"]},
        {"hosts": ["*"]},
        {"session_ttl": 0},
    ],
)
def test_bad_arguments_are_refused(given):
    with pytest.raises(InvalidOption, match="must be"):
        create_app(**given)


def test_scripts_have_their_own_type_whatever_the_system_says(guest, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    assert guest.get("static/main.js").headers["content-type"].startswith("text/javascript")
