"""Every public name."""

from ._base.refusals import RefusalTest
from ._chain.broadcast import Broadcast, BroadcastStatistics
from ._chain.errors import ChainAborted, ChainFull, SenderFailed
from ._chain.opening import open_chain
from ._chain.options import (
    ChainOptions,
    DropReason,
    Fifo,
    Latest,
    Limit,
    Order,
    Priority,
    RoundRobin,
)
from ._chain.overflow import (
    Abort,
    Block,
    Disconnect,
    DropNewest,
    DropOldest,
    Overflow,
    Redirect,
    RedirectTarget,
    Reject,
)
from ._chain.receive import ReceiveChain, Receiver
from ._chain.send import SendChain
from ._chain.statistics import ChainStatistics
from ._chain.threads import ThreadReceiveChain, ThreadSendChain
from ._chain.ticker import ticker
from ._control.auto import Auto
from ._control.consumers import WorkerPool
from ._control.controller import Controller, open_controller
from ._control.decisions import Decision
from ._control.policies.adaptive import Adaptive
from ._control.policies.pacing import Smooth, Watermarks
from ._control.policies.protocols import (
    PacingPolicy,
    PacingSample,
    Resize,
    ScalingPolicy,
    ScalingSample,
)
from ._control.policies.step import StepScaling
from ._files.chunks import TextChunk
from ._flow.engine.outlets import Destination
from ._flow.flow import Flow
from ._flow.joining import concat, merge, zip
from ._flow.operators.aggregate import Aggregate
from ._flow.run import Run
from ._flow.sources.files import Line
from ._flow.stages import Failure, StageOptions
from ._flow.starts import read_chunks, read_lines, source
from ._flow.statistics import Outcome, Progress, RunStatistics, StageStatistics
from ._select.cases import Case, after, receiving, sending
from ._select.once import select, select_nowait
from ._select.selector import Selector
from ._service.opening import open_service
from ._service.outcomes import Overloaded, OverloadReason, ServiceStatistics
from ._service.service import Service
from ._workers.latency import Histogram
from ._workers.options import RunIn
from ._workers.pool import PoolStatistics
from ._workers.rate import Rate
from ._workers.resources import Resource
from ._workers.retry import Retry

__all__ = [
    "Abort",
    "Adaptive",
    "Aggregate",
    "Auto",
    "Block",
    "Broadcast",
    "BroadcastStatistics",
    "Case",
    "ChainAborted",
    "ChainFull",
    "ChainOptions",
    "ChainStatistics",
    "Controller",
    "Decision",
    "Destination",
    "Disconnect",
    "DropNewest",
    "DropOldest",
    "DropReason",
    "Failure",
    "Fifo",
    "Flow",
    "Histogram",
    "Latest",
    "Limit",
    "Line",
    "Order",
    "Outcome",
    "Overflow",
    "OverloadReason",
    "Overloaded",
    "PacingPolicy",
    "PacingSample",
    "PoolStatistics",
    "Priority",
    "Progress",
    "Rate",
    "ReceiveChain",
    "Receiver",
    "Redirect",
    "RedirectTarget",
    "RefusalTest",
    "Reject",
    "Resize",
    "Resource",
    "Retry",
    "RoundRobin",
    "Run",
    "RunIn",
    "RunStatistics",
    "ScalingPolicy",
    "ScalingSample",
    "Selector",
    "SendChain",
    "SenderFailed",
    "Service",
    "ServiceStatistics",
    "Smooth",
    "StageOptions",
    "StageStatistics",
    "StepScaling",
    "TextChunk",
    "ThreadReceiveChain",
    "ThreadSendChain",
    "Watermarks",
    "WorkerPool",
    "after",
    "concat",
    "merge",
    "open_chain",
    "open_controller",
    "open_service",
    "read_chunks",
    "read_lines",
    "receiving",
    "select",
    "select_nowait",
    "sending",
    "source",
    "ticker",
    "zip",
]

# Tracebacks should show the names that users can import.
for _error in (ChainAborted, ChainFull, Overloaded, SenderFailed):
    _error.__module__ = "chanflow"
