"""A typed task queue that lives in a stock PocketBase."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pbqueue.public import *  # noqa: F403
else:
    # The names load on first use, so that `pbqueue --help` imports neither httpx nor pydantic.

    def __getattr__(name: str) -> object:
        if name[0].isupper() or name in ("consume", "__all__"):
            return getattr(importlib.import_module("pbqueue.public"), name)
        if name == "__version__":
            return importlib.import_module("pbqueue.model.release").RELEASE
        raise AttributeError(f"module 'pbqueue' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__getattr__("__all__"))
