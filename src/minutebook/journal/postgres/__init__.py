"""The store for many machines: one schema of a PostgreSQL database."""

from minutebook.journal.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
