"""Django: a back end for `django.tasks`, `manage.py pbqueue_worker`, and pushes on commit."""

from typing import TYPE_CHECKING, Any

from pbqueue.contrib.django.commit import push_on_commit

if TYPE_CHECKING:
    from pbqueue.contrib.django.backend import Backend

__all__ = ["Backend", "push_on_commit"]


def __getattr__(name: str) -> Any:
    """`django.tasks` came with Django 6, and the rest works without it."""
    if name == "Backend":
        from pbqueue.contrib.django.backend import Backend

        return Backend
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
