"""Push a few tasks, work them off, and see one fail. `scripts/demo` runs this."""

import os
import subprocess
import sys

from pydantic import BaseModel

from pbqueue import LocalServer, Queue


class Email(BaseModel):
    to: str
    subject: str


def send(email: Email) -> None:
    if "@" not in email.to:
        raise ValueError(f"{email.to!r} is not an address")
    print(f"Sent {email.subject!r} to {email.to}\n", end="", flush=True)


with LocalServer() as server:  # a throwaway PocketBase
    emails = Queue[Email]("emails", connection=server.connection())

    for to in ("ada@example.com", "grace@example.com", "nobody"):
        emails.push(Email(to=to, subject="Welcome"))
    emails.push(Email(to="ada@example.com", subject="How is it going?"), delay=3600)

    emails.process(concurrency=2)(send)
    emails.drain()  # a real worker would call emails.wait()

    for task in emails.tasks(state="failed"):
        print(f"\nKept for a week: {task.task!r}, with {task.errors[-1].error}")

    print("\n$ pbqueue stats", flush=True)
    stats = [sys.executable, "-m", "pbqueue", "stats"]
    subprocess.run(stats, env=os.environ | server.environment, check=True)
