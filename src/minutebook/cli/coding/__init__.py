"""Coding tasks, headless or in the TUI."""
