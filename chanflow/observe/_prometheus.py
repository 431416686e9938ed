"""The collector for Prometheus."""

import sys
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue

import trio
lazy from prometheus_client import CollectorRegistry, Metric

from ._extras import require
from ._families import families
from ._rows import Row, Subjects, Watchable, made_unique

_PATIENCE_SECONDS = 2.0


class PrometheusCollector:
    """A collector to register with prometheus_client. Needs the "prometheus" extra.

    Make it in trio. A scrape from another thread has trio's thread read the statistics, so
    they are consistent. If trio doesn't answer within 2 s, the last figures are served. A
    registry may have any number of them.

    Args:
        *subjects: Runs, chain ends, broadcasts, pools and services.
        **named: More subjects; each name becomes the ``subject`` label.
    """

    def __init__(self, *subjects: Watchable, **named: Watchable) -> None:
        require("prometheus_client", "prometheus")
        self._subjects = Subjects(subjects, named)
        self._subjects.measure_latency()
        self._token = trio.lowlevel.current_trio_token()
        self._trio_thread = threading.get_ident()
        self._rows = self._subjects.snapshot().rows

    def _fresh_rows(self) -> list[Row]:
        errors: SimpleQueue[Exception | None] = SimpleQueue()

        def read() -> None:
            try:
                self._rows = _never_falling(self._subjects.snapshot().rows, self._rows)
            except Exception as error:  # raised here, it would end the program
                errors.put(error)
            else:
                errors.put(None)

        with suppress(trio.RunFinishedError, Empty):
            if threading.get_ident() == self._trio_thread:
                read()
            else:
                self._token.run_sync_soon(read)
            if (error := errors.get(timeout=_PATIENCE_SECONDS)) is not None:
                raise RuntimeError("a subject's statistics could not be read") from error
        return self._rows

    def describe(self) -> list[Metric]:
        """Called by prometheus_client as it is registered."""
        return [] if _sharing_a_registry()[0] else families([])

    def collect(self) -> list[Metric]:
        """Called by prometheus_client at each scrape."""
        owner, collectors = _sharing_a_registry()
        if self not in collectors:
            collectors = [self]
        elif self is not (owner or collectors[0]):
            return []
        rows = [(each, row) for each in collectors for row in each._fresh_rows()]
        subjects = list(dict.fromkeys((each, row.subject) for each, row in rows))
        names = dict(zip(subjects, made_unique([name for _, name in subjects]), strict=True))
        return families([(names[each, row.subject], row) for each, row in rows])


def _sharing_a_registry() -> tuple[PrometheusCollector | None, list[PrometheusCollector]]:
    """Our collectors in the registry that is calling, and the one that has the metrics' names.

    A registry gives a name to one collector, and a scrape may have each metric only once. So one
    of ours must report for all, and prometheus_client has no public way to find the others.
    """
    caller = sys._getframe(2).f_locals.get("self")
    registry = getattr(caller, "_registry", caller)  # of a restricted one
    if not isinstance(registry, CollectorRegistry):
        return None, []
    names = dict(registry._collector_to_names)
    ours = [each for each in names if isinstance(each, PrometheusCollector)]
    return next((each for each in ours if names[each]), None), ours


def _never_falling(rows: list[Row], before: list[Row]) -> list[Row]:
    """Sampled times can be revised down a little, and a counter must never fall."""
    for row, old in zip(rows, before, strict=True):
        for state, seconds in old.seconds.items():
            row.seconds[state] = max(row.seconds[state], seconds)
    return rows
