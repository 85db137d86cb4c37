import asyncio

import pytest

from pbqueue import Fail, admin


@pytest.mark.parametrize(
    ("pattern", "reasons"),
    [
        ("KeyError: *", ["KeyError: 'a b'", 'KeyError: "it\'s"', "KeyError: 7", "KeyError: b'x'"]),
        ("can't find * in *", ["can't find 'x' in 'y'", "can't find `z` in /var/lib/x.db"]),
        ("no user *", ["no user 7", "no user -1.5e9", "no user 1,024", "no user a@b.example"]),
        ("no record *", ["no record k3jd8ah2lq0zzp1", "no record kqjdzahwlqpzzpe"]),
        ("lost *", ["lost deadbeef-cafe-4bad-feed-0123456789ab", "lost deadbeefcafe", "lost 0x7f"]),
        ("* refused", ["10.0.0.1:443 refused", "api.example.com refused", "fe80::1 refused"]),
        ("GET * failed.", ["GET https://a.example/x?y=z failed.", "GET http://b/ failed."]),
        ("late since *", ["late since 2030-01-02T03:04:05Z", "late since 2030-01-02 03:04"]),
        ("missing [*]", ["missing [1, 2, 3]", "missing ['a']"]),
        ("S3Error: gone", ["S3Error: gone\n\nTraceback 1", "S3Error: gone\n\nTraceback 2"]),
        ("unauthenticated and/or late", ["unauthenticated and/or late"]),
        (
            "refused: {data: {},message: No access to * here,status: 403}",
            [
                f'refused: {{"data":{{}},"message":"No access to {n} here","status":403}}'
                for n in (1, 22)
            ],
        ),
        ("(no reason)", ["", " \n"]),
    ],
)
def test_reasons_that_differ_in_their_values_share_a_pattern(pattern, reasons):
    assert {admin.pattern_of(reason) for reason in reasons} == {pattern}


@pytest.fixture
def failures(queue):
    """More than a page of one cause, and a few of another that contains the first."""

    @queue.handler(concurrency=20)
    async def fail(reason):
        raise Fail(reason)

    queue.push_many([f"no user {n}" for n in range(300)])
    queue.push_many([f"no user {n} in 'org{n}'" for n in range(3)])
    queue.drain()


def test_causes_are_counted_over_every_page_and_retried_one_at_a_time(connection, queue, failures):
    common, rare = admin.causes(connection, "jobs")
    assert [(c.pattern, c.count) for c in (common, rare)] == [
        ("no user *", 300),
        ("no user * in *", 3),
    ]
    assert common.first_age > common.last_age >= 0
    assert admin.find_task(connection, rare.example_id).task == rare.example_reason
    assert [c.count for c in asyncio.run(admin.acauses(connection, "jobs", 1))] == [300]

    assert admin.retry_cause(connection, "jobs", "no user *", dry_run=True) == 300
    assert admin.retry_cause(connection, "jobs", "no user *", older_than=3600) == 0
    assert admin.retry_cause(connection, "jobs", "no user") == 0
    assert admin.retry_cause(connection, "jobs", "no user *") == 300
    assert (queue.stats().ready, queue.stats().failed) == (300, 3)


def test_a_task_is_found_by_its_id_alone(connection, queue):
    ref = queue.push({"n": 2**70})
    task = asyncio.run(admin.afind_task(connection, ref.id))
    assert (task.queue, task.state, task.task) == ("jobs", "ready", {"n": 2**70})
    assert admin.find_task(connection, "' OR 1=1 --") is None
