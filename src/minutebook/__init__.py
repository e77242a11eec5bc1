"""Minutebook: a runtime for LLM agents that never lose their place."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from minutebook.api import *  # noqa: F403
    from minutebook.runtime.task import Task as Task
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that `minutebook --help` imports next to nothing.
        if name == "Task":  # apart from the rest, as it brings the whole coding team
            return import_module("minutebook.runtime.task").Task
        if name == "__all__" or name[0].isupper() or name in ("run_sync", "tool"):
            return getattr(import_module("minutebook.api"), name)
        raise AttributeError(f"module 'minutebook' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return import_module("minutebook.api").__all__
