"""Rooms at the terminal."""
