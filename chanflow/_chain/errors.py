"""What a chain raises besides trio's own channel errors."""

from typing import Any

import trio


class SenderFailed(Exception):
    """Takes the place of `trio.EndOfChannel` when a sender failed.

    Its ``__cause__`` is the sender's exception.
    """


class ChainFull(Exception):
    """A chain had no room. `Reject` tells the sender so, and `Disconnect` the receiver.

    Attributes:
        item: For the sender, the item that was not sent.
    """

    def __init__(self, message: str, item: Any = None) -> None:
        super().__init__(message)
        self.item = item


class ChainAborted(Exception):
    """A chain with the `Abort` policy overflowed, and can't be used again.

    Attributes:
        item: The item that did not fit, for the sender that caused the abort; else None.
    """

    def __init__(self, message: str, item: Any = None) -> None:
        super().__init__(message)
        self.item = item


# These describe the chain, not one call, so a later call would raise them again. That
# makes it safe to let a cancellation replace them.
LASTING_ERRORS = (
    trio.EndOfChannel,
    trio.BrokenResourceError,
    trio.ClosedResourceError,
    SenderFailed,
    ChainAborted,
)


async def yield_before_raising(error: Exception) -> None:
    """If the crash behind ``error`` is cancelling this task, let it surface alone."""
    if isinstance(error, LASTING_ERRORS):
        await trio.lowlevel.checkpoint()
    else:
        await trio.lowlevel.cancel_shielded_checkpoint()


def is_abort(error: BaseException) -> bool:
    """Whether ``error`` is or holds a `ChainAborted`, which no handler may absorb."""
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(ChainAborted) is not None
    return isinstance(error, ChainAborted)
