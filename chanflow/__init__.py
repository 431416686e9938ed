"""CSP channels, select, pipelines and overload control for trio."""

from ._chain.broadcast import Broadcast, BroadcastStatistics
from ._chain.errors import ChainAborted, ChainFull, SenderFailed
from ._chain.opening import open_chain
from ._chain.options import DropReason, Fifo, Limit, Priority, RoundRobin
from ._chain.overflow import Abort, Block, DropNewest, DropOldest, Overflow, Redirect, Reject
from ._chain.receive import ReceiveChain
from ._chain.send import SendChain
from ._chain.statistics import ChainStatistics
from ._chain.threads import ThreadReceiveChain, ThreadSendChain
from ._select.cases import Case, receiving, sending
from ._select.once import select, select_nowait
from ._select.selector import Selector

__all__ = [
    "Abort",
    "Block",
    "Broadcast",
    "BroadcastStatistics",
    "Case",
    "ChainAborted",
    "ChainFull",
    "ChainStatistics",
    "DropNewest",
    "DropOldest",
    "DropReason",
    "Fifo",
    "Limit",
    "Overflow",
    "Priority",
    "ReceiveChain",
    "Redirect",
    "Reject",
    "RoundRobin",
    "Selector",
    "SendChain",
    "SenderFailed",
    "ThreadReceiveChain",
    "ThreadSendChain",
    "open_chain",
    "receiving",
    "select",
    "select_nowait",
    "sending",
]
