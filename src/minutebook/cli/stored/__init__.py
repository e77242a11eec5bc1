"""The verbs that work on stored sessions and call no model."""
