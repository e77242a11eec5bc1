"""Snapshots of a workspace: what a task changed there, and the way back."""
