"""The supervisor's I/O. Each function is the whole life of a process."""

import time
from multiprocessing.connection import Connection as Pipe
from pathlib import Path

from pbqueue.engine import workers
from pbqueue.errors import PBQueueError, ServerUnavailable
from pbqueue.wire.drivers import run
from pbqueue.wire.session import Session
from pbqueue.wire.settings import Settings
from pbqueue.worker.supervisor.loading import Target

SECOND_LOOK = 0.5
RETRY_GAP = 0.2


def free_locks(pipe: Pipe, settings: Settings, tag: str, lease: float, died: bool) -> None:
    """Free the tasks of a child that has ended. Sends the reason if it cannot."""
    session = Session(settings, retry_for=0)
    try:
        _leave(session, tag, patience=lease)
        if died:  # its last claim may have been on its way, and have landed after this call
            time.sleep(SECOND_LOOK)
            _leave(session, tag, patience=lease)
    except PBQueueError as error:
        pipe.send(str(error))


def _leave(session: Session, tag: str, patience: float) -> None:
    deadline = time.monotonic() + patience
    while True:
        try:
            return run(workers.leave(session, f"{tag}-*", dead=True))
        except ServerUnavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(RETRY_GAP)


def watch_files(pipe: Pipe, targets: list[Target]) -> None:
    """Send the Python files that change. An empty list says that the watch has begun."""
    import watchfiles

    folders = {Path.cwd(), *(target.path.parent for target in targets if target.path)}
    watching = False
    for changes in watchfiles.watch(
        *filter(Path.is_dir, folders),
        watch_filter=watchfiles.PythonFilter(),
        rust_timeout=100,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    ):
        if changes or not watching:
            pipe.send(sorted({path for _, path in changes}))
        watching = True
