"""What mypy and pyright say to a user. A line that must be rejected ignores the error's code.

In strict mode an unused ignore is an error too, so a clean run proves both directions.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLE = """
from typing import Any, assert_type

from pydantic import BaseModel

import pbqueue
from pbqueue import Entry, Job, Queue, Retry, Stats, TaskRef, Topic, Transaction, Worker, task


class Email(BaseModel):
    to: str


email = Email(to="a")
emails = Queue[Email]("emails")
sizes = Queue[Email, int]("sizes")
numbers = Queue("numbers", type=int, result_type=str)
orders = Topic[Email]("orders")

assert_type(numbers, Queue[int, str])
assert_type(sizes.push(email, priority=1, after=[emails.push(email)]), TaskRef[int])
assert_type(sizes.push_many([email, Entry(email, key="k")])[0].result(1), int)
assert_type(sizes.get("id").result(), int)
assert_type([task.task for task in emails.tasks("failed")], list[Email])
assert_type([job.task for job in emails.consume()], list[Email])
assert_type([job.task for job in pbqueue.consume(emails, sizes)], list[Email])
assert_type(emails.reserve(1), Job[Email] | None)
pbqueue.consume(emails, numbers)
Queue("json").push({"any": ["thing"]})
orders.subscribe(sizes)

emails.push(5)  # type: ignore[arg-type]
emails.push(email, priority="high")  # type: ignore[arg-type]
emails.push(email, dealy=5)  # type: ignore[call-arg]
emails.push_many([5])  # type: ignore[list-item]
emails.push_many([Entry(5)])  # type: ignore[arg-type]
emails.schedule("nightly", 5, every=60)  # type: ignore[arg-type]
emails.tasks("pending")  # type: ignore[arg-type]
emails.configure(rate=5)  # type: ignore[arg-type]
emails.consume().add(numbers)  # type: ignore[arg-type]
orders.publish(5)  # type: ignore[arg-type]
orders.subscribe(numbers)  # type: ignore[arg-type]
pbqueue.Nothing  # type: ignore[attr-defined]


def measure(text: str, scale: float = 1) -> int: return 1
async def fetch(url: str) -> bytes: return b""


async def workflow(job: Job, ref: TaskRef[int]) -> None:
    assert_type(job.step("a", measure, "text", scale=2), int)
    assert_type(await job.astep("b", fetch, "url"), bytes)
    assert_type(job.receive("c", bool, timeout=5), bool)
    assert_type(await job.ajoin(await job.aspawn_many("d", sizes, [email], priority=1)), list[int])
    assert_type(job.spawn("e", sizes, email), TaskRef[int])
    assert_type(job.join([ref], return_exceptions=True), list[int | pbqueue.PBQueueError])
    assert_type([chunk async for chunk in ref.stream(type=str)], list[str | pbqueue.Withdrawn])
    job.step("a", measure, 5)  # type: ignore[arg-type]
    job.sleep("f", "3d")  # type: ignore[arg-type]
    job.spawn("e", sizes, 5)  # type: ignore[misc]


async def twins() -> None:
    ref = await sizes.apush(email, delay=1)
    assert_type(await ref.aresult(), int)
    assert_type(await sizes.apush_many([email]), list[TaskRef[int]])
    assert_type(await sizes.astats(), Stats)
    assert_type(await sizes.areserve(), Job[Email] | None)
    assert_type([job.task async for job in emails.aconsume()], list[Email])
    assert_type([task.task async for task in emails.atasks()], list[Email])
    await emails.apush(5)  # type: ignore[arg-type]
    await emails.apush(email, dealy=5)  # type: ignore[call-arg]
    await emails.apush_many([5])  # type: ignore[list-item]
    await orders.apublish(5)  # type: ignore[arg-type]


def plain(email: Email) -> int: return 1
def with_job(email: Email, job: Job) -> int: return 1
def silent(email: Email, job: Job[Email]) -> None: ...
async def later(email: Email) -> int: return 1
async def later_with_job(email: Email, job: Job) -> int: return 1
def batch(emails: list[Email]) -> list[int | Exception]: return []
async def later_batch(emails: list[Email], jobs: list[Job]) -> list[int]: return []
def silent_batch(emails: list[Email]) -> None: ...

assert_type(sizes.process(concurrency=2)(plain)(email), int)
sizes.handler()(with_job)
sizes.handler()(later)
sizes.process()(later_with_job)
sizes.handler(batch=10)(batch)
sizes.process(batch=10, batch_wait=1)(later_batch)
emails.handler()(silent)
emails.handler()(later)
emails.handler(batch=10)(silent_batch)

texts = Queue[Email, str]("texts")
others = Queue[int]("others")
others.handler()(plain)  # type: ignore[arg-type]
others.process()(later_with_job)  # type: ignore[arg-type]
others.handler(batch=10)(batch)  # type: ignore[arg-type]
texts.handler()(plain)  # type: ignore[call-overload]
texts.process()(later)  # type: ignore[call-overload]
texts.handler(batch=10)(later_batch)  # type: ignore[arg-type]
sizes.handler()(silent)  # type: ignore[call-overload]
sizes.handler(batch=10)(plain)  # type: ignore[arg-type]
sizes.handler()(batch)  # type: ignore[call-overload]
sizes.handler(concurency=2)  # type: ignore[call-overload]


@task
def send(user_id: int, template: str = "welcome", *, dry_run: bool = False) -> None: ...
@task(retry=Retry(), timeout=30)
def count(text: str) -> int: return 1
@task
async def ingest(job: Job, doc: str) -> list[int]: return []
@task
def loose(anything: object, n: int) -> None: ...
@task
async def plain_later(data: dict[str, Any]) -> int: return 1
@task(name="scan")
def sync_ingest(job: Job, doc: str) -> str: return ""

assert_type(count("a"), int)
assert_type(count.push("a").result(), int)
assert_type(count.using(delay=60).push(text="a"), TaskRef[int])
assert_type(count.push_many(count.args(text) for text in "ab"), list[TaskRef[int]])
assert_type(Transaction().push(count, count.args("a")), TaskRef[int])
assert_type(ingest.push("a.pdf").result(), list[int])
assert_type(sync_ingest.push(doc="a.pdf").result(), str)
send.push(7, dry_run=True)
loose.push({}, 2)
assert_type(plain_later.push({}).result(), int)
Worker(send, emails, concurrency=10)

send.push("7")  # type: ignore[arg-type]
send.push()  # type: ignore[call-arg]
send.push(7, templat="x")  # type: ignore[call-arg]
send.args("7")  # type: ignore[arg-type]
send.using(dealy=5)  # type: ignore[call-arg]
send.using(delay=5).push(7, "a", True)  # type: ignore[call-arg]
send("7")  # type: ignore[arg-type]
ingest.push(5)  # type: ignore[arg-type]
task(retries=3)  # type: ignore[call-overload]


async def functions(job: Job) -> None:
    assert_type(await ingest(job, "a.pdf"), list[int])
    assert_type(await (await count.apush("a")).aresult(), int)
    await count.apush(5)  # type: ignore[arg-type]
"""


def test_mypy_accepts_the_right_types_and_rejects_the_wrong_ones(tmp_path):
    """It runs in the checkout, to share the settings and the cache of the project's own check."""
    (sample := tmp_path / "sample.py").write_text(SAMPLE)
    command = [sys.executable, "-m", "mypy", sample]
    mypy = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert mypy.returncode == 0, mypy.stdout + mypy.stderr


@pytest.mark.skipif(not shutil.which("node"), reason="pyright needs Node.js")
def test_pyright_agrees(tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE)
    settings = {"reportUnnecessaryTypeIgnoreComment": "error", "reportUnusedExpression": "none"}
    settings["extraPaths"] = [str(Path(__file__).parents[1])]
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    command = [sys.executable, "-m", "pyright", "--pythonpath", sys.executable]
    offline = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    pyright = subprocess.run(command, cwd=tmp_path, env=offline, capture_output=True, text=True)
    assert pyright.returncode == 0, pyright.stdout + pyright.stderr
