"""A typed task queue that lives in a stock PocketBase."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pbqueue.testing as testing  # noqa: F401
    from pbqueue.public import *  # noqa: F403
else:
    # The names load on first use, so that `pbqueue --help` imports neither httpx nor pydantic.
    _FUNCTIONS = (
        "__all__",
        "add_middleware",
        "consume",
        "current_job",
        "remove_middleware",
        "task",
    )

    def __getattr__(name: str) -> object:
        if name[0].isupper() or name in _FUNCTIONS:
            return getattr(importlib.import_module("pbqueue.public"), name)
        if name == "testing":
            return importlib.import_module("pbqueue.testing")
        if name == "__version__":
            return importlib.import_module("pbqueue.model.release").RELEASE
        raise AttributeError(f"module 'pbqueue' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__getattr__("__all__"))
