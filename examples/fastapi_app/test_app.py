from unittest import mock

from app import app, welcome
from fastapi.testclient import TestClient


def test_a_request_gets_its_result(pbqueue_connection):
    with TestClient(app) as client:  # the block runs the lifespan, and so the worker
        assert client.get("/factors/360").json() == [2, 2, 2, 3, 3, 5]
        assert client.get("/factors/1").json() == {"detail": "Give a number from 2 up."}


def test_the_mail_outlasts_an_hour_of_errors(pbqueue_connection):
    client = TestClient(app)
    client.post("/signups", params={"address": "ada@example.com"})
    client.post("/signups", params={"address": "ada@example.com"})

    # The waits between seven errors double from one minute, and add up to about two hours.
    with mock.patch("app.deliver", side_effect=[ConnectionError] * 7 + [None]) as deliver:
        welcome.queue.drain(fast_forward=True)

    assert deliver.call_args_list == [mock.call("ada@example.com", "Welcome!")] * 8
    assert welcome.queue.stats().failed == 0
