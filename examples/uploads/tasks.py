"""The workflow: read an upload, count its parts, ask its owner, and stream an answer."""

import os
from collections import Counter
from datetime import timedelta

import httpx
import words

from pbqueue import Fail, Job, Queue, RecordEvent, Retry, task

uploads = Queue[RecordEvent]("summarise")


@uploads.handler(concurrency=4, retry=Retry())
def summarise(event: RecordEvent, job: Job) -> None:
    def save(**fields: object) -> None:
        job.update_record(event.collection, event.id, fields)

    def refuse(reason: str) -> Fail:
        """The record keeps the reason for good. The task's status is deleted after a week."""
        job.step("refuse", save, error=reason)
        return Fail(reason)

    if not (parts := job.step("read", read, job)):
        raise refuse("This file holds no UTF-8 text.")

    job.progress(0.2, "Counting words")
    counts = Counter[str]()
    for some in job.join(job.spawn_many("count", count_words, map(count_words.args, parts))):
        counts.update(some)
    job.step("save-count", save, words=counts.total())

    job.progress(0.6, "Waiting for you")
    job.emit({"question": "Ask the model for a summary?"})
    try:
        approved = job.receive("approval", bool, timeout=timedelta(days=1))
    except TimeoutError:
        approved = False
    job.emit({"approved": approved})
    if not approved:
        raise refuse("No summary was asked for.")

    job.progress(0.8, "Writing")
    topics = [word for word, _ in counts.most_common(3)]
    save(summary=job.step("write", write, job, topics))


def read(job: Job) -> list[str]:
    try:
        text = job.download("file").decode("utf-8-sig")
    except UnicodeDecodeError:
        return []
    return [] if "\0" in text else words.parts(text)


@task(concurrency=4)
def count_words(part: str) -> dict[str, int]:
    return dict(words.count(part))


def write(job: Job, topics: list[str]) -> str:
    """If the worker dies here, the words so far are withdrawn and the model is asked again."""
    answer = []
    with httpx.stream("POST", os.environ["MODEL_URL"], json=topics, trust_env=False) as response:
        for word in response.raise_for_status().iter_lines():
            job.emit({"word": word})
            answer.append(word)
    return " ".join(answer)


@task
def decide(job: Job, task_id: str, approved: bool) -> None:
    """Users push this from the page, so it checks whose task they name."""
    run = uploads.get(task_id)
    if run.status().owner != job.owner:
        raise Fail("This upload is not yours.")
    run.send("approval", approved)
