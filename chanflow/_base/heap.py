"""A hint to the C library's allocator."""

import functools


@functools.cache
def expect_large_blocks() -> None:
    """Have freed blocks of up to a few megabytes reused, rather than faulted in afresh.

    glibc returns memory to the system whenever it has twice as much free as the largest block
    that it has seen freed. So show it a larger one. Nothing is written, and other allocators
    don't mind.
    """
    bytes(1 << 23)
