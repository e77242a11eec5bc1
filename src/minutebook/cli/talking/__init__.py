"""Conversations with an agent, and its requests to people."""
