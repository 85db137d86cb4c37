"""`manage.py pbqueue_worker`."""

import argparse
import os
import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import connections

from pbqueue.errors import PBQueueError
from pbqueue.model.options import memory_size
from pbqueue.worker.supervisor.plan import Plan
from pbqueue.worker.supervisor.pool import Pool

_LOADER = "pbqueue.contrib.django.worker"


class Command(BaseCommand):
    help = "Run the project's tasks, in processes that are replaced if they die or hang."

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("modules", nargs="*", help="More modules with tasks, besides each app's `tasks`.")
        add("--queue", action="append", help="Run only this queue. Repeatable.")
        add("--processes", type=int, default=1, help="How many processes to run.")
        add("--concurrency", type=int, help="The most jobs at once in each process.")
        add("--grace", type=float, default=30, help="Seconds that running tasks get at a stop.")
        add("--burst", action="store_true", help="Exit when no task is ready or running.")
        add("--reload", action="store_true", help="Restart when a Python file changes.")
        add("--max-tasks", type=int, help="Replace a process after so many tasks.")
        add("--max-memory", type=memory_size, help="Or once it uses more, as in 500M or 2G.")
        add("--log-format", choices=["text", "json"], default="text")
        add("--log-level", choices=["debug", "info", "warning", "error"], default="info")

    def handle(self, *args: Any, **given: Any) -> None:
        targets = [f"{_LOADER}:{name}" for name in given["queue"] or ()] or [_LOADER]
        names = "processes concurrency grace burst reload max_tasks max_memory log_format log_level"
        options = {name: given[name] for name in names.split()}
        connections.close_all()  # a fork must not share them
        os.environ["PBQUEUE_DJANGO_MODULES"] = " ".join(given["modules"])
        try:
            plan = Plan(targets, **options)
            if plan.reload:  # its children must not inherit the project's modules
                os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
                os.execv(
                    sys.executable, [sys.executable, "-m", "pbqueue", "worker", *plan.arguments()]
                )
            Pool(plan).run()
        except PBQueueError as error:
            raise CommandError(str(error)) from None
