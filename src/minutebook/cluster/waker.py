"""Telling Temporal that a session needs a driver."""

import asyncio
import logging
import random
import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client

from minutebook.agent.entries import CODEC
from minutebook.agent.state import AgentState
from minutebook.cluster import workflows
from minutebook.cluster.connection import FAILURES, RPC_TIMEOUT, connect, unusable
from minutebook.engine.view import View
from minutebook.errors import SessionNotFound, StoreError
from minutebook.journal.store import NewSession, SessionInfo, Store

logger = logging.getLogger("minutebook")

_AT_A_TIME = 32
_SWEPT_AT_A_TIME = 5000
_SWEEP_AGAIN_SECONDS = 15
_BACKLOG = 10
_LAST_WAKES_SECONDS = 3
_NO_WORKER_SECONDS = 10
_MARKER = "\tstore"  # no caller can name it, and no listing shows a session that has a parent


class Waker:
    def __init__(self, client: Client, store: Store, queue: str) -> None:
        self.client = client
        self.queue = queue  # of the store's workflows. Their ids and all other queues start with it
        self._store = store
        self._turns = asyncio.Semaphore(_AT_A_TIME)
        self._unsent: dict[str, asyncio.Task[bool]] = {}  # by uid, while they wait their turn
        self._tasks: set[asyncio.Task[bool]] = set()
        self._checks: dict[str, asyncio.Task[None]] = {}
        self._served_until: dict[str, float] = {}
        self._swept: dict[tuple[str, int], float] = {}
        self._is_failing = False

    @classmethod
    async def open(cls, address: str, store: Store) -> "Waker":
        try:
            client = await connect(address, lazy=True)
        except (*FAILURES, OSError, ValueError) as error:
            raise unusable(address, error) from error
        return cls(client, store, f"minutebook/{await _identity(store)}")

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_LAST_WAKES_SECONDS)
        left: list[asyncio.Task[Any]] = [*self._tasks, *self._checks.values()]
        for task in left:
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)

    def wake(self, session: SessionInfo, is_current: bool = False) -> asyncio.Task[bool]:
        """Call after input is stored. Nobody needs to wait, as the sweep makes up for a failure."""
        if not (task := self._unsent.get(session.uid)):
            task = self._unsent[session.uid] = asyncio.create_task(self._wake(session, is_current))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return task

    async def insist(self, session: SessionInfo) -> None:
        """Return only once it is woken. The sweep does not see children."""
        while not await asyncio.shield(self.wake(session)):
            await asyncio.sleep(1)

    async def wake_due(self, names: Collection[str]) -> None:
        """Those that only wait for a worker are left alone, or a backlog would feed itself.

        Even asking after each would add to it, so a backlog is only sampled until it has drained.
        """
        now, in_hand = time.time(), 0
        self._swept = {place: until for place, until in self._swept.items() if until > now}
        due = await self._store.due(names, now, _SWEPT_AT_A_TIME)
        for id in random.sample(due, len(due)):
            info = await self._store.get(id)
            if not info or abs(now - info.updated_at) < 1 or (info.uid, info.head) in self._swept:
                continue
            is_seen_to = await self._is_in_hand(info.uid)
            if not (is_seen_to or await asyncio.shield(self.wake(info, is_current=True))):
                return
            self._swept[info.uid, info.head] = now + _SWEEP_AGAIN_SECONDS
            if (in_hand := in_hand + is_seen_to) == _BACKLOG:
                return

    async def _is_in_hand(self, uid: str) -> bool:
        with suppress(*FAILURES):
            handle = self.client.get_workflow_handle(f"{self.queue}/{uid}")
            found = (await handle.describe(rpc_timeout=RPC_TIMEOUT)).raw_description
            return bool(found.pending_activities) or found.HasField("pending_workflow_task")
        return False

    async def _wake(self, session: SessionInfo, is_current: bool) -> bool:
        async with self._turns:
            del self._unsent[session.uid]
            try:
                info = session if is_current else await self._store.get(session.id)
                # A driver cannot let go without seeing the input, so it needs no signal.
                if info and info.status != "running" and (root := await self._root_of(info)):
                    is_stranded = not is_current and await self._is_stranded(info)
                    name = await self._last_agent(info) if is_stranded else root.agent
                    await self._signal(info.uid, name)
            except SessionNotFound:
                pass
            except (*FAILURES, StoreError) as error:
                if not self._is_failing:
                    logger.warning("cannot wake a worker, so stored input has to wait: %s", error)
                self._is_failing = True
                return False
        return True

    async def _root_of(self, session: SessionInfo) -> SessionInfo | None:
        """A subagent is rebuilt from its root's agent, so it needs a worker that has that one."""
        return await self._store.find(session.uid.partition("-")[0]) if session.parent else session

    async def _is_stranded(self, session: SessionInfo) -> bool:
        """If so its run may have been cancelled, which the worker of a later message can see to."""
        is_root = session.kind == "agent" and not session.parent
        return is_root and not await self._is_served(session.agent)

    async def _last_agent(self, session: SessionInfo) -> str:
        await (view := View(self._store, CODEC, AgentState(), session.id)).load()
        return view.state.agent or session.agent

    async def _signal(self, uid: str, listed_as: str) -> None:
        await self.client.start_workflow(
            workflows.SESSION,
            args=[uid, listed_as],
            id=f"{self.queue}/{uid}",
            task_queue=self.queue,
            task_timeout=workflows.TASK_TIMEOUT,
            start_signal="wake",
            start_signal_args=[listed_as],
            rpc_timeout=RPC_TIMEOUT,
        )
        self._is_failing = False
        if listed_as not in self._checks:
            self._checks[listed_as] = asyncio.create_task(self._warn_if_unserved(listed_as))

    async def _warn_if_unserved(self, listed_as: str) -> None:
        await asyncio.sleep(_NO_WORKER_SECONDS)
        if not await self._is_served(listed_as):
            logger.warning(
                "no worker has %r, so its sessions wait; start `minutebook worker`", listed_as
            )

    async def _is_served(self, listed_as: str) -> bool:
        """Whether a worker has lately asked for such sessions. If Temporal cannot say, one has."""
        if time.monotonic() < self._served_until.get(listed_as, 0):
            return True
        request = DescribeTaskQueueRequest(
            namespace=self.client.namespace,
            task_queue=TaskQueue(name=workflows.queue_for(self.queue, listed_as)),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        with suppress(*FAILURES):
            service = self.client.workflow_service
            if not (await service.describe_task_queue(request, timeout=RPC_TIMEOUT)).pollers:
                return False
        self._served_until[listed_as] = time.monotonic() + _NO_WORKER_SECONDS
        return True


async def _identity(store: Store) -> str:
    """It is kept in the store, as one database goes by many addresses. The first to ask sets it."""
    while not (marker := await store.get(_MARKER)):
        info = SessionInfo(id=_MARKER, uid=secrets.token_hex(6), parent=_MARKER, status="idle")
        await store.create([NewSession(info, (), {}, None)])
    return marker.uid
