"""Metrics for Prometheus."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import trio

from ._extras import require
from ._rows import Row, Subjects, Watchable

if TYPE_CHECKING:
    from prometheus_client import Metric

_PATIENCE_SECONDS = 2.0


class PrometheusCollector:
    """A collector to register with prometheus_client. Needs the "prometheus" extra.

    Make it in trio. A scrape from another thread has trio's thread read the statistics, so
    they are consistent. If trio doesn't answer within 2 s, the last figures are served.

    Args:
        *subjects: Runs, chain ends, broadcasts, pools and services.
        **named: More subjects; each name becomes the ``subject`` label.
    """

    def __init__(self, *subjects: Watchable, **named: Watchable) -> None:
        require("prometheus_client", "prometheus")
        self._subjects = Subjects(subjects, named)
        self._token = trio.lowlevel.current_trio_token()
        self._trio_thread = threading.get_ident()
        self._rows = self._subjects.snapshot().rows
        self._most_seconds: dict[tuple[str, ...], float] = {}

    def _fresh_rows(self) -> list[Row]:
        done = threading.Event()

        def read() -> None:
            self._rows = self._subjects.snapshot().rows
            done.set()

        if threading.get_ident() == self._trio_thread:
            read()
        else:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(read)
                done.wait(_PATIENCE_SECONDS)
        return self._rows

    def collect(self) -> Iterator[Metric]:
        """Called by prometheus_client at each scrape."""
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        def counter(name: str, text: str, *extra: str) -> CounterMetricFamily:
            return CounterMetricFamily(
                f"chanflow_{name}", text, labels=["subject", "stage", *extra]
            )

        def gauge(name: str, text: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"chanflow_{name}", text, labels=["subject", "stage"])

        items = counter("items", "Items passed on, delivered or completed.")
        lost = counter("lost_items", "Items lost, by reason.", "reason")
        seconds = counter("stage_seconds", "A stage's time busy, starved and blocked.", "state")
        fill = gauge("fill_ratio", "How full the output, chain or queue is, from 0 to 1.")
        workers = gauge("workers", "The number of workers.")
        bottleneck = gauge("bottleneck", "1 for the stage that has held its run up most.")
        for row in self._fresh_rows():
            labels = [row.subject, row.name]
            items.add_metric(labels, row.items)
            for reason, count in row.lost.items():
                lost.add_metric([*labels, reason], count)
            for state, spent in row.seconds.items():
                # Sampled times can be revised down a little, and a counter must never fall.
                key = (*labels, state)
                self._most_seconds[key] = spent = max(spent, self._most_seconds.get(key, 0))
                seconds.add_metric(key, spent)
            if row.fill is not None:
                fill.add_metric(labels, row.fill)
            if row.workers is not None:
                workers.add_metric(labels, row.workers)
            bottleneck.add_metric(labels, row.bottleneck)
        yield from (items, lost, seconds, fill, workers, bottleneck)
