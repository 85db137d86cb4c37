"""The queues' figures in Prometheus's text format."""

from collections.abc import Callable

from pbqueue.client.connection import Connection
from pbqueue.engine import workers
from pbqueue.engine.queues import all_infos, totals
from pbqueue.model.values import STATES, QueueInfo, Throughput
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.steps import Steps

PROMETHEUS_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_COUNTERS = {
    "succeeded": ("succeeded_total", "Tasks that succeeded."),
    "failed": ("failed_total", "Tasks that failed for good."),
    "retried": ("retried_total", "Failed attempts that are followed by another."),
    "started": ("started_total", "Attempts that started."),
    "waited": ("waited_seconds_total", "How long the started attempts had been ready, summed."),
}
_LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


@blocking
def prometheus(connection: Connection, queue: str | None = None) -> Steps[str]:
    """Gauges and counters of every queue, or of one."""
    session = connection.session
    infos = {info.queue: info for info in (yield from all_infos(session))}
    done = yield from totals(session)
    crews = [worker.queues for worker in (yield from workers.listed(session)) if worker.alive]
    names = [queue] if queue else sorted({*infos, *done}.union(*crews))
    queues = [infos.get(name, QueueInfo(name)) for name in names]

    def by_queue(name: str, meaning: str, value: Callable[[QueueInfo], float]) -> list[str]:
        return _heading(name, meaning) + [_sample(name, value(q), queue=q.queue) for q in queues]

    lines = _heading("tasks", "Stored tasks by state.")
    for info in queues:
        lines += (_sample("tasks", getattr(info, s), queue=info.queue, state=s) for s in STATES)
    lines += by_queue(
        "oldest_ready_seconds",
        "How long the oldest ready task has waited.",
        lambda info: info.oldest_ready,
    )
    lines += by_queue("paused", "1 while the queue is paused.", lambda info: int(info.paused))
    lines += by_queue(
        "workers", "Live worker processes.", lambda info: sum(info.queue in c for c in crews)
    )
    lines += by_queue(
        "worker_slots",
        "The concurrency of the live workers, summed.",
        lambda info: sum(crew.get(info.queue, 0) for crew in crews),
    )
    for figure, (name, meaning) in _COUNTERS.items():
        lines += _heading(name, meaning)
        lines += (_sample(name, getattr(done.get(n, Throughput()), figure), queue=n) for n in names)
    return "\n".join(lines) + "\n"


def _heading(name: str, meaning: str) -> list[str]:
    kind = "counter" if name.endswith("_total") else "gauge"
    return [f"# HELP pbqueue_{name} {meaning}", f"# TYPE pbqueue_{name} {kind}"]


def _sample(name: str, value: float, **labels: str) -> str:
    pairs = (f'{label}="{text.translate(_LABEL_ESCAPES)}"' for label, text in labels.items())
    return f"pbqueue_{name}{{{','.join(pairs)}}} {round(value, 3)}"


aprometheus = awaitable(prometheus)
