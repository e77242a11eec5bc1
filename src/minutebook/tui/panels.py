"""Readings of a task's status: the top of the screen, the plan and the models."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from minutebook.models.chain import ChainStatus
from minutebook.runtime.accounts import UsageRow
from minutebook.team.entries import ROLE_OF
from minutebook.team.options import Role, TeamOptions
from minutebook.team.status import TaskStatus
from minutebook.tui.lines import ACCENT, BAD, DIM, GOOD, HEADING, WARN, Line, brief, dollars, prose

Providers = Mapping[Role, ChainStatus]
_STATES = {"pending": ("○", DIM), "running": ("●", ACCENT), "done": ("✓", GOOD)}


def header(options: TeamOptions | None, status: TaskStatus | None, providers: Providers) -> Line:
    at_work = [ROLE_OF[job.duty] for job in status.jobs] if status else []
    roles = [providers[role] for role in at_work or ["coder"] if role in providers]
    models = dict.fromkeys(str(each.active) for each in roles)
    text = " · ".join([Path(options.workspace).name if options else "", *models])
    is_amiss = any(each.active != each.preferred or any(each.resting) for each in roles)
    tail = f"  {' · '.join(_spend(status))}" if status else ""
    return Line(text, WARN if is_amiss else "", "Minutebook  ", HEADING, "cut", tail)


def warnings(banner: str | None, status: TaskStatus | None) -> list[Line]:
    lines = prose(banner, f"bold {WARN}") if banner else []
    opened = status and status.sandbox
    if opened and opened.sandbox == "none":
        text = "No sandbox: commands that you approve run with all your rights."
        lines += prose(f"{text} {brief(opened.problem or '')}", BAD, "! ")
    elif opened and opened.sandbox == "external":
        lines += prose("No sandbox: commands run unasked, with all your rights.", WARN, "! ")
    return lines


def plan(status: TaskStatus | None, *, in_full: bool) -> list[Line]:
    lines = []
    for number, each in enumerate(status.plan if status else (), 1):
        step, (sign, style) = each.step, _STATES[each.state]
        if not in_full:
            lines.append(Line(brief(step.title), "", f"{sign} {number} ", style, "cut"))
            continue
        lines += [Line(brief(step.title), HEADING, f"{sign} {number} ", style)]
        lines += prose(step.instructions, "", "    ") if step.instructions else []
        lines += prose(f"Files: {', '.join(step.files)}", DIM, "    ") if step.files else []
        lines += (
            prose(f"After: {', '.join(map(str, step.after))}", DIM, "    ") if step.after else []
        )
        lines += [Line()]
    return lines or [Line("No plan yet.", DIM)]


def models(
    status: TaskStatus | None, providers: Providers, usage: Sequence[UsageRow]
) -> list[Line]:
    lines = [Line(" · ".join(_spend(status))), Line()] if status else []
    sharing: dict[tuple[object, ...], list[Role]] = {}
    for role, each in providers.items():
        sharing.setdefault((*map(str, each.chain), each.latency, each.last_error), []).append(role)
    for roles in sharing.values():
        lines += [Line(", ".join(roles).capitalize(), HEADING), *_health(providers[roles[0]])]
    if usage:
        lines += [Line(), Line("", tail=" calls failed        in      out      cost")]
    for row in usage:
        tokens = f"{row.usage.input_tokens:>10,}{row.usage.output_tokens:>9,}"
        cost = "?" if row.cost is None else dollars(row.cost)
        tail = f"{row.attempts:>6,}{row.failures:>7,}{tokens}{cost:>10}"
        lines.append(Line(row.model, "", f"{row.agent:10}", ACCENT, "cut", tail))
    return lines


def _health(status: ChainStatus) -> list[Line]:
    lines = []
    for spec, resting in zip(status.chain, status.resting, strict=True):
        if resting:
            lines.append(
                Line(f"{spec}: failing, and last in line for {resting:.0f} s", BAD, "✗ ", BAD)
            )
        elif spec != status.active:
            lines.append(Line(f"{spec}: in reserve", DIM, "○ "))
        else:
            latency = (
                "no answer yet" if status.latency is None else f"answered in {status.latency:.2f} s"
            )
            lines.append(Line(f"{spec}: {latency}", "", "● ", GOOD))
    if status.last_error:
        lines += prose(
            f"Last error ({status.last_error_kind}): {brief(status.last_error)}", WARN, "  "
        )
    return lines


def _spend(status: TaskStatus) -> list[str]:
    usd = "" if status.usd_left is None else f" ({dollars(status.usd_left)} left)"
    tokens = "" if status.tokens_left is None else f" ({status.tokens_left:,} left)"
    return [f"{status.usage.total_tokens:,} tokens{tokens}", dollars(status.cost) + usd]
