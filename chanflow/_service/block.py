"""The ``async with`` block that opened a service."""

import contextvars
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakSet

import trio

from .._chain.state import Chain


class Block:
    def __init__(self, name: str, nursery: trio.Nursery, chain: Chain[Any]) -> None:
        self.nursery = nursery
        self._task_name = f"chanflow call of {name}"
        self._complaint = f"service {name!r} was shut down in mid-call"
        self._raised = WeakSet[Exception]()
        self._chain = chain
        self._host = nursery.parent_task
        self._outer_nurseries = set(self._host.child_nurseries)
        self._context = contextvars.copy_context()

    def holds(self, task: trio.lowlevel.Task) -> bool:
        nursery = None
        while task is not self._host:
            nursery = task.parent_nursery
            if nursery is None:
                return False
            task = nursery.parent_task
        return nursery not in self._outer_nurseries

    def start(self, work: Callable[..., Awaitable[None]], *args: object) -> None:
        """Start a call that several callers share. It has the block's context, and not theirs."""
        self._context.run(self.nursery.start_soon, work, *args, name=self._task_name)

    def shut_down_error(self) -> Exception:
        if self._chain.aborted:
            return self._chain.refusal()
        self._raised.add(error := trio.BrokenResourceError(self._complaint))
        return error

    def has_raised(self, error: Exception) -> bool:
        return type(error) is trio.BrokenResourceError and error in self._raised
