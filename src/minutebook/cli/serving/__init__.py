"""The server and the worker."""
