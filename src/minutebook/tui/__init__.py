"""A coding task in a terminal."""

from minutebook.tui.app import run

__all__ = ["run"]
