"""The options that verbs share. Each puts its value in `Flags`."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from minutebook.cli.flags import Flags

F = TypeVar("F", bound=Callable[..., Any])

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPAN = r"(\d{1,9}(?:\.\d+)?) ?([smhdw]|(?:sec|second|min|minute|hour|day|week)s?)(?![a-z]) ?"


def seconds_in(text: str) -> float:
    """Read a duration such as "90s" or "1h30m". Raises ValueError."""
    # "6M" may mean months, and reading it as minutes would prune what should be kept.
    spelled = text.strip().lower()
    if re.search(r"M\b", text) or not re.fullmatch(f"(?:{_SPAN}){{1,5}}", spelled):
        raise ValueError(f"{text!r} is not a duration such as 90s, 15m, 12h, 30d or 2w")
    return sum(float(number) * _SECONDS[unit[0]] for number, unit in re.findall(_SPAN, spelled))


def deadline(text: str) -> float:
    return seconds_in(f"{text}s" if re.fullmatch(r"[\d.]+", text) else text)


def _shared(*names: str, **settings: Any) -> Callable[[F], F]:
    def keep(context: click.Context, option: click.Parameter, value: object) -> None:
        setattr(context.ensure_object(Flags), str(option.name), value)

    return click.option(*names, expose_value=False, callback=keep, **settings)


def _switch(name: str, help: str) -> Callable[[F], F]:
    """It can be turned off too, as a session or the configuration may have turned it on."""
    return _shared(f"--{name}/--no-{name}", default=None, help=help)


def _choice(*names: str, among: str, help: str) -> Callable[[F], F]:
    return _shared(*names, type=click.Choice(among.split(), case_sensitive=False), help=help)


def _time(*names: str, help: str) -> Callable[[F], F]:
    return _shared(*names, metavar="TIME", type=deadline, help=help)


def _together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(verb: F) -> F:
        for option in reversed(options):
            verb = option(verb)
        return verb

    return decorate


store_options = _together(
    _shared(
        "--store", metavar="PATH", help="A file or a postgresql:// URL.  [env: MINUTEBOOK_STORE]"
    ),
    _shared("--config", metavar="FILE", help="Use and trust this file.  [env: MINUTEBOOK_CONFIG]"),
    click.make_pass_decorator(Flags, ensure=True),
)
model_options = _together(
    _shared(
        "--model",
        "-m",
        metavar="NAME",
        multiple=True,
        help="Such as openai:gpt-5. Repeat it for fallbacks.  [env: MINUTEBOOK_MODEL]",
    ),
    _shared("--base-url", metavar="URL", help="Any OpenAI-compatible server that has the model."),
)
agent_option: Callable[[Any], Any] = _shared(
    "--agent", metavar="FILE.py:NAME", help="An Agent in a file, or a configured name."
)
limit_options = _together(
    _shared("--max-rounds", metavar="N", type=click.IntRange(1), help="Model calls in one run."),
    _shared("--budget-usd", "usd", metavar="DOLLARS", type=float, help="For the whole session."),
    _shared("--budget-tokens", "tokens", metavar="N", type=int, help="For the whole session."),
    _time("--deadline", "seconds", help="For one run, as in 900 or 15m."),
    _choice(
        "--approval",
        among="interactive auto-approve allow reject",
        help="How calls that need approval are decided.",
    ),
    _time("--approval-timeout", help="How long a request may wait."),
    _choice("--on-timeout", among="reject allow fail", help="What becomes of it then."),
)
tool_options = _together(
    _shared("--mcp", metavar="FILE", multiple=True, help="Use the servers of an mcpServers file."),
    _shared("--skills", metavar="FOLDER", multiple=True, help="Offer the skills in this folder."),
    _shared("--workspace", metavar="FOLDER", help="Where to work. By default, here."),
    _choice("--sandbox", "mode", among="auto external", help="external: none, in a container."),
    _switch("allow-network", "Let commands use the network."),
    _shared("--allow-write", metavar="PATH", multiple=True, help="Let commands write here too."),
    _shared("--allow-read", metavar="PATH", multiple=True, help="Let commands read this too."),
    _shared("--pass-env", metavar="NAME", multiple=True, help="Give commands this variable."),
    _shared("--allow", metavar="RULE", multiple=True, help="Do not ask for this: 'npm run'."),
    _shared("--ask", metavar="RULE", multiple=True, help="Ask for this: 'write:*.lock'."),
    _shared("--forbid", metavar="RULE", multiple=True, help="Never let this be: 'git push'."),
)
agent_options = _together(
    model_options,
    agent_option,
    _shared("--instructions", metavar="TEXT", help="Replace the agent's instructions."),
    limit_options,
    _choice("--tools", among="none read-only all", help="Offer the workspace's files and shell."),
    tool_options,
)
team_options = _together(
    _shared("--headless", is_flag=True, help="Print progress, then one JSON object."),
    _shared("--events", metavar="FILE", help="Write JSON Lines as it goes."),
    _shared("--patch", metavar="FILE", help="Write the task's diff, even if it is rolled back."),
    _switch("keep", "Leave the changes of a task that fails."),
    _switch("solo", "Only one Coder and the Tester."),
    _shared("--setup-command", metavar="COMMAND", help="Run once, first, with the network."),
    _shared("--test-command", metavar="COMMAND", help="By default it is detected."),
    _time("--test-timeout", help="For one run of the tests."),
    _switch("baseline", "Run the tests before any change, as is the default."),
    _switch("allow-failing", "Accept failures that were there before."),
    _shared("--max-retries", metavar="N", type=click.IntRange(0), help="After tests, and review."),
    _time("--max-runtime", help="Of work, not counting waits."),
    _shared(
        "--role-model", metavar="ROLE=NAME", multiple=True, help="As in reviewer=openai:gpt-5."
    ),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
owner_option = click.option("--owner", metavar="NAME", help="Reach only this owner's sessions.")
