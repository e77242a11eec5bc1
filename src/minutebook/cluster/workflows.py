"""All that runs inside Temporal. It is given uids, agents' names and seconds, and never any text.

Running workflows are replayed against this code, so a change of steps needs `workflow.patched`.
"""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, FailureError

SESSION, SWEEP, DRIVE, WAKE_DUE = (
    f"minutebook.{name}" for name in ("session", "sweep", "drive", "wake_due")
)
HEARTBEAT_TIMEOUT = timedelta(seconds=5)  # two of them make a frozen worker's takeover
TASK_TIMEOUT = timedelta(seconds=5)  # for a step of a workflow that a frozen worker was handed
SWEEP_SECONDS = 2
NAMES_KEPT_SECONDS = 300
_MAX_EVENTS = 60
_MAX_SLEEP_SECONDS = 365 * 86_400
# No backing off, as a retry is how another worker takes over.
_AT_ONCE = RetryPolicy(timedelta(seconds=0.1), backoff_coefficient=1)


def queue_for(store_queue: str, listed_as: str) -> str:
    return f"{store_queue}/{listed_as[:200]}"


@workflow.defn(name=SESSION, sandboxed=False)
class SessionWorkflow:
    """It lives while its session has work or a timer.

    Temporal lets a workflow neither end nor continue as new past a signal that it has not seen.
    """

    def __init__(self) -> None:
        self._woken_for: str | None = None

    @workflow.signal
    def wake(self, listed_as: str) -> None:
        self._woken_for = listed_as

    @workflow.run
    async def run(self, uid: str, listed_as: str) -> None:
        while workflow.info().get_current_history_length() < _MAX_EVENTS:
            listed_as, self._woken_for = self._woken_for or listed_as, None
            after = await self._drive(uid, listed_as)
            if self._woken_for:
                continue
            if not after:
                return
            seconds, listed_as = after
            if seconds > 0:
                with suppress(TimeoutError):
                    await workflow.wait_condition(
                        lambda: bool(self._woken_for), timeout=min(seconds, _MAX_SLEEP_SECONDS)
                    )
        workflow.continue_as_new(args=[uid, self._woken_for or listed_as])

    async def _drive(self, uid: str, listed_as: str) -> Any:
        drive = workflow.start_activity(
            DRIVE,
            uid,
            task_queue=queue_for(workflow.info().task_queue, listed_as),
            start_to_close_timeout=timedelta(seconds=_MAX_SLEEP_SECONDS),
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=_AT_ONCE,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        await workflow.wait_condition(
            lambda: drive.done() or self._woken_for not in (None, listed_as)
        )
        if not drive.done():  # no worker may have that queue. One that has begun goes on
            drive.cancel()
        with suppress(FailureError):
            return await drive
        return 0, listed_as


@workflow.defn(name=SWEEP, sandboxed=False)
class SweepWorkflow:
    """One for a store. It wakes what is due under the names that workers have lately served."""

    def __init__(self) -> None:
        self._served: dict[str, float] = {}

    @workflow.signal
    def serve(self, names: list[str]) -> None:
        self._served |= dict.fromkeys(names, workflow.time() + NAMES_KEPT_SECONDS)

    @workflow.run
    async def run(self, served: dict[str, float]) -> None:
        self._served = served | self._served
        while workflow.info().get_current_history_length() < _MAX_EVENTS:
            with suppress(ActivityError):
                await workflow.execute_local_activity(
                    WAKE_DUE,
                    list(self._served),
                    start_to_close_timeout=timedelta(minutes=1),
                    retry_policy=RetryPolicy(maximum_attempts=1),
                )
            await workflow.sleep(SWEEP_SECONDS)
        now = workflow.time()
        workflow.continue_as_new({name: at for name, at in self._served.items() if at > now})
