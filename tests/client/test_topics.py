import pytest

from pbqueue import Connection, InvalidOption, PayloadError, Queue, Topic


@pytest.fixture
def topic(connection):
    return Topic[int]("orders")


def test_each_subscribed_queue_gets_its_own_copy(topic, queue, sums):
    for subscriber in (queue, sums, queue):
        topic.subscribe(subscriber)
    Topic("other").subscribe(bystander := Queue("bystander"))
    ids = Topic[int]("orders").publish(7)
    assert sorted(ids) == topic.subscribers() == ["jobs", "sums"]
    queue.reserve(0).fail()
    (job := sums.reserve(0)).ack(job.task * 2)
    assert (queue.get(ids["jobs"]).status().state, sums.get(ids["sums"]).result(0)) == (
        "failed",
        14,
    )
    assert bystander.size() == 0


def test_a_queue_gets_only_what_is_published_while_it_is_subscribed(topic, queue):
    assert topic.publish(1) == {}
    topic.subscribe(queue)
    topic.publish(2)
    assert (topic.unsubscribe(queue), topic.unsubscribe(queue)) == (True, False)
    topic.publish(3)
    assert [task.task for task in queue.tasks()] == [2]


def test_options_apply_to_each_copy_and_a_key_to_each_queue(topic, queue, sums):
    topic.subscribe(queue)
    topic.subscribe(sums)
    queue.push(0, key="k")
    ids = topic.publish(1, key="k", priority=3, delay=60)
    status = sums.get(ids.pop("sums")).status()
    assert (ids, status.priority, status.state, status.kept) == ({}, 3, "scheduled", True)


def test_a_publish_wakes_an_idle_worker(topic, sums):
    topic.subscribe(sums)
    sums.process()(lambda number: -number)
    for number in range(3):
        assert sums.get(topic.publish(number)["sums"]).result(20) == -number


def test_a_publish_whose_answer_was_lost_is_stored_once(topic, queue, proxy):
    topic.subscribe(queue)
    lost = proxy.once("queue_admissions", "drop-response")
    ids = Topic("orders", connection=proxy.connection()).publish(1)
    assert (len(lost), [task.id for task in queue.tasks()]) == (1, [ids["jobs"]])


def test_concurrent_publishes_all_arrive(topic, queue, background):
    topic.subscribe(queue)
    for publish in [background(topic.publish, number) for number in range(24)]:
        publish.result(60)
    assert sorted(task.task for task in queue.tasks()) == list(range(24))


def test_bad_input_reaches_no_queue(topic, queue, proxy):
    topic.subscribe(queue)
    with pytest.raises(PayloadError):
        topic.publish("text")
    for given in ({"after": ["some"]}, {"owner": "user"}, {"delay": -1}):
        with pytest.raises(InvalidOption):
            topic.publish(1, **given)
    for stranger in ("sums", Queue("sums", connection=Connection(proxy.url, token="t"))):
        with pytest.raises(InvalidOption):
            topic.subscribe(stranger)
    assert (queue.size(), topic.subscribers()) == (0, ["jobs"])
