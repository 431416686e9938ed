"""Make thumbnails under a burst of requests, degrading step by step.

Ten requests may wait for the accurate resizer. The overflow goes to a coarse one (20), then
to a maker of blank images (50), and past that the program aborts.
"""

import argparse
import io
import itertools
import statistics
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio
from PIL import Image

import chanflow as cf

SIZE = (160, 120)

type Reply = tuple[str, Image.Image]  # the rung that answered, and the thumbnail


def accurate(data: bytes) -> Image.Image:
    with Image.open(io.BytesIO(data)) as image:
        image.thumbnail(SIZE, Image.Resampling.LANCZOS, reducing_gap=None)
        return image.copy()


def coarse(data: bytes) -> Image.Image:
    with Image.open(io.BytesIO(data)) as image:
        image.thumbnail(SIZE, Image.Resampling.NEAREST, reducing_gap=1)  # decodes less of a JPEG
        return image.copy()


def blank(data: bytes) -> Image.Image:
    return Image.new("RGB", SIZE, "gray")


def in_thread(resize: Callable[[bytes], Image.Image]) -> Callable[[bytes], Awaitable[Reply]]:
    async def handle(data: bytes) -> Reply:
        return resize.__name__, await trio.to_thread.run_sync(resize, data)

    return handle


async def serve(images: list[bytes], burst: int) -> dict[str, list[float]]:
    latencies: dict[str, list[float]] = defaultdict(list)

    async def request(data: bytes) -> None:
        began = trio.current_time()
        rung, _thumbnail = await top.call(data)
        latencies[rung].append(trio.current_time() - began)

    async with (
        cf.open_service(in_thread(blank), 1, 50, cf.Abort(), name="blank") as bottom,
        cf.open_service(in_thread(coarse), 1, 20, fallback=bottom.call, name="coarse") as middle,
        cf.open_service(in_thread(accurate), 2, 10, fallback=middle.call, name="accurate") as top,
        trio.open_nursery() as clients,
    ):
        for data in itertools.islice(itertools.cycle(images), burst):
            clients.start_soon(request, data)
    return latencies


def sample_image() -> bytes:
    file = io.BytesIO()
    Image.effect_mandelbrot((1600, 1200), (-2, -1.1, 0.9, 1.1), 30).convert("RGB").save(
        file, "JPEG"
    )
    return file.getvalue()


def read_image(path: str) -> bytes:
    try:
        with Image.open(path) as image:
            image.load()
    except OSError as error:
        sys.exit(f"error: can't read the image {path!r}: {error}")
    return Path(path).read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="*", metavar="IMAGE", help="by default, a generated one")
    parser.add_argument("--burst", type=int, default=60, help="requests that arrive at once")
    options = parser.parse_args()
    images = [read_image(path) for path in options.images] or [sample_image()]
    try:
        latencies = trio.run(serve, images, max(0, options.burst))
    except* cf.ChainAborted:
        print("aborted: even the queue for blank images overflowed", file=sys.stderr)
        latencies = None
    if latencies is None:
        sys.exit(1)
    print("rung      handled  median ms  slowest ms")
    for rung in ("accurate", "coarse", "blank"):
        if times := [1000 * seconds for seconds in latencies[rung]]:
            print(
                f"{rung:<9} {len(times):>7}  {statistics.median(times):>9.0f}  {max(times):>10.0f}"
            )


if __name__ == "__main__":
    main()
