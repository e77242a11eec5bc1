"""Finding owners' memories."""

from collections.abc import Sequence

from minutebook.journal.postgres.database import Database, escaped, unescaped
from minutebook.journal.store import Fact

_NEWEST = "SELECT key, text, at FROM mb.memories WHERE owner = $1 ORDER BY at DESC LIMIT $2"
# BM25, as SQLite ranks. PostgreSQL's own ranking does not favour rare words.
_BEST = """
    WITH asked AS MATERIALIZED (SELECT mb.terms($1, $3) AS terms),
    found AS MATERIALIZED (
        SELECT key, at, terms FROM mb.memories WHERE terms && (SELECT terms FROM asked)
    ),
    hits AS (
        SELECT key, at, size, count(*) AS times, count(*) OVER (PARTITION BY term) AS facts
        FROM found, cardinality(terms) size, unnest(terms) term
        WHERE term IN (SELECT unnest(terms) FROM asked) GROUP BY key, at, size, term
    ),
    best AS (
        SELECT key, sum(
            ln(1 + (total - facts + 0.5)::float8 / (facts + 0.5))
            * times / (times + 0.3 + 0.9 * size / usual)
        )::float4 AS score
        FROM hits, (SELECT count(*), avg(cardinality(terms))::float8 FROM found) all_ (total, usual)
        GROUP BY key, at ORDER BY score DESC, at DESC LIMIT $2
    )
    SELECT key, text, at FROM best JOIN mb.memories USING (key) WHERE owner = $1
    ORDER BY score DESC, at DESC
"""


async def find(db: Database, owner: str, words: Sequence[str] | None, limit: int) -> list[Fact]:
    if words is None:
        rows = await db.fetch(_NEWEST, owner, limit)
    else:
        rows = await db.fetch(_BEST, owner, limit, [*map(escaped, words)]) if words else []
    return [Fact(key, unescaped(text), at) for key, text, at in rows]
