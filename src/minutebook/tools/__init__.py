"""Ready-made tools."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from minutebook.tools.ask_user import ask_user
from minutebook.tools.images import generate_image
from minutebook.tools.mcp import MCPServer, mcp_servers
from minutebook.tools.memory import Memories, StoreMemory
from minutebook.tools.search import web_search
from minutebook.tools.shell.settings import Sandbox
from minutebook.tools.skills import Skill, Skills
from minutebook.tools.spawn import spawn_agent
from minutebook.tools.todo import write_todos

if TYPE_CHECKING:
    from minutebook.tools.policy import Policy
    from minutebook.tools.workspace import Workspace

__all__ = [
    "MCPServer",
    "Memories",
    "Policy",
    "Sandbox",
    "Skill",
    "Skills",
    "StoreMemory",
    "Workspace",
    "ask_user",
    "generate_image",
    "mcp_servers",
    "spawn_agent",
    "web_search",
    "write_todos",
]

_LAZY = {"Policy": "policy.rules", "Workspace": "workspace"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
