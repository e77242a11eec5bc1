"""Commands, and the sandbox that they run in."""

from minutebook.tools.shell.settings import Finished, Isolation, Sandbox

__all__ = ["Finished", "Isolation", "Sandbox"]
