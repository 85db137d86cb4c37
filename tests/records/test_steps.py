"""Record changes inside steps."""

import pytest

from pbqueue import Queue, Retry, TaskFailed


def test_a_steps_changes_are_saved_with_its_checkpoint_or_not_at_all(queue, uploads, api):
    def save(job, title, fails=False):
        made = job.create_record("uploads", {"title": title})
        if fails:
            raise ConnectionError
        return made

    @queue.handler(retry=Retry(delay=0))
    def publish(task, job):
        made = job.step("first", save, job, "once")
        assert job.record("uploads", made)["title"] == "once"
        job.step("second", save, job, f"attempt {job.attempt}", fails=job.attempt == 1)
        job.create_record("uploads", {"title": "at the end"})
        job.sleep("nap", 600)

    queue.push(1)
    queue.drain()
    assert {row["title"] for row in api.records("uploads")} == {"once", "attempt 2"}
    queue.drain(fast_forward=True)
    titles = sorted(row["title"] for row in api.records("uploads"))
    assert titles == ["at the end", "attempt 2", "once"]


def test_a_refused_change_leaves_its_step_unstored(connection, uploads, api):
    queue = Queue[int, int]("jobs")
    queue.handler()(lambda n, job: job.step("s", job.create_record, "uploads", {"text": "x" * 99}))
    ref = queue.push(1)
    queue.drain()
    with pytest.raises(TaskFailed, match="text"):
        ref.result(0)
    assert (ref.steps(), api.records("uploads")) == ([], [])
