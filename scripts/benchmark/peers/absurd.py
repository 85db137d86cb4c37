"""Absurd on PostgreSQL. The long run is spawned and worked off at once, with no polling."""

import asyncio
import threading

import psycopg
from absurd_sdk import Absurd, AsyncAbsurd
from absurdctl import BUNDLED_SCHEMA_SQL


class Flows:
    def __init__(self, url, noop, is_async, clients):
        self._url, self._noop, self._is_async, self._clients = url, noop, is_async, clients
        self._db = psycopg.connect(url, autocommit=True)
        self._db.execute(BUNDLED_SCHEMA_SQL)
        self._app = self._client(is_async=False)
        self._app.create_queue("flows")

    def _client(self, is_async):
        async def step():
            return self._noop()

        async def async_flow(steps, context):
            for _ in range(steps):
                await context.step("step", step)

        def flow(steps, context):
            for _ in range(steps):
                context.step("step", self._noop)

        app = (AsyncAbsurd if is_async else Absurd)(self._url, queue_name="flows")
        app.register_task("flow")(async_flow if is_async else flow)
        return app

    def run_one(self, steps):
        self._app.spawn("flow", steps)
        self._app.work_batch(batch_size=1)

    def enqueue(self, runs, steps):
        for _ in range(runs):
            self._app.spawn("flow", steps)
        self._db.execute("ANALYZE")

    def start(self, at_once):
        """A sync client's handlers share one connection, so it is fastest with one of them."""

        def work():
            if self._is_async:
                asyncio.run(self._client(is_async=True).start_worker(concurrency=at_once))
            else:
                self._client(is_async=False).start_worker(concurrency=1)

        for _ in range(self._clients):
            threading.Thread(target=work, daemon=True).start()

    def left(self):
        query = "SELECT count(*) FROM absurd.t_flows WHERE state != 'completed'"
        return self._db.execute(query).fetchone()[0]
