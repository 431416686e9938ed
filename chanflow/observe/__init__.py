"""Watching runs, chains, pools and services, through their public statistics alone."""

from ._dashboard import dashboard
from ._prometheus import PrometheusCollector
from ._rows import Row, Watchable
from ._timeline import Timeline, record

__all__ = ["PrometheusCollector", "Row", "Timeline", "Watchable", "dashboard", "record"]
