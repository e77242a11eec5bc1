"""The Tester, which is no model: it runs the project's own commands and reads their verdict."""

import json
import secrets
import time
from collections.abc import Callable

from minutebook import threads
from minutebook.agent.entries import Requested
from minutebook.errors import ConfigError
from minutebook.journal.entry import Entry
from minutebook.team import entries as t
from minutebook.team import suites
from minutebook.team.site import Site
from minutebook.team.work import Work
from minutebook.tools.shell import Finished

MAX_READ = 20_000_000  # characters of output from which failures are named
_HEAD, _TAIL = 3_000, 9_000  # and those that are kept


class Tester:
    def __init__(
        self, site: Site, record: Callable[[Entry], None], show: Callable[[object], None]
    ) -> None:
        self._site = site
        self._record = record
        self._show = show

    async def set_up(self) -> list[Entry]:
        command = self._site.options.setup_command
        assert command
        done = await self._run("setup", command)
        if done.exit_code != 0:
            how = "timed out" if done.exit_code is None else f"exited with {done.exit_code}"
            raise ConfigError(f"the set-up command {how}: {done.output[-1000:].strip()}")
        return [t.SetUp(_ends(done.output))]

    async def test(self, work: Work, uid: str, baseline: bool) -> list[Entry]:
        given = self._site.options.test_command
        command = given or work.test_command or await threads.call(suites.detect, self._site.root)
        if command is None:
            return [t.Tested("no_tests", "no test command was given or found", baseline)]
        if not given and not work.test_approved:
            ruling = self._site.workspace.judge(command)
            if ruling.verdict == "ask":
                return [self._request(work, uid, command, ruling.reason)]
        done = await self._run("baseline" if baseline else "test", command)
        verdict = await threads.call(suites.read, command, done.exit_code, done.output)
        details = (command, done.exit_code, verdict.failures, _ends(done.output), done.seconds)
        return [t.Tested(verdict.outcome, verdict.summary, baseline, *details)]

    async def _run(self, purpose: t.Purpose, command: str) -> Finished:
        if (ruling := self._site.workspace.judge(command)).verdict == "forbid":
            raise ConfigError(f"`{command}` may not run: {ruling.reason}")
        self._record(t.CommandStarted(purpose, command))
        return await self._site.workspace.run(
            command,
            timeout=self._site.options.test_timeout,
            network=purpose == "setup",
            on_output=lambda text: self._show(t.CommandOutput(text)),
            max_output=MAX_READ,
        )

    def _request(self, work: Work, uid: str, command: str, reason: str) -> Requested:
        approvals = self._site.options.approvals
        return Requested(
            work.seq,
            t.TESTER,
            f"{uid}-{secrets.token_hex(4)}",
            "approval",
            t.TESTER,
            "shell",
            json.dumps({"command": command}),
            reason,
            expires_at=time.time() + approvals.timeout if approvals.timeout else None,
            on_timeout=approvals.on_timeout,
        )


def _ends(output: str) -> str:
    if (left_out := len(output) - _HEAD - _TAIL) <= 0:
        return output
    return f"{output[:_HEAD]}\n[{left_out:,} characters are left out]\n{output[-_TAIL:]}"
