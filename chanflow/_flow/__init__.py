"""Pipelines. A `Flow` holds a `Plan`, which `wiring` turns into the segments of a `Run`."""
