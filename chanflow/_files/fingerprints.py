"""Recognising a file by its contents, without reading all of it."""

import zlib
from typing import IO

_SAMPLES = 16
_SAMPLE_BYTES = 4096


def fingerprint(file: IO[bytes], length: int) -> int:
    """A checksum of samples from all over the first ``length`` bytes, with both of their ends."""
    position, checksum = file.tell(), 0
    if length <= _SAMPLES * _SAMPLE_BYTES:
        starts, size = [0], length
    else:
        starts = [(length - _SAMPLE_BYTES) * each // (_SAMPLES - 1) for each in range(_SAMPLES)]
        size = _SAMPLE_BYTES
    for start in starts:
        file.seek(start)
        checksum = zlib.crc32(file.read(size), checksum)
    file.seek(position)
    return checksum
