"""Calling a model on a run's account: within its limits, and with every attempt recorded."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING, Any

from minutebook.agent.entries import AttemptFailed
from minutebook.agent.events import ReplyDiscarded
from minutebook.models.chain import Answer, Chain, Failure
from minutebook.models.protocol import Emit, Request

if TYPE_CHECKING:
    from minutebook.agent.scope import Scope


async def attempt(scope: Scope, chain: Chain, request: Request, emit: Emit) -> Answer:
    stage, started = scope.stage, time.monotonic()

    async def on_failure(failure: Failure) -> None:
        nonlocal started
        started = time.monotonic() + failure.wait
        stage.emit(ReplyDiscarded())
        stage.record(
            AttemptFailed(
                scope.run,
                failure.error.kind,
                str(failure.error),
                str(failure.next) if failure.next else None,
                round(failure.wait, 3),
                model=str(failure.model),
                seconds=round(failure.seconds, 3),
                usage=failure.usage,
                cost=failure.cost,
            )
        )
        if failure.next:
            scope.check_limits()

    scope.check_limits()
    try:
        if stage.tap:
            return await stage.tap.ask(scope, chain, request, emit, on_failure)
        return await chain.ask(request, emit, on_failure)
    except asyncio.CancelledError:
        if (seconds := round(time.monotonic() - started, 3)) >= 0:  # not just waiting to retry
            model = str(chain.status().active)
            stage.record(
                AttemptFailed(
                    scope.run, "cancelled", "it was cut short", model=model, seconds=seconds
                )
            )
        raise


def account(answer: Answer) -> dict[str, Any]:
    """The fields of an `Attempt`."""
    return {
        "model": str(answer.model),
        "seconds": round(answer.seconds, 3),
        "usage": answer.reply.usage,
        "cost": answer.cost,
    }
