"""Snapshots of a workspace: what a task changed there, and the way back."""

from minutebook.team.snapshots.changes import Diff, FileChange, Rollback
from minutebook.team.snapshots.folders import erase
from minutebook.team.snapshots.lock import TaskBusy, WorkspaceBusy
from minutebook.team.snapshots.snapshots import Snapshots

__all__ = ["Diff", "FileChange", "Rollback", "Snapshots", "TaskBusy", "WorkspaceBusy", "erase"]
