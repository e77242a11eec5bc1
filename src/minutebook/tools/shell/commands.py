"""The tools that run commands."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from minutebook import threads
from minutebook.agent.context import Context
from minutebook.agent.entries import Ruled
from minutebook.agent.tools import Ruling, Tool, ToolError
from minutebook.models.protocol import Shared
from minutebook.tools.policy import Judge, Policy
from minutebook.tools.shell import wording
from minutebook.tools.shell.output import MAX_OUTPUT, Output
from minutebook.tools.shell.process import Process
from minutebook.tools.shell.runner import Order, Runner

MAX_TIMEOUT = 3600
MAX_BACKGROUND = 8
_PROGRESS_SECONDS = 0.25

Timeout = Annotated[float, Field(gt=0, le=MAX_TIMEOUT)]
Wait = Annotated[float, Field(ge=0, le=600)]


class _Background(NamedTuple):
    order: Order
    process: Process


class Commands:
    def __init__(self, runner: Runner, judge: Judge) -> None:
        self._runner, self._borders, self._judge = runner, runner.borders, judge
        self._background: dict[str, _Background] = {}

    def tools(self) -> list[Tool[..., Any]]:
        borders, kind = self._borders, self._runner.isolation.kind
        about = wording.describe_shell(borders.root, kind, borders.sandbox, bool(borders.python))
        own = Ruling("allow", "it concerns a command that has passed the policy")
        return [
            Tool(self.shell, description=about, sequential=True).ruled_by(self.rule),
            Tool(self.shell_start, sequential=True).ruled_by(self.rule),
            Tool(self.shell_output, sequential=True, idempotent=True).ruled_by(lambda _: own),
            Tool(self.shell_stop, sequential=True, idempotent=True).ruled_by(lambda _: own),
        ]

    def rule(self, arguments: Mapping[str, Any]) -> Ruling:
        bare, python = arguments.get("leave_sandbox"), self._borders.python
        gains = arguments.get("network") and (python or not self._borders.sandbox.allow_network)
        leaves = self._runner.is_sandboxed and bool(bare or gains)
        sandboxed = self._runner.isolation.kind != "none"
        ruling = self._judge.command(
            arguments["command"], sandboxed=sandboxed, leaves_sandbox=leaves
        )
        if ruling.verdict == "ask" and leaves and not bare:
            # Another reason, so that "always" for the network is not "always" for everything.
            what = "and to change the Python that runs Minutebook" if python else "only"
            return Ruling("ask", f"for the network {what}, {ruling.reason}")
        return ruling

    async def shell(
        self,
        ctx: Context[Any],
        command: str,
        timeout: Timeout = 120,
        network: bool = False,
        leave_sandbox: bool = False,
        reason: str = "",
    ) -> str:
        """Run a command.

        Args:
            timeout: Seconds after which it is killed.
            network: Ask the user to let it use the network, as to install packages.
            leave_sandbox: A last resort: ask the user to run it with no sandbox and no virtualenv.
            reason: Why it needs network or leave_sandbox. The user reads it.
        """
        order = await self._order(ctx, command, network, leave_sandbox)
        process = self._runner.start(order, Output(MAX_OUTPUT, _Progress(ctx)))
        late = None if await process.finish(timeout) else wording.timed_out(timeout, MAX_TIMEOUT)
        return self._report(order, process, late)

    async def shell_start(
        self,
        ctx: Context[Any],
        command: str,
        wait: Wait = 1,
        network: bool = False,
        leave_sandbox: bool = False,
        reason: str = "",
    ) -> str:
        """Start a command that keeps running, such as a server or a watcher, and get its id.

        It runs as with the shell tool. Do not add &. Later commands can reach it on localhost,
        unless the result says otherwise. Read it with shell_output, and end it with shell_stop.

        Args:
            wait: Seconds to wait before you get its output so far.
            network: As for shell.
            leave_sandbox: As for shell.
            reason: As for shell.
        """
        order = await self._order(ctx, command, network, leave_sandbox)
        if len(self._background) >= MAX_BACKGROUND:
            raise ToolError(
                f"there are already {MAX_BACKGROUND} background commands; call shell_stop on one"
                f" of: {'; '.join(self._listed())}"
            )
        id = f"bg-{secrets.token_hex(3)}"  # not counted, or an id from before a restart might fit
        process = self._runner.start(order._replace(serves=True), Output(MAX_OUTPUT))
        self._background[id] = _Background(order, process)
        self._end_with(ctx.scope.stage.shared, id)
        try:
            report = await self.shell_output(id, wait)
        except BaseException:  # nobody has learnt its id
            await self._end(id)
            raise
        if id in self._background and not self._is_reachable(order):
            report += (
                "\n[Commands in the sandbox cannot reach this one on localhost. To test a server,"
                " start it with & in the same shell command as its client.]"
            )
        return report

    async def shell_output(self, id: str, wait: Wait = 1) -> str:
        """Get what a background command has printed since you last looked, and whether it runs.

        Args:
            id: From shell_start.
            wait: Seconds to wait first. It returns sooner if the command ends.
        """
        order, process = self._find(id)
        try:
            ended = await process.wait(wait)
        finally:
            if process.task.done():
                self._background.pop(id, None)
        return self._report(order, process, None if ended else f"[Running, with id {id}.]")

    async def shell_stop(self, id: str) -> str:
        """Kill a background command with all that it started, and get its last output.

        Args:
            id: From shell_start.
        """
        order, process = self._find(id)
        had_ended = process.task.done()
        await self._end(id)
        return self._report(order, process, None if had_ended else "[Stopped.]")

    async def aclose(self) -> None:
        self._background.clear()
        await asyncio.gather(*(process.stop() for process in self._runner.running))

    async def _order(self, ctx: Context[Any], command: str, network: bool, bare: bool) -> Order:
        bare = bare and self._runner.is_sandboxed
        # With no sandbox, a program in the virtualenv must not pass for the one that was judged.
        virtualenv = not bare
        if self._runner.isolation.kind == "none":
            plain = Judge(Policy(), self._borders.root).command
            virtualenv = (await threads.call(plain, command, sandboxed=False)).verdict != "allow"
        reason = await _question(ctx)
        shown = await threads.call(self._judge.secrets, command, reason) if reason else ()
        return Order(command, network, False, bare, virtualenv, shown)

    def _report(self, order: Order, process: Process, status: str | None) -> str:
        output, hint = process.output.take(), None
        if self._runner.is_sandboxed and not order.bare:
            borders, failed = self._borders, not status and bool(process.exit_code)
            online = order.network or borders.sandbox.allow_network
            hint = wording.denial(order.command, output, failed, borders.outside, online)
        lines = [output.rstrip() or "[No output.]", status or f"[Exit code {process.exit_code}.]"]
        return "\n".join([*lines, hint] if hint else lines)

    def _is_reachable(self, order: Order) -> bool:
        if self._runner.isolation.kind != "bubblewrap" or self._borders.sandbox.allow_network:
            return True
        return self._runner.shares_loopback and not (order.bare or order.network)

    def _find(self, id: str) -> _Background:
        if id not in self._background:
            raise ToolError(wording.no_such_command(id, self._listed()))
        return self._background[id]

    def _listed(self) -> list[str]:
        return [f"{id} ({each.order.command[:60]})" for id, each in self._background.items()]

    async def _end(self, id: str) -> None:
        if ended := self._background.pop(id, None):
            await ended.process.stop()

    def _end_with(self, runtime: Shared, id: str) -> None:
        if (ids := runtime.values.get(self)) is None:
            ids = runtime.values[self] = set()
            runtime.push_async_callback(lambda: asyncio.gather(*map(self._end, ids)))
        ids.intersection_update(self._background)
        ids.add(id)


async def _question(ctx: Context[Any]) -> str:
    """What the gate asked about this call, if anything. Judged again, it could name more."""
    scope, reason = ctx.scope, ""
    async for page in scope.view.read(max(scope.current.reply, scope.run), scope.view.head):
        for each in page:
            if isinstance(each, Ruled) and ctx.call_key == f"{scope.view.session.uid}-{each.call}":
                reason = each.reason if each.verdict == "ask" else ""
    return reason


class _Progress:
    """Shows viewers the latest line, a few times a second."""

    def __init__(self, ctx: Context[Any]) -> None:
        self._ctx, self._due = ctx, 0.0

    def __call__(self, text: str) -> None:
        if time.monotonic() >= self._due and (lines := text[-500:].strip().splitlines()):
            self._due = time.monotonic() + _PROGRESS_SECONDS
            self._ctx.progress(lines[-1])
