"""Sharing one query between the sessions that ask the same kind of question."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from minutebook.journal.postgres.database import FAILURES, Database

Q = TypeVar("Q")
A = TypeVar("A")
_AT_A_TIME = 500


class SharedQuery(Generic[Q, A]):
    """What is asked while one query is under way goes into the next."""

    def __init__(self, db: Database, answer: Callable[[list[Q]], Awaitable[Sequence[A]]]) -> None:
        self._db = db
        self._answer = answer
        self._asked: list[tuple[Q, asyncio.Future[A]]] = []
        self._is_serving = False

    def ask(self, question: Q) -> asyncio.Future[A]:
        self._asked.append((question, done := asyncio.get_running_loop().create_future()))
        if not self._is_serving:
            self._is_serving = True
            self._db.spawn(self._serve())
        return done

    async def _serve(self) -> None:
        while asked := self._asked[:_AT_A_TIME]:
            del self._asked[:_AT_A_TIME]
            try:
                answers = await self._answer([question for question, _ in asked])
                for (_, done), answer in zip(asked, answers, strict=True):
                    if not done.done():
                        done.set_result(answer)
            except Exception as error:
                failure = self._db.explain(error) if isinstance(error, FAILURES) else error
                for _, done in asked:
                    if not done.done():
                        done.set_exception(failure)
        self._is_serving = False
