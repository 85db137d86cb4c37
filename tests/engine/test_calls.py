"""What holds for every call: it answers, takes effect once, and is bounded and exact."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbqueue import SchemaError
from pbqueue.engine import calls, commands
from pbqueue.engine.claim import TASKS_PER_CALL
from pbqueue.engine.push import Chunk
from pbqueue.wire.calls import Receipt
from pbqueue.wire.drivers import run
from support.engine import LONG_AGO, Engine, faults
from support.tour import tour


def test_every_verb_does_its_job(engine, connection, api):
    tour(connection, api)


@pytest.mark.parametrize(("version", "fix"), [(1, "import-schema"), (3, "Upgrade pbqueue")])
def test_a_reply_of_another_version_is_refused_with_the_fix(version, fix):
    with pytest.raises(SchemaError, match=fix):
        calls.reply_text(Receipt(version, "{}"))


@pytest.mark.parametrize("options", [{}, {"group": "g"}], ids=["plain", "rich"])
def test_a_repeated_push_stores_nothing_even_after_its_task_has_finished(engine, options):
    call = engine.chunk(1, **options).call()
    reply = engine.make(call)
    engine.settle(engine.claim()[0], "succeeded", drop=True)
    assert engine.make(call) == reply
    assert engine.counts() == {}


def test_copies_of_a_call_that_arrive_together_take_effect_once(engine, api):
    def send_copies(call):
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda _: api.post(call.path[4:], json=call.body), range(6)))

    send_copies(engine.chunk(1, 2, 3).call())
    send_copies(engine.prepare_exchange(engine.request(1)).call)
    assert engine.counts() == {"ready": 2, "running": 1}


@pytest.mark.parametrize("fault", ["drop-request", "drop-response"])
def test_calls_whose_request_or_answer_is_lost_take_effect_once(engine, proxy, fault):
    flaky = Engine(proxy.connection())
    lost = [proxy.once("POST /api/collections/queue_pushes", fault)]
    tasks = flaky.push_all("abc")
    lost.append(proxy.once("POST /api/collections/queue_exchanges", fault))
    (job,) = flaky.claim(1)
    lost.append(proxy.once("POST /api/collections/queue_reports", fault))
    assert flaky.settle(job, "failed", summary="no")
    lost.append(proxy.once("POST /api/collections/queue_commands", fault))
    assert flaky.command("cancel", ids=tasks) == 2
    assert all(lost)
    assert engine.states(*tasks) == ["failed", "cancelled", "cancelled"]
    assert len(engine.status(job.id).errors) == 1


def test_an_exchange_that_arrives_after_the_next_one_does_nothing(engine, api):
    engine.push_all("abc")
    late = engine.prepare_exchange(engine.request(2)).call
    engine.claim(1)
    assert late.receipt_in(api.ok("POST", late.path[4:], late.body)) is None
    assert engine.counts() == {"ready": 2, "running": 1}


def test_a_receipt_holds_no_payload(engine, api):
    engine.push("private")
    engine.push("private", key="k")
    assert "private" not in json.dumps(
        api.records("queue_pushes") + api.records("queue_admissions")
    )


def test_receipts_outlive_the_longest_retry_and_are_then_swept(engine, api):
    def aged(seconds):
        for table in tables:
            stamp = f"strftime('%Y-%m-%d %H:%M:%fZ', 'now', '-{seconds} seconds')"
            api.sql(f"UPDATE {table} SET created = {stamp}")
        engine.sweep()
        return [len(api.records(table)) for table in tables]

    tables = ["queue_pushes", "queue_varied_pushes", "queue_admissions", "queue_reports"]
    tables.append("queue_commands")
    engine.push(group="g")
    engine.push(key="k")
    engine.push()
    engine.report()
    assert aged(660) == [1, 1, 1, 1, 1]
    assert aged(1000) == [0, 0, 0, 0, 1]


def test_a_reply_to_a_query_is_deleted_by_the_readers_next_or_in_time_by_anyones(
    engine, api, server
):
    for _ in range(5):
        engine.query("ping")
    Engine(server.connection()).query("ping")
    assert len(api.records("queue_queries")) == 2
    api.sql(f"UPDATE queue_queries SET created = '{LONG_AGO}'")
    engine.query("ping")
    assert len(api.records("queue_queries")) == 1


def test_a_claim_is_bounded_in_rows_whatever_it_asks_for(engine):
    for _ in range(3):
        engine.push_all(range(800))
    assert engine.claim(-1) == []
    assert engine.exchange(engine.request(5), room=-1) == []
    assert len(engine.exchange(engine.request(10**6), room=10**6)) == TASKS_PER_CALL


@pytest.mark.parametrize("write", ["POST", "PATCH", "DELETE"])
@pytest.mark.parametrize("clock_moves", [61, -3600])
def test_exchanges_are_short_for_a_minute_after_the_application_writes(
    engine, api, write, clock_moves
):
    user = {"email": "ada@example.com", "password": "a-password", "passwordConfirm": "a-password"}
    path = "/collections/users/records"
    if write != "POST":
        path += "/" + api.create("users", **user)["id"]
    for _ in range(3):
        engine.push_all(range(800))
    assert len(engine.claim(300)) == 300

    api.request(write, path, json=user).raise_for_status()
    assert len(engine.claim(300)) == 250
    assert len(engine.claim(300, worker="other")) == 250

    api.sql(f"UPDATE _queue_exchange SET short_until = short_until - {clock_moves}")
    api.sql("DELETE FROM users")
    engine.push()
    assert len(engine.claim(300)) == 300


def test_the_queues_of_an_exchange_share_its_room(engine):
    for queue in "abc":
        engine.push_all(range(3), queue=queue)
    jobs = engine.exchange(*(engine.request(3, queue=queue) for queue in "abc"), room=4)
    assert [job.queue for job in jobs] == ["a", "a", "a", "b"]


def test_a_claim_is_bounded_in_bytes_but_takes_at_least_one_task(engine):
    for size in (1_500_000, 400_000, 400_000, 400_000, 400_000):
        engine.push("x" * size)
    engine.push("small", queue="other")
    assert len(engine.exchange(engine.request(9), engine.request(9, queue="other"))) == 1
    assert len(engine.claim()) == 3
    assert engine.counts() == {"running": 4, "ready": 1}


def test_upkeep_takes_a_bounded_step_and_says_that_more_is_due(engine, api):
    for _ in range(3):
        engine.push_all(range(800), delay=600)
    api.sql(f"UPDATE queue_tasks SET due = '{LONG_AGO}'")
    assert run(commands.upkeep(engine.session, ["jobs"])).unfinished == ["jobs"]
    assert engine.counts() == {"ready": 2000, "scheduled": 400}


EXACT = [
    *(2**53 + 1, 10**30, -(2**63) - 1, 1.0, -0.0, 1e-320, 0, True, None),
    *("", "12", "null", '{"a": 1}', "\0\n\u2028", "é😀", "{:x} [[a]] {{b}} '\\"),
    *([], {}, {"z": 2**64, "a": [1.0]}),
]


@pytest.mark.parametrize("options", [{}, {"expires": 600}], ids=["plain", "rich"])
def test_payloads_come_back_as_the_text_that_was_pushed(engine, options):
    engine.push_all(EXACT, **options)
    assert [job.text for job in engine.claim()] == list(map(json.dumps, EXACT))


def test_results_come_back_as_the_text_that_was_reported(engine):
    engine.push_all(EXACT, keep=True)
    jobs = engine.claim()
    ends = [(job, {"state": "succeeded", "result": job.text, "wait": 600}) for job in jobs]
    engine.report(outcomes=ends)
    assert [engine.status(job.id).result_json for job in jobs] == [job.text for job in jobs]


@pytest.mark.parametrize("name", ["it's", 'a "b"', "$.x[0]", "12", "a/b é", "ready", "%_*"])
def test_a_name_stays_text(engine, name):
    first, second = (
        engine.push(queue=name, group=name, key=name),
        engine.push(queue=name, group=name),
    )
    assert engine.push(queue=name, key=name) == first
    assert engine.counts(name) == {"ready": 1, "waiting": 1}
    engine.settle(engine.claim(queue=name)[0], "failed")
    assert [(job.id, job.details.group) for job in engine.claim(queue=name)] == [(second, name)]


def test_ids_rise_with_time(engine):
    tasks = [*engine.push_all("abc"), engine.push(key="k"), engine.push()]
    times = [task[:8] for task in tasks]
    assert times == sorted(times)
    assert len(set(tasks)) == 5


@pytest.mark.parametrize("options", [{}, {"group": "g"}], ids=["plain", "rich"])
def test_a_clash_of_ids_drops_no_task(engine, api, proxy, options):
    def take_the_id(line, body):
        if "/records" in line and line.startswith("POST") and not engine.counts():
            clashing = json.loads(body)["id"][:12] + "001"
            api.create("queue_tasks", id=clashing, queue="jobs", task="theirs")

    proxy.rule = take_the_id
    Engine(proxy.connection()).push_all("ab", **options)
    assert [record["task"] for record in api.records("queue_tasks")] == ["theirs", "a", "b"]


def test_a_command_passes_over_the_tasks_of_other_queues(engine):
    running, failed, ready = tasks = engine.push_all("abc")
    engine.settle(engine.claim(2)[1], "failed")
    assert engine.command("cancel", ids=tasks, queue="other") == 0
    assert engine.command("retry", delays={failed: 0}, states=["failed"], queue="other") == 0
    assert engine.command("purge", ids=[ready], state="ready", queue="other") == 0
    assert engine.command("purge", ids=[running], state="running") == 0
    assert engine.states(*tasks) == ["running", "failed", "ready"]
    assert not engine.status(running).cancel_requested
    assert engine.command("cancel", ids=tasks, queue="") == 2


@given(
    st.lists(
        st.fixed_dictionaries(
            {},
            optional={
                "key": st.sampled_from("abc"),
                "priority": st.integers(-2, 2),
                "run_at": st.sampled_from([1, 4e9]),
                "expires_at": st.just(5e9),
                "keep": st.just(True),
                "meta": st.just('{"a":"b"}'),
                "cost": st.just(2.5),
                "version": st.just(3),
            },
        ),
        max_size=6,
    )
)
@settings(max_examples=25)
def test_a_varied_push_stores_what_an_admission_does(engine, api, options):
    def stored(in_batch):
        api.sql("DELETE FROM queue_tasks")
        created = []
        for half in (options[:3], options[3:]):
            chunk = Chunk("jobs")
            assert all(chunk.add("1.10", given) for given in [{"cost": 1}, *half])
            call = chunk.call(in_batch=in_batch)
            created += (one.created for one in chunk.stored(call, engine.make(call)))
        columns = "task || '', state, priority, due > '2090', expires, keep, unique_key, meta_json"
        query = f"SELECT {columns}, rate_cost, payload_version FROM queue_tasks"
        return created, sorted(api.sql(query)), faults(api)

    assert stored(in_batch=False) == stored(in_batch=True)
