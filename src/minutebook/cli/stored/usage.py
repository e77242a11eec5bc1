"""What a session has used, by agent and model."""

from minutebook.cli import stores
from minutebook.cli.flags import Flags
from minutebook.cli.output import dollars, say_json, say_table
from minutebook.messages import Usage
from minutebook.runtime.accounts import UsageRow


def show_usage(flags: Flags, id: str, owner: str | None, as_json: bool) -> None:
    with stores.opened(flags) as store:
        rows = store.wait(store.runtime.session(id=id, owner=owner).usage())
    costs = [row.cost for row in rows if row.cost is not None]
    total = UsageRow(
        "total",
        "",
        sum(row.attempts for row in rows),
        sum(row.failures for row in rows),
        sum(row.seconds for row in rows),
        sum((row.usage for row in rows), Usage()),
        sum(costs) if len(costs) == len(rows) else None,
        sum(row.known_cost for row in rows),
    )
    if as_json:
        return say_json({"id": id, "rows": rows, "usage": total.usage, "cost": total.cost})
    heading = ("AGENT", "MODEL", "CALLS", "FAILED", "INPUT", "CACHED", "OUTPUT", "SECONDS", "COST")
    say_table([heading, *map(_cells, [*rows, total])])


def _cells(row: UsageRow) -> list[str]:
    used = row.usage
    counts = (row.attempts, row.failures, used.input_tokens, used.cache_read_tokens)
    numbers = [f"{count:,}" for count in (*counts, used.output_tokens)]
    partly = f", at least {dollars(row.known_cost)}" if row.cost is None and row.known_cost else ""
    return [row.agent, row.model, *numbers, f"{row.seconds:.1f}", dollars(row.cost) + partly]
