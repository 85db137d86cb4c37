"""Importing this declares all of a project's handlers. `pbqueue_worker` has each child do so."""

import importlib
import os

import django
from django.apps import apps
from django.utils.module_loading import autodiscover_modules

from pbqueue.worker import registry

if not apps.ready:
    django.setup()
autodiscover_modules("tasks")
for name in os.getenv("PBQUEUE_DJANGO_MODULES", "").split():
    importlib.import_module(name)
if django.VERSION >= (6,):
    from django.tasks import task_backends

    from pbqueue.contrib.django.backend import Backend

    for backend in task_backends.all():
        if isinstance(backend, Backend):
            backend.handled_queues()
registry.collect_earlier()
