"""A fresh PocketBase with an application's collection beside the queue."""

import contextlib
import os
import subprocess
import sys
import threading
import time

from benchmark.figures import seconds
from benchmark.peers import payload
from benchmark.peers.pbqueue import Email
from benchmark.worker import Worker
from pbqueue import LocalServer, Queue
from support import Api


class Stage(contextlib.ExitStack):
    def __enter__(self):
        self.server = self.enter_context(LocalServer())
        self.api = self.enter_context(Api(self.server))
        self.connection = self.server.connection()
        self.queue = Queue[Email]("noop", connection=self.connection)
        self.queue.size()
        self.add_collection("notes")
        return self

    def add_collection(self, name):
        fields = [{"name": "to", "type": "text"}, {"name": "n", "type": "number"}]
        self.api.ok("POST", "/collections", {"name": name, "fields": fields})

    def create_record(self, collection="notes"):
        self.api.post(f"/collections/{collection}/records", json=payload(1)).raise_for_status()

    def fill(self, count, queue=None, **options):
        for first in range(0, count, 50_000):
            numbers = range(first, min(count, first + 50_000))
            (queue or self.queue).push_many((Email(**payload(n)) for n in numbers), **options)

    def spoil_statistics(self):
        """Have SQLite note that the queue holds one task, as PocketBase's nightly job may."""
        self.fill(1, Queue[Email]("lone", connection=self.connection))
        self.api.ok("POST", "/crons/__pbDBOptimize__")
        time.sleep(0.5)

    def worker(self, expect, url=None, **options):
        address = {"url": url or self.server.url, "email": self.server.email}
        address["password"] = self.server.password
        return Worker("pbqueue", address, {"handler": "async", "concurrency": 32} | options, expect)

    def drain_rate(self, count, **options):
        with self.worker(count, **options) as worker:
            return worker.rate()

    def cli(self, *arguments):
        command = [sys.executable, "-m", "pbqueue", *arguments]
        environment = os.environ | self.server.environment
        subprocess.run(command, env=environment, check=True, capture_output=True)

    @contextlib.contextmanager
    def application_writing(self):
        """Yields a list that fills with the seconds of each of the application's record creates."""
        times, done = [], threading.Event()

        def write():
            while not done.wait(0.005):
                times.append(seconds(self.create_record))

        thread = threading.Thread(target=write)
        thread.start()
        try:
            yield times
        finally:
            done.set()
            thread.join()
