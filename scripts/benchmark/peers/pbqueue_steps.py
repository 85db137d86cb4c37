"""pbqueue's durable steps. The long run is pushed, picked up by an idle worker, and awaited."""

from pbqueue import Connection, Job, Queue


class Flows:
    def __init__(self, address, noop, is_async):
        def step() -> int:
            return noop()

        def flow(steps: int, job: Job) -> None:
            for number in range(steps):
                job.step(f"step-{number}", step)

        async def async_flow(steps: int, job: Job) -> None:
            for number in range(steps):
                await job.astep(f"step-{number}", step)

        self._handler = async_flow if is_async else flow
        connection = Connection(**address)
        self._queue = Queue[int]("flows", connection=connection)
        self._lone = Queue[int]("lone", connection=connection)
        self._lone.process()(self._handler)

    def run_one(self, steps):
        self._lone.push(steps, keep=True).result()

    def enqueue(self, runs, steps):
        self._lone.close()
        self._queue.push_many([steps] * runs)

    def start(self, at_once):
        self._queue.process(concurrency=at_once)(self._handler)

    def left(self):
        return self._queue.size()
