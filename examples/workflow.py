"""A workflow that fails midway, and goes on with no step repeated. `scripts/demo` runs this."""

import subprocess
import sys

import pbqueue.testing
from pbqueue import Job, Retry, Worker, task

outages = [ConnectionError("The network is down, this once.")]


def read_pages(path: str) -> list[str]:
    print(f"Paying to have {path} read. This happens once.", flush=True)
    return ["a rose is a rose", "is a rose"]


@task
def count_words(page: str) -> int:
    return len(page.split())


@task(retry=Retry(delay=0.1))
def publish(job: Job, path: str) -> str:
    pages = job.step("read", read_pages, path)
    if outages:
        raise outages.pop()
    counts = job.join(job.spawn_many("count", count_words, map(count_words.args, pages)))
    job.emit(f"It has {sum(counts)} words. Publish it?")
    return "Published." if job.receive("approval", bool, timeout=86400) else "Dropped."


with pbqueue.testing.connection(), Worker(publish, count_words):  # on a throwaway PocketBase
    ref = publish.push("report.pdf")
    print(next(ref.stream()), "Yes.")
    ref.send("approval", True)
    print(ref.result(timeout=30))

    print(f"\n$ pbqueue show {ref.id}", flush=True)
    subprocess.run([sys.executable, "-m", "pbqueue", "show", ref.id], check=True)
