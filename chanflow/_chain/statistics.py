"""What a chain reports about itself."""

import attrs


@attrs.frozen(slots=False)  # it is made in half the time
class ChainStatistics:
    """A snapshot of a chain.

    ``offered == delivered + held + dropped + rejected + redirected`` always holds. A send
    that is still waiting, or was cancelled, is not counted.

    Attributes:
        name: The name given to `open_chain`.
        fill: From 0 to 1. At capacity 0, it is 1 while a sender waits.
        current_buffer_used: Items in the buffer, or their weight under ``weigh=``.
        peak_buffer_used: The highest value that ``current_buffer_used`` has had.
        max_buffer_size: The capacity.
        open_send_channels: Send ends that are not closed.
        open_receive_channels: Receive ends that are not closed.
        tasks_waiting_send: Senders waiting for room, or held by pacing.
        tasks_waiting_receive: Receivers waiting for an item.
        offered: Items whose send has taken effect.
        delivered: Items given to a receiver.
        held: Items in the buffer.
        dropped: Items discarded, for any of the reasons that ``on_drop`` is given.
        rejected: Items handed back to their sender in an exception.
        redirected: Items that another chain took.
        expired: Those of the dropped items that had reached ``max_age``.
    """

    name: str | None
    fill: float
    current_buffer_used: float
    peak_buffer_used: float
    max_buffer_size: float
    open_send_channels: int
    open_receive_channels: int
    tasks_waiting_send: int
    tasks_waiting_receive: int
    offered: int
    delivered: int
    held: int
    dropped: int
    rejected: int
    redirected: int
    expired: int = 0
