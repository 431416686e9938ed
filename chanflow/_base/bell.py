"""A wake-up call for one task."""

from trio.lowlevel import (
    Abort,
    Task,
    current_task,
    enable_ki_protection,
    reschedule,
    wait_task_rescheduled,
)


class Bell:
    """Lighter than a `trio.Event`, and reusable. A ring with nobody waiting is not kept."""

    __slots__ = ("_task",)

    def __init__(self) -> None:
        self._task: Task | None = None

    @enable_ki_protection
    def ring(self) -> None:
        if self._task is not None:
            task, self._task = self._task, None
            reschedule(task)

    @enable_ki_protection
    async def wait(self) -> None:
        self._task = current_task()
        await wait_task_rescheduled(self._abort)

    def _abort(self, _raise_cancel: object) -> Abort:
        self._task = None
        return Abort.SUCCEEDED
