"""The user's own PocketBase application, as its developer handles it."""

import re

from support.api import Api
from support.engine import Engine


class Host(Api):
    def __init__(self, server):
        super().__init__(server)
        self.server = server
        self.connection = server.connection()
        self.engine = Engine(self.connection)

    def collections(self):
        found = self.ok("GET", "/collections?perPage=200")["items"]
        return {collection["name"]: collection for collection in found}

    def sqlite_schema(self):
        return self.sql(
            "SELECT name, sql FROM sqlite_schema WHERE name NOT GLOB 'sqlite_stat*' ORDER BY name"
        )

    def add_collection(self, name, *fields, **more):
        return self.ok("POST", "/collections", {"name": name, "fields": fields, **more})

    def change(self, name, /, **parts):
        return self.ok("PATCH", f"/collections/{name}", parts)

    def add_fields(self, name, *fields):
        return self.change(name, fields=[*self.collections()[name]["fields"], *fields])

    def load(self, collections, delete_missing=False):
        """The dashboard's "Import collections"."""
        body = {"collections": collections, "deleteMissing": delete_missing}
        return self.put("/collections/import", json=body)

    def add_npm_queue(self, tasks_id="qgf0f8rtdk0s6pq"):
        """What the npm package `pocketbase-queue` leaves: a pending, a locked and a failed task."""
        dates = (
            {"name": "created", "type": "autodate", "onCreate": True},
            {"name": "updated", "type": "autodate", "onCreate": True, "onUpdate": True},
        )
        self.add_collection(
            "queue_tasks",
            text("queue", id="oldqueue"),
            {"name": "task", "type": "json", "id": "oldtask", "maxSize": 2000000},
            {"name": "failed", "type": "date", "id": "oldfailed"},
            text("failed_reason", id="oldreason"),
            *dates,
            id=tasks_id,
        )
        self.add_collection(
            "queue_locks",
            text("worker_id"),
            {"name": "task", "type": "relation", "collectionId": tasks_id, "required": True},
            *dates,
            id="v2i9s97ijtkb6as",
            indexes=["CREATE UNIQUE INDEX `idx_old` ON `queue_locks` (`task`)"],
        )
        view = (
            "SELECT queue AS id, sum(failed = '') AS pending_tasks, "
            "sum(failed != '') AS failed_tasks FROM queue_tasks GROUP BY queue"
        )
        self.add_collection("queue_stats", id="ronp4q37zviiby1", type="view", viewQuery=view)
        failure = {"failed": "2024-05-01 10:00:00.000Z", "failed_reason": "Error: no"}
        pending, locked, failed = (
            self.create("queue_tasks", queue="jobs", task={"n": number}, **more)["id"]
            for number, more in enumerate([{}, {}, failure])
        )
        self.create("queue_locks", task=locked, worker_id="node")
        return pending, locked, failed

    def assert_adopted(self, pending, locked, failed):
        assert self.engine.counts() == {"ready": 2, "failed": 1}
        status = self.engine.status(failed)
        assert (status.failed.year, status.failed_reason) == (2024, "Error: no")
        self.engine.upkeep(reap=True)
        self.engine.sweep()
        assert self.engine.command("retry", delays={failed: 0}, states=["failed"]) == 1
        jobs = self.engine.claim()
        assert [job.id for job in jobs] == [pending, locked, failed]
        assert [job.payload for job in jobs] == [{"n": 0}, {"n": 1}, {"n": 2}]
        self.engine.ack(*jobs)
        assert self.engine.counts() == {}


def text(name, **more):
    return {"name": name, "type": "text", **more}


class CutOff:
    """A proxy's rule that drops the answer to each new write of an install.

    Those that only add triggers are all alike, so it takes every eighth of them.
    """

    def __init__(self):
        self._seen, self._triggers, self.cuts = set(), 0, 0

    def __call__(self, line, body):
        is_sql = line.endswith("/sql") and not re.search(b'"(SELECT|WITH)', body)
        if body in self._seen or not (is_sql or line.startswith("PUT")):
            return None
        self._seen.add(body)
        if b"CREATE TRIGGER" in body:
            self._triggers += 1
            if self._triggers % 8 != 1:
                return None
        self.cuts += 1
        return "drop-response"
