"""What a policy, and failing that the list of secrets, says of one path."""

import os
import re
from pathlib import Path
from typing import Literal

from minutebook.tools.policy.rules import PathRule, Policy, parse_rule

Verdict = Literal["allow", "ask", "forbid"]
_SECRET_FILE = re.compile(
    r"\.env(?:[._-].*)?|\.envrc|\.dev\.vars|\.(?:netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)"
    r"|id_(?:rsa|dsa|ecdsa|ed25519)(?:_\w+)?|credentials\.json|service[-_]account[^.]*\.json"
    r"|\.?secrets\.(?:json|ya?ml|toml)|[^/]+\.(?:env|key|pem|ppk|p12|pfx|jks|keystore|tfstate)",
    re.IGNORECASE | re.DOTALL,
)
_SECRET_PATH = re.compile(r"/\.(?:(?:ssh|aws|gnupg)(?:/|$)|git/(?:.*/)?config$)", re.IGNORECASE)
# Samples, and what packages bring along, such as the certificates that HTTPS needs.
_PUBLIC = re.compile(
    r"[._-](?:example|sample|template|dist|defaults)$|[/.](?:example|sample|template)\.env$"
    r"|/(?:node_modules|site-packages|ssl/certs)/|/cacert\.pem$"
    r"|/(?:tests?|testdata|fixtures|__fixtures__|spec)/.*\.(?:key|pem|p12|pfx|jks)$"
)


class PathRules:
    """Paths are normalised: relative to the workspace if they lie in it, and else absolute."""

    def __init__(self, policy: Policy, root: Path) -> None:
        self.root = os.path.realpath(root)
        self._prefix = self.root.rstrip("/") + "/"
        self._rules: dict[str, list[tuple[Verdict, PathRule, re.Pattern[str]]]]
        self._rules = {"read": [], "write": []}
        verdict: Verdict
        for verdict in "forbid", "ask", "allow":
            for rule in map(parse_rule, getattr(policy, verdict)):
                if isinstance(rule, PathRule):
                    # Some file systems ignore case, and a rule must not be dodged by it.
                    flags = re.DOTALL if verdict == "allow" else re.DOTALL | re.IGNORECASE
                    self._rules[rule.access].append(
                        (verdict, rule, re.compile(rule.pattern, flags))
                    )

    def normal(self, path: str) -> str:
        whole = os.path.normpath(os.path.join(self.root, path))
        return "." if whole == self.root else whole.removeprefix(self._prefix)

    def restriction(self, access: str) -> str | None:
        """The strictest rule that asks or forbids, if there is any."""
        return next((x.text for verdict, x, _ in self._rules[access] if verdict != "allow"), None)

    def rule(self, access: str, path: str) -> tuple[Verdict, str | None]:
        """The verdict, and the rule that gives it. No rule is named where a default does."""
        is_outside = path.startswith("/")
        rooted = path if is_outside else f"/{path}"
        for verdict, rule, pattern in self._rules[access]:
            if is_outside and not rule.absolute and (verdict == "allow" or rule.pattern[0] == "/"):
                continue
            if pattern.fullmatch(rooted) or (
                rule.absolute and not is_outside and pattern.fullmatch(self._prefix + path)
            ):
                return verdict, rule.text
        return "ask" if self._is_secret(path, rooted) else "allow", None

    def _is_secret(self, path: str, rooted: str) -> bool:
        if _SECRET_PATH.search(rooted):
            return True
        if not _SECRET_FILE.fullmatch(path.rpartition("/")[2]) or _PUBLIC.search(rooted):
            return False
        return not os.path.isdir(os.path.join(self.root, path))  # a virtualenv may be named .env
