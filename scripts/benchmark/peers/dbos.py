"""DBOS on PostgreSQL. The long run is called directly, with no queue in between."""

from dbos import DBOS, DBOSClient


class Flows:
    def __init__(self, url, noop):
        step = DBOS.step(name="step")(noop)

        @DBOS.workflow(name="flow")
        def flow(steps):
            for _ in range(steps):
                step()

        self.run_one, self._url = flow, url
        self._launch()

    def _launch(self):
        DBOS(config={"name": "bench", "system_database_url": self._url, "log_level": "ERROR"})
        DBOS.launch()

    def enqueue(self, runs, steps):
        DBOS.destroy()
        self._client = DBOSClient(system_database_url=self._url, application_name="bench")
        for _ in range(runs):
            self._client.enqueue({"queue_name": "flows", "workflow_name": "flow"}, steps)

    def start(self, at_once):
        self._client.register_queue("flows", worker_concurrency=at_once, polling_interval_sec=0.01)
        self._launch()

    def left(self):
        unfinished = ["PENDING", "ENQUEUED"]
        return self._client.list_workflows(status=unfinished, limit=1, load_input=False)
