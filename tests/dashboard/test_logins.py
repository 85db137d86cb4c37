import logging

import pytest

from pbqueue import Connection, Queue, admin
from pbqueue.admin import accounts
from pbqueue.dashboard import create_app, logins

VIEWS = ["queues", "queue?name=jobs", "task?id=x", "workers", "schedules"]
ACTIONS = ["retry", "cancel", "pause", "resume"]
USER = {"email": "user@example.com", "password": "a user's password"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_a_guest_reads_and_changes_nothing(guest, queue):
    queue.push("secret")
    responses = [guest.get(path) for path in ["metrics", *(f"api/{view}" for view in VIEWS)]]
    responses += [guest.post(f"api/{name}", json={"queue": "jobs"}) for name in ACTIONS]

    assert {response.status_code for response in responses} == {401}
    assert responses[0].headers["WWW-Authenticate"].startswith("Basic")
    assert not queue.connection.queues()[0].paused


def test_a_superuser_logs_in_and_out(guest, server, caplog):
    caplog.set_level(logging.INFO)
    response = guest.log_in(server.email, server.password)

    flags = response.headers["Set-Cookie"].lower().split("; ")
    assert {"httponly", "samesite=strict", "max-age=43200", "path=/"} <= set(flags)
    assert guest.view("queues")["queues"] == []
    ((name, secret),) = guest.cookies.items()

    guest.post("api/logout")
    assert not guest.cookies
    assert guest.get("api/queues", headers={"Cookie": f"{name}={secret}"}).status_code == 401
    assert "/api/login" in caplog.text
    assert server.password not in caplog.text and secret not in caplog.text


def test_wrong_and_empty_logins_never_borrow_the_dashboards_own(guest, server):
    for email, password in [(server.email, "wrong"), (server.email, ""), ("", ""), ("", "ä\n")]:
        assert guest.log_in(email, password).status_code == 401
    assert guest.post("api/login", json={}).status_code == 401
    assert not guest.cookies


def test_a_malformed_login_is_not_quoted_back(guest):
    response = guest.post("api/login", json={"password": ["hunter2"]})
    assert response.status_code == 400 and "hunter2" not in response.text


def test_a_token_logs_in_for_those_with_mfa(guest, api):
    assert guest.log_in("", api.headers["Authorization"]).is_success
    assert guest.get("api/workers").is_success


def test_a_limited_login_works_until_revoked_and_an_app_user_never_does(
    own_server, own_api, serve, clock
):
    owner = own_server.connection()
    runner, person = accounts.create(owner, "dashboard"), accounts.create(owner, "on-call")
    own_api.create("users", **USER, passwordConfirm=USER["password"])
    login = {"identity": USER["email"], "password": USER["password"]}
    user_token = own_api.ok("POST", "/collections/users/auth-with-password", login)["token"]
    Queue("jobs", connection=owner).push(1)
    site = serve(create_app(Connection(own_server.url, **vars(runner))))

    assert site.log_in(**USER).status_code == 401
    assert site.log_in("", user_token).status_code == 401
    assert site.get("metrics", headers=bearer(user_token)).status_code == 401
    assert site.get("metrics", auth=tuple(USER.values())).status_code == 401

    assert site.log_in(person.email, person.password).is_success
    site.act("pause", queue="jobs")
    assert site.view("queue", name="jobs")["queue"]["paused"]
    assert site.get("metrics", auth=(person.email, person.password)).is_success

    accounts.revoke(owner, "on-call")
    clock.skip(logins.RECHECK_SECONDS + 1)
    assert site.get("api/queues").status_code == 401
    assert site.get("metrics", auth=(person.email, person.password)).status_code == 401


def test_a_session_ends_on_the_server_whatever_the_browser_keeps(clock, site):
    clock.skip(12 * 3600 - 1)
    assert site.get("api/workers").is_success
    clock.skip(2)
    assert site.get("api/workers").status_code == 401


def test_a_link_logs_in_once_and_not_for_long(clock, app, guest):
    used, late = (app.login_link(guest.url).partition("#/login?code=")[2] for _ in range(2))
    assert guest.post("api/login", json={"link": used}).is_success
    assert guest.post("api/login", json={"link": used}).status_code == 401
    clock.skip(logins.LINK_SECONDS + 1)
    assert guest.post("api/login", json={"link": late}).status_code == 401


def test_failed_logins_are_throttled_for_a_minute_and_open_sessions_go_on(clock, site, server):
    for _ in range(logins.FAILURES_PER_ADDRESS):
        assert site.get("metrics", headers=bearer("wrong")).status_code == 401

    refused = site.log_in(server.email, server.password)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "60")
    assert site.get("api/workers").is_success
    clock.skip(61)
    assert site.log_in(server.email, server.password).is_success


def test_failures_from_many_addresses_are_throttled_together():
    throttle = logins.Throttle()
    for number in range(logins.FAILURES_IN_ALL):
        with pytest.raises(KeyError), throttle.attempt(f"client {number}"):
            raise KeyError
    with pytest.raises(Exception, match="Too many failed logins"), throttle.attempt("another"):
        pass


def test_an_outage_is_no_wrong_password_and_logs_nobody_out(serve, proxy, server, clock):
    site = serve(create_app(proxy.connection()))
    site.log_in(server.email, server.password)
    clock.skip(logins.RECHECK_SECONDS + 1)

    proxy.rule = lambda line, body: 502
    assert site.get("api/workers").status_code == 503
    for _ in range(logins.FAILURES_PER_ADDRESS + 1):
        assert site.log_in(server.email, server.password).status_code == 503

    proxy.rule = lambda line, body: None
    assert site.get("api/workers").is_success


def test_scrapers_use_basic_or_bearer_and_pay_for_one_login(
    serve, proxy, server, api, queue, clock
):
    queue.push(1, delay=100)
    connection = proxy.connection()
    expected = admin.prometheus(connection)
    site, before = serve(create_app(connection)), proxy.count("auth-with-password")

    for _ in range(3):
        basic = site.get("metrics", auth=(server.email, server.password))
        by_token = site.get("metrics", headers=bearer(api.headers["Authorization"]))
        assert basic.text == by_token.text == expected
        clock.skip(100)

    assert basic.headers["Content-Type"] == admin.PROMETHEUS_TYPE
    assert proxy.count("auth-with-password") - before == 1
    assert site.get("api/queues", auth=(server.email, server.password)).status_code == 401
    for header in ("Basic !", "Basic /w==", "Digest x", "Bearer"):
        assert site.get("metrics", headers={"Authorization": header}).status_code == 401
