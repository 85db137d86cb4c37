"""The web dashboard: an ASGI app with a page, its JSON API and `/metrics`."""

from pbqueue.dashboard.app import Dashboard, create_app

__all__ = ["Dashboard", "create_app"]
