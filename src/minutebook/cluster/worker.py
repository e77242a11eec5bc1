"""Taking sessions from Temporal, and keeping them for as long as this process is heard from."""

import asyncio
import logging
import sys
import warnings
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio import worker as sdk
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from minutebook.cluster import Held, Next, Sessions, workflows
from minutebook.cluster.connection import FAILURES, RPC_TIMEOUT, connect, is_outage, unusable
from minutebook.cluster.waker import Waker
from minutebook.errors import MinutebookError, describe

logger = logging.getLogger("minutebook")

HEARTBEAT_SECONDS = 3.25  # each is a write in Temporal, and most of its load
_ANNOUNCE_SECONDS = 30
_STOP_SECONDS = 5
# A heartbeat says in which attempt the driver was last heard from. This is "whichever it is now".
_ANY_ATTEMPT = 2**31


class Worker:
    """A missed heartbeat does not tell a frozen worker from an outage of Temporal's own.

    So an attempt that finds a live process on the claim leaves itself open, and that process
    heartbeats for it if it can. The claim is taken by force only once a second attempt has passed
    in silence. A dead process has no claim, and is replaced after the first.
    """

    def __init__(self, waker: Waker, sessions: Sessions, names: Collection[str], slots: int):
        self._waker = waker
        self._client = waker.client  # until it has one that is connected, as the SDK demands
        self._address = waker.client.service_client.config.target_host
        self._sessions = sessions
        self._names = list(names)
        self._slots = slots
        self._is_stopping = False
        self._drives: dict[str, asyncio.Task[Next | None]] = {}
        self._workers: list[sdk.Worker] = []
        self._running: list[asyncio.Task[None]] = []
        self._announcing: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Wrong settings are an error, but a Temporal that is down is waited for."""
        try:
            await self._begin()
        except FAILURES as error:
            fault = unusable(self._address, error)
            if not is_outage(error):
                raise fault from error
            logger.warning("%s. This worker keeps trying", fault)
        self._announcing = asyncio.create_task(self._keep_announcing())

    def stop_taking(self) -> None:
        self._is_stopping = True
        if self._announcing:
            self._announcing.cancel()
        while self._workers:
            self._running.append(asyncio.create_task(self._workers.pop().shutdown()))

    async def close(self) -> None:
        """Once the drives have ended. If Temporal is away, it finds out by their timeouts."""
        self.stop_taking()
        if self._running:
            await asyncio.wait(self._running, timeout=_STOP_SECONDS)
        for task in [*self._running, *self._drives.values()]:
            task.cancel()

    async def _begin(self) -> None:
        self._client = await connect(self._address, lazy=False)
        request = DescribeNamespaceRequest(namespace=self._client.namespace)
        await self._client.workflow_service.describe_namespace(request, timeout=RPC_TIMEOUT)
        await self._announce()
        # The SDK says this of each attempt that is left open.
        warnings.filterwarnings("ignore", "Cannot find activity to cancel", module="temporalio")
        self._add(
            self._waker.queue,
            workflows=[workflows.SessionWorkflow, workflows.SweepWorkflow],
            activities=[self._wake_due],
            no_remote_activities=True,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
            debug_mode=True,  # on the loop itself: a thread that it starves counts as deadlocked
        )
        for queue in {workflows.queue_for(self._waker.queue, name) for name in self._names}:
            self._add(
                queue,
                activities=[self._drive],
                max_concurrent_activities=self._slots,
                # Each open poll of a frozen worker swallows an attempt, and so delays its takeover.
                activity_task_poller_behavior=sdk.PollerBehaviorSimpleMaximum(1),
                max_heartbeat_throttle_interval=timedelta(seconds=1),
                graceful_shutdown_timeout=timedelta(days=1),  # the runtime ends the drives itself
            )

    def _add(self, queue: str, **options: Any) -> None:
        self._running.append(asyncio.create_task(self._poll(queue, options)))

    async def _poll(self, queue: str, options: dict[str, Any]) -> None:
        while not self._is_stopping:
            hook, worker = sys.breakpointhook, None
            try:
                # Without a build id the SDK makes one, by hashing every module that is loaded.
                worker = sdk.Worker(
                    self._client, task_queue=queue, build_id="minutebook", **options
                )
                sys.breakpointhook = hook  # `debug_mode` replaces the program's own
                self._workers.append(worker)
                await worker.run()
            except Exception as error:  # the SDK gives up on some, such as a refused key
                logger.error("cannot take work from Temporal: %s", describe(error))
                self._workers = [each for each in self._workers if each is not worker]
                await asyncio.sleep(_STOP_SECONDS)

    async def _announce(self) -> None:
        await self._client.start_workflow(
            workflows.SWEEP,
            {},
            id=f"{self._waker.queue}/sweep",
            task_queue=self._waker.queue,
            task_timeout=workflows.TASK_TIMEOUT,
            start_signal="serve",
            start_signal_args=[self._names],
            rpc_timeout=RPC_TIMEOUT,
        )

    async def _keep_announcing(self) -> None:
        while not self._running:
            await asyncio.sleep(1)
            try:
                await self._begin()
            except FAILURES as error:
                if not is_outage(error):
                    logger.error("cannot take work from Temporal: %s", describe(error))
                    await asyncio.sleep(_STOP_SECONDS)
        while True:
            await asyncio.sleep(_ANNOUNCE_SECONDS)
            with suppress(*FAILURES):
                await self._announce()

    @activity.defn(name=workflows.WAKE_DUE)
    async def _wake_due(self, names: list[str]) -> None:
        try:
            await self._waker.wake_due(names)
        except Exception as error:
            logger.error("cannot look for work: %s", describe(error))

    @activity.defn(name=workflows.DRIVE)
    async def _drive(self, uid: str) -> Any:
        info = activity.info()
        [heard_in] = info.heartbeat_details or [1]
        try:
            return await self._attempt(uid, info, heard_in)
        except Held as held:
            if info.attempt == 1:  # by no worker, so the sweep comes back when that process lets go
                return held.retry
            if heard_in != info.attempt - 1:  # only then, as it also puts off the timeout
                with suppress(asyncio.CancelledError):
                    await self._heartbeat(info.attempt - 1, task_token=info.task_token)
            activity.raise_complete_async()
        except asyncio.CancelledError:
            pass
        except Exception as error:
            is_bug = not isinstance(error, MinutebookError)
            logger.error("session %s cannot be driven: %s", uid, describe(error), exc_info=is_bug)
        # Raised out here, so that it does not carry the cause, which may quote the session.
        raise ApplicationError(
            "see the worker's log",
            next_retry_delay=timedelta(seconds=min(info.attempt / 2, 10)),
            category=ApplicationErrorCategory.BENIGN,
        )

    async def _attempt(self, uid: str, info: activity.Info, heard_in: int) -> Next | None:
        # Asked first, as this process may itself have been frozen, and its attempt long replaced.
        force = info.attempt - heard_in >= 2 and await self._heartbeat(
            info.attempt, task_token=info.task_token
        )
        if not (drive := self._drives.get(uid)):
            drive = self._drives[uid] = asyncio.create_task(self._sessions.drive(uid, force))
            drive.add_done_callback(lambda _: self._drives.pop(uid))
        try:
            while not (await asyncio.wait([drive], timeout=HEARTBEAT_SECONDS))[0]:
                activity.heartbeat(info.attempt)
        except asyncio.CancelledError:  # Temporal gave this attempt up, but only the claim counts
            names = {"workflow_id": info.workflow_id, "run_id": info.workflow_run_id}
            while not drive.done():
                self._sessions.doubt(uid)
                await asyncio.gather(
                    self._heartbeat(_ANY_ATTEMPT, activity_id=info.activity_id, **names),
                    asyncio.wait([drive], timeout=HEARTBEAT_SECONDS),
                )
        return drive.result()

    async def _heartbeat(self, heard_in: int, **which: Any) -> bool:
        """Whether there is such an attempt."""
        try:
            handle = self._client.get_async_activity_handle(**which)
            await handle.heartbeat(heard_in, rpc_timeout=RPC_TIMEOUT)
        except Exception:
            return False
        return True
