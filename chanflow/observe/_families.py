"""Rows as Prometheus's metrics."""

from itertools import accumulate

lazy from prometheus_client import Metric
lazy from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
)

import chanflow as cf

from ._rows import Row

_LABELS = ["subject", "stage"]
_BOUNDS = {float(f"{step}e{power}") for power in range(-3, 3) for step in (1, 2.5, 5)}


def families(rows: list[tuple[str, Row]]) -> list[Metric]:
    """Each row comes after its ``subject`` label."""

    def counter(name: str, text: str, *extra: str) -> CounterMetricFamily:
        return CounterMetricFamily(f"chanflow_{name}", text, labels=[*_LABELS, *extra])

    def gauge(name: str, text: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"chanflow_{name}", text, labels=_LABELS)

    def histogram(name: str, text: str) -> HistogramMetricFamily:
        return HistogramMetricFamily(f"chanflow_{name}_seconds", text, labels=_LABELS)

    items = counter("items", "Items passed on, delivered or completed.")
    lost = counter("lost_items", "Items lost, by reason.", "reason")
    seconds = counter("stage_seconds", "A stage's time busy, starved and blocked.", "state")
    fill = gauge("fill_ratio", "How full the output, chain or queue is, from 0 to 1.")
    workers = gauge("workers", "The number of workers.")
    bottleneck = gauge("bottleneck", "1 for the stage that has held its run up most.")
    waits = histogram("wait", "From an item's coming into the queue to the start of its call.")
    calls = histogram("call", "How long calls took.")
    for subject, row in rows:
        labels = [subject, row.name]
        items.add_metric(labels, row.items)
        for reason, count in row.lost.items():
            lost.add_metric([*labels, reason], count)
        for state, spent in row.seconds.items():
            seconds.add_metric([*labels, state], spent)
        if row.fill is not None:
            fill.add_metric(labels, row.fill)
        if row.workers is not None:
            workers.add_metric(labels, row.workers)
        bottleneck.add_metric(labels, row.bottleneck)
        for family, times in ((waits, row.wait_times), (calls, row.call_times)):
            if times is not None:
                family.add_metric(labels, _buckets(times), times.seconds)
    return [items, lost, seconds, fill, workers, bottleneck, waits, calls]


def _buckets(times: cf.Histogram) -> list[tuple[str, int]]:
    totals = zip(times.bounds, accumulate(times.counts), strict=False)
    return [
        *((str(bound), total) for bound, total in totals if bound in _BOUNDS),
        ("+Inf", times.count),
    ]
