"""The verbs of the coding team, and their options."""

import click

from minutebook.cli import owed
from minutebook.cli.flags import Flags
from minutebook.cli.verbs.options import (
    json_option,
    limit_options,
    model_options,
    owner_option,
    store_options,
    team_options,
    tool_options,
)


@click.command()
@click.argument("task", nargs=-1)
@click.option("--session", "-s", "id", metavar="ID", help="Name the task, or follow one up.")
@click.option("--mock", is_flag=True, help="A scripted demo on a throwaway project, with no key.")
@click.option("--schema", is_flag=True, help="Print the JSON Schema of the headless report.")
@owner_option
@team_options
@model_options
@limit_options
@tool_options
@store_options
def code(
    flags: Flags, task: tuple[str, ...], id: str | None, mock: bool, schema: bool, owner: str | None
) -> int:
    """Have a team make a tested and reviewed change to a repository.

    With --headless or no terminal, it prints one JSON object, and rolls back a task that fails.
    In place of a "-" in TASK, standard input is read.
    """
    if schema:
        import json

        click.echo(json.dumps(owed.schema(), indent=2))
        return 0
    if mock:
        from minutebook.cli.coding import demo

        return demo.demo(flags)
    from minutebook.cli import inputs
    from minutebook.cli.coding import tasks

    text = inputs.task(task) if task or flags.report.is_owed else None  # or it is typed later
    return tasks.code(flags, text, id, owner)


@click.command()
@click.argument("id")
@click.option("--to", metavar="STEP", type=click.IntRange(0), help="Keep the steps up to this one.")
@click.option("--undo", is_flag=True, help="Take back the last rollback.")
@owner_option
@json_option
@store_options
def rollback(
    flags: Flags, id: str, to: int | None, undo: bool, owner: str | None, as_json: bool
) -> int:
    """Undo a coding task's changes, sparing files that you have changed since.

    `minutebook show ID` numbers its steps.
    """
    if undo and to is not None:
        raise click.UsageError("Give --to or --undo, not both")
    from minutebook.cli.coding import rollback

    return rollback.rollback(flags, id, to or 0, undo, owner, as_json)


VERBS = [code, rollback]
