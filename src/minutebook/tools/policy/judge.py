"""Applying a policy to a command, or to the paths of a file tool."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from minutebook.agent.tools import Ruling, strictest
from minutebook.tools.policy import named, read_only, words
from minutebook.tools.policy.parsing import MAX_CHARACTERS, Script, parse
from minutebook.tools.policy.paths import PathRules, Verdict
from minutebook.tools.policy.rules import CommandRule, Policy, parse_rule
from minutebook.tools.policy.words import Words

_SHOWN = 200  # characters
_MAX_LOOKUPS = 5000


class Judge:
    """It only judges text, and runs nothing. It looks at the workspace for links and globs.

    The reason for a question is the key of its grant, so it always ends with the whole command.
    """

    def __init__(self, policy: Policy, root: Path) -> None:
        self._paths = PathRules(policy, root)
        self._allow, self._ask, self._forbid = (
            [rule for rule in map(parse_rule, rules) if isinstance(rule, CommandRule)]
            for rules in (policy.allow, policy.ask, policy.forbid)
        )

    def command(self, command: str, *, sandboxed: bool, leaves_sandbox: bool = False) -> Ruling:
        """Raises `ConfigError` if the `code` extra is missing."""
        script = parse(command)
        rulings = [*self._on_commands(script), *(ruling for _, ruling in self._on_files(script))]
        if script.problem:
            rulings.append(Ruling("ask", f"it cannot be checked, as {script.problem}"))
        if script.problem or any(
            rule.may_meet(x) for rule in self._forbid for x in script.commands
        ):
            rulings += self._on_mentions(command[:MAX_CHARACTERS], bool(script.problem))
        if leaves_sandbox:
            rulings.insert(0, Ruling("ask", "it leaves the sandbox"))
        elif sandboxed:
            rulings.append(Ruling("allow", "it runs in the sandbox"))
        else:
            rulings += self._without_sandbox(script)
        ruling = strictest(rulings)
        if ruling.verdict != "ask":
            return ruling
        return Ruling("ask", f"{ruling.reason}: {_quote(command)}")

    def secrets(self, command: str, reason: str) -> list[str]:
        """What the command may read once it is approved for this reason, which names each."""
        asked = {path for path, x in self._on_files(parse(command)) if path and x.reason in reason}
        return sorted(path for path in asked if self.verdict("read", path) == "ask")

    def paths(self, reads: Sequence[str], writes: Sequence[str]) -> Ruling:
        """The file tools themselves keep to the workspace."""
        rulings = [
            self._on_path(access, self._paths.normal(path))
            for access, paths in (("read", reads), ("write", writes))
            for path in paths
        ]
        return strictest(rulings or [Ruling("allow", "no rule is against it")])

    def verdict(self, access: str, path: str) -> Verdict:
        """For a normalised path from the workspace's root."""
        return self._paths.rule(access, path)[0]

    def may_read(self, path: str) -> bool:
        return self.verdict("read", path) == "allow"

    def forbids_writing(self, path: str) -> bool:
        return bool(self._paths.restriction("write")) and self.verdict("write", path) == "forbid"

    def _on_path(self, access: str, path: str, verb: str = "") -> Ruling:
        verdict, rule = self._paths.rule(access, path)
        verb = verb or f"{access}s"
        if verdict == "allow":
            return Ruling(
                verdict, f"the rule `{rule}` allows it" if rule else "no rule is against it"
            )
        if rule:
            return Ruling(verdict, f"it {verb} {_quote(path)}, which meets the rule `{rule}`")
        return Ruling(verdict, f"it {verb} the secret {_quote(path)}")

    def _on_commands(self, script: Script) -> Iterator[Ruling]:
        commands = dict.fromkeys(script.commands)
        for rule in (*self._forbid, *self._ask):
            if any(map(rule.meets, commands)):
                reason = f"it meets the rule `{rule.text}`"
                yield Ruling("forbid" if rule in self._forbid else "ask", reason)
            elif any(map(rule.may_meet, commands)):
                yield Ruling("ask", f"what it computes may meet the rule `{rule.text}`")

    def _on_mentions(self, command: str, with_paths: bool) -> Iterator[Ruling]:
        """A question may be approved unseen, so doubt must be no way past a forbid."""
        given = set(re.split(r"[\s;&|<>()`={},$]+", re.sub(r"""\\\n|[\\'"]""", "", command)))
        met = [rule.text for rule in self._forbid if rule.is_among(given)]
        for path in sorted(map(self._paths.normal, given - {""})) if with_paths else ():
            found = (self._paths.rule(access, path) for access in ("read", "write"))
            met += [rule for verdict, rule in found if rule and verdict == "forbid"]
        for text in met[:1]:
            why = f"it has the words of the rule `{text}`, and is not plain enough to rule that out"
            yield Ruling("forbid", why)

    def _on_files(self, script: Script) -> Iterator[tuple[str, Ruling]]:
        """Each path that is not simply allowed, or "" where it cannot be told."""
        reads, writes = dict.fromkeys(named.read(script)), dict.fromkeys(named.written(script))
        folders = named.folders(script, self._paths.root)
        if folders is None or len(folders) * named.lookups([*reads, *writes]) > _MAX_LOOKUPS:
            yield "", Ruling("ask", "it names too many paths to check")
            return
        guard = self._paths.restriction("write")
        for access, verb, given in ("read", "names", reads), ("write", "writes", writes):
            for word in given:
                found = self._restricted(access, word, folders)
                yield from ((path, self._on_path(access, path, verb)) for path in found)
                # The sandbox guards only what exists, and only against a forbid.
                if access == "write" and guard and named.matches(word, folders[0]) is None:
                    yield "", Ruling("ask", f"what it computes may meet the rule `{guard}`")

    def _restricted(self, access: str, word: str, folders: list[str]) -> list[str]:
        """The paths that the word may name, and that need more than the default."""
        if not (skeleton := named.skeleton(word)):
            return []

        def restricted(names: Sequence[str], folder: str) -> list[str]:
            paths = [path for name in names for path in self._resolved(folder, name)]
            return [path for path in paths if self.verdict(access, path) != "allow"]

        found = [path for folder in folders for path in restricted([skeleton], folder)]
        # `ls *` names no secret, even if it matches one, but `cat .env*` and `rm *` do.
        is_aimed = found or (access == "write" and self._paths.restriction(access))
        if is_aimed and not words.is_literal(word):
            matched = [restricted(named.matches(word, folder) or [], folder) for folder in folders]
            found = [path for paths in matched for path in paths] or found
        if there := [x for x in found if os.path.lexists(os.path.join(self._paths.root, x))]:
            return there
        # A secret that is not there cannot be read, and a word such as item.key may be code.
        is_moot = access == "read" and named.matches(word, folders[0]) is not None
        return [x for x in found if not is_moot or self._paths.rule(access, x)[1]][-1:]

    def _resolved(self, folder: str, name: str) -> list[str]:
        path = os.path.join(folder, name)
        is_there = os.path.lexists(path) or ("/" in name and os.path.isdir(os.path.dirname(path)))
        forms = [path, os.path.realpath(path)] if is_there else [path]
        return list(dict.fromkeys(map(self._paths.normal, forms)))

    def _without_sandbox(self, script: Script) -> Iterator[Ruling]:
        asks = Ruling("ask", "there is no sandbox, and it is not plainly read-only")
        folders = named.folders(script, self._paths.root)
        lookups = named.lookups(word for command in script.commands for word in command)
        if not script.is_plain or not folders or len(folders) * lookups > _MAX_LOOKUPS:
            yield asks
            return
        for command in dict.fromkeys(script.commands):
            if rule := next((rule for rule in self._allow if rule.allows(command)), None):
                yield Ruling("allow", f"the rule `{rule.text}` allows it")
            elif all(self._only_reads(command, folder) for folder in folders):
                yield Ruling("allow", "it only reads the workspace")
            else:
                yield asks
                return
        if not script.commands:
            yield Ruling("allow", "it runs nothing")

    def _only_reads(self, command: Words, folder: str) -> bool:
        expanded: list[str] = []
        for word in command:
            if (found := named.matches(word, folder)) is None:
                return False
            expanded += found or [word]
        paths = read_only.paths_read((command[0], *expanded[1:]), folder)
        if paths is None or not words.is_literal(command[0]):
            return False
        for path in (path for name in set(paths) for path in self._resolved(folder, name)):
            verdict, rule = self._paths.rule("read", path)
            is_there = os.path.lexists(os.path.join(self._paths.root, path))
            if (verdict != "allow" and is_there) or (path.startswith("/") and not rule):
                return False
        return True


def _quote(text: str) -> str:
    """Short, safe to show, and never the same for two texts."""
    part = text[:_SHOWN]
    shown = f"`{part}`" if part.isprintable() and "`" not in part else repr(part)
    if part == text:
        return shown
    return f"{shown}… (SHA-256 {hashlib.sha256(ascii(text).encode()).hexdigest()[:32]})"
