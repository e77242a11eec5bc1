"""The coding team: a state machine whose roles are agents in child sessions."""

from minutebook.team.entries import CommandOutput
from minutebook.team.options import TeamOptions, TeamSetup
from minutebook.team.report import Report
from minutebook.team.snapshots.changes import Diff, FileChange, Rollback
from minutebook.team.status import TaskStatus
from minutebook.team.team import Team

__all__ = [
    "CommandOutput",
    "Diff",
    "FileChange",
    "Report",
    "Rollback",
    "TaskStatus",
    "Team",
    "TeamOptions",
    "TeamSetup",
]
