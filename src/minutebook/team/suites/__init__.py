"""A project's test suite: the command that runs it, and what a run of it says."""

from minutebook.team.suites.detection import detect
from minutebook.team.suites.verdict import Verdict, read

__all__ = ["Verdict", "detect", "read"]
