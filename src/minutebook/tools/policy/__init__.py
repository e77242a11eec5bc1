"""Allow, ask and forbid rules over commands and paths."""

from minutebook.tools.policy.judge import Judge
from minutebook.tools.policy.rules import Policy

__all__ = ["Judge", "Policy"]
