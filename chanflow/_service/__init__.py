"""Request and reply, with a bounded queue in front of a pool."""
