"""Making a worker's calls off trio's thread: in a thread, in a process or on an executor."""
