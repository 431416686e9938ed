"""The segment that runs a stage on the worker pool."""
