"""A policy, and the rules that it is written in."""

from msgspec import Struct


class Policy(Struct, frozen=True, omit_defaults=True):
    """Rules such as `git push`, `read:secrets/` and `write:*.lock`. The strictest one wins."""

    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()
