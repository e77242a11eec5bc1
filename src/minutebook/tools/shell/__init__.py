"""Commands, and the sandbox that they run in."""
