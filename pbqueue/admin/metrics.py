"""The queues' figures in Prometheus's text format."""

import itertools
from collections.abc import Callable

from pbqueue.admin import health
from pbqueue.client.connection import Connection
from pbqueue.engine import run_times, workers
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
    checkup = yield from health.check(session, list(infos.values()))
    took = yield from run_times.by_queue(session, 15)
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
        "How long the oldest ready task has waited, or a dead lease or an overdue schedule.",
        lambda info: max([info.oldest_ready, *(one.seconds for one in checkup.of(info.queue))]),
    )
    lines += by_queue(
        "healthy", "1 while it has no problem.", lambda q: int(not checkup.of(q.queue))
    )
    lines += _heading("problems", "What `pbqueue health` finds, by kind.")
    for name, kind in itertools.product(names, health.KINDS):
        found = sum(one.kind == kind for one in checkup.of(name))
        lines.append(_sample("problems", found, queue=name, kind=kind))
    lines += _heading("run_seconds", "How long the jobs of the last 15 minutes took.")
    for name, times in ((name, took[name]) for name in names if name in took):
        lines.append(_sample("run_seconds", times.median, queue=name, quantile="0.5"))
        lines.append(_sample("run_seconds", times.p95, queue=name, quantile="0.95"))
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
    return f"pbqueue_{name}{{{','.join(pairs)}}} {round(value, 6 if value < 1 else 3)}"


aprometheus = awaitable(prometheus)
