"""The tasks of a run. Each reads from a source or a link, and writes to one link."""
