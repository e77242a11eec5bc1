"""The built-in memory: facts kept in the store, by owner, and found by full-text search."""

import hashlib
import re
import sys
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from minutebook import jsonio
from minutebook.agent import wording
from minutebook.agent.context import Context
from minutebook.agent.memory import fit
from minutebook.errors import InvalidInput
from minutebook.journal.store import Fact, NewFact, SessionInfo, Store
from minutebook.messages import Text

MAX_FACT_LENGTH = 1000  # characters
_MAX_RECALLED = 1000
_QUERY_ENDS = 2000  # characters: a long message has its question at the start or at the end
_MAX_QUERY_WORDS = 200

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, whose words no space sets apart.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U0003ffff"
)
_WORD = re.compile(rf"([{_UNSPACED}]+)|[^\W_{_UNSPACED}]+")
_BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ufeff]+")
# A match on one of these says less about a fact than its being recent does.
_COMMON = re.compile(
    "a|an|and|are|as|at|be|but|by|can|did|do|does|for|from|had|has|have|how|i|if|in|is|it|me|my|of"
    "|on|or|s|should|so|t|that|the|this|to|was|we|what|when|where|which|who|why|will|with|you|your"
)


class StoreMemory:
    """`Agent(memory=StoreMemory())` remembers in the store of the runtime that runs it."""

    async def recall(self, ctx: Context[Any], query: str, tokens: int) -> list[str]:
        """The best matches and then the newest, without those that the model can see already."""
        memories = Memories(ctx.scope.view.store, ctx.owner)
        limit = min(tokens, _MAX_RECALLED)
        found = await memories.search(query, limit) + await memories.list(limit)
        chosen = fit(list(dict.fromkeys(fact.text for fact in found)), tokens)
        if not chosen:
            return []
        heading = wording.recalled(())
        shown = {
            line.removeprefix("- ")
            for message in (await ctx.scope.conversation.transcript()).messages
            if message.role == "user"
            if isinstance(notes := message.parts[-1], Text) and notes.text.startswith(heading)
            for line in notes.text.split("\n")
        }
        return [text for text in chosen if text not in shown]

    async def remember(self, ctx: Context[Any], text: str) -> None:
        *_, root = ctx.scope.lineage()
        await Memories(root.view.store, ctx.owner, root.view.session).add(text)


class Memories:
    """One owner's memories, as `runtime.memories(owner)` gives them."""

    def __init__(self, store: Store, owner: str | None, source: SessionInfo | None = None) -> None:
        self.owner = owner
        self._store = store
        self._source = source

    async def add(self, text: str) -> Fact:
        """Keep a fact. One that is known, but for case and spacing, only becomes the newest."""
        if not isinstance(text, str):
            raise InvalidInput(f"a fact must be text, not {type(text).__name__}")
        if len(text) <= 100 * MAX_FACT_LENGTH:  # or it is not worth tidying
            text = _BLANKS.sub(" ", jsonio.well_formed(text)).strip()
        if not 0 < len(text) <= MAX_FACT_LENGTH:
            raise InvalidInput(
                f"a fact must have 1 to {MAX_FACT_LENGTH:,} characters, not {len(text):,}"
            )
        gist = unicodedata.normalize("NFC", text).casefold().rstrip(".!\u3002 ")
        fact = NewFact(text, hashlib.sha256(gist.encode()).digest()[:16], list(_words(text)))
        return await self._store.remember(self.owner, fact, self._source)

    async def search(self, query: str, limit: int = 20) -> list[Fact]:
        """The facts that share a word with the query, best first."""
        if len(query) > 2 * _QUERY_ENDS:
            query = f"{query[:_QUERY_ENDS]} {query[-_QUERY_ENDS:]}"
        words = [word for word in _words(query) if not _COMMON.fullmatch(word)]
        if len(set(words)) > _MAX_QUERY_WORDS:
            words = words[: _MAX_QUERY_WORDS // 2] + words[-_MAX_QUERY_WORDS // 2 :]
        return await self._store.facts(self.owner, list(dict.fromkeys(words)), _checked(limit))

    async def forget(self, *ids: int) -> int:
        """Erase these facts, and return how many of them the owner had."""
        if wrong := [id for id in ids if not isinstance(id, int)]:
            raise InvalidInput(f"name a fact by its id, a number, and not {wrong[0]!r}")
        return await self._store.forget(self.owner, set(ids))

    async def clear(self) -> int:
        """Erase all the owner's facts, and return how many there were."""
        return await self._store.forget(self.owner, None)

    async def list(self, limit: int | None = None) -> list[Fact]:
        """Newest first."""
        most = sys.maxsize if limit is None else _checked(limit)
        return await self._store.facts(self.owner, None, most)


def _checked(limit: int) -> int:
    if limit < 1:
        raise InvalidInput(f"limit must be at least 1, not {limit}")
    return min(limit, sys.maxsize)


def _words(text: str) -> Iterator[str]:
    """Without case or accents. Unspaced text gives pairs of characters, and Han ones singly too."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        bare = "".join(each for each in letters if unicodedata.category(each)[0] != "M")
        text = unicodedata.normalize("NFC", bare)
    for match in _WORD.finditer(text.casefold()):
        if len(run := match[1] or "") > 1:
            yield from map("".join, pairwise(run))
            yield from (each for each in run if each >= "\u3400")
        else:
            yield match[0]
