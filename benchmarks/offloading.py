import asyncio
import collections
import contextlib
import functools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import culsans
import numpy
import trio
from distributed import Client, LocalCluster
from streamable import stream

import chanflow as cf
from benchmarks.chains import count_items, produce
from benchmarks.flows import collected
from benchmarks.jobs import Job, on_trio, on_uvloop
from benchmarks.work import negate, spin, steps_for


def put_all(put, count):
    for item in range(count):
        put(item)


def get_all(get, count):
    return sum(get() is not None for _ in range(count))


async def thread_to_task(count):
    def send_all(tx):
        with tx:
            put_all(tx.send, count)

    tx, rx = cf.open_chain(128)
    async with trio.open_nursery() as nursery:
        with tx:
            nursery.start_soon(trio.to_thread.run_sync, send_all, tx.clone_for_thread())
        return await count_items(rx)


async def thread_to_task_barely(count):
    """Both sides check for cancellation. There is no lock, count, closing, or clock for turns."""

    def send_all():
        for item in range(count):
            trio.from_thread.check_cancelled()
            while len(queue) == 128:
                token.run_sync_soon(lot.unpark)
                time.sleep(1e-6)
            queue.append(item)
        token.run_sync_soon(lot.unpark)

    async def receive():
        await trio.lowlevel.checkpoint_if_cancelled()
        while not queue:
            await lot.park()
        return queue.popleft()

    queue, lot = collections.deque(), trio.lowlevel.ParkingLot()
    token = trio.lowlevel.current_trio_token()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.to_thread.run_sync, send_all)
        return len([await receive() for _ in range(count)])


async def task_to_thread(count):
    tx, rx = cf.open_chain(128)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(produce, tx, count)
        return await trio.to_thread.run_sync(get_all, rx.clone_for_thread().receive, count)


async def culsans_to_task(count):
    queue, seen = culsans.Queue(128), 0
    thread = asyncio.create_task(asyncio.to_thread(put_all, queue.sync_q.put, count))
    get = queue.async_q.get
    while seen < count:
        await get()
        seen += 1
    await thread
    return seen


async def culsans_to_thread(count):
    queue = culsans.Queue(128)
    thread = asyncio.create_task(asyncio.to_thread(get_all, queue.sync_q.get, count))
    put = queue.async_q.put
    for item in range(count):
        await put(item)
    return await thread


async def thread_source(count):
    return len(await cf.source(range(count), run_in="thread").map(abs).collect())


async def computed(count, seconds, run_in):
    flow = cf.source([steps_for(seconds)] * count)
    return len(await flow.map(spin, workers=2, run_in=run_in()).collect())


def computed_in_a_loop(count):
    return len([spin(steps_for(1e-3)) for _ in range(count)])


def computed_in_halves(count):
    """No item or result travels, and the children import nothing of chanflow's."""
    context, steps = multiprocessing.get_context("spawn"), steps_for(1e-3) * count // 2
    children = [context.Process(target=spin, args=[steps]) for _ in range(2)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return sum(count // 2 for child in children if child.exitcode == 0)


def mapped_by_processes(count):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        return len(list(executor.map(spin, [steps_for(10e-6)] * count)))


def arrays(count, size):
    return (numpy.full(size // 8, float(number)) for number in range(count))


async def there_and_back(count, size):
    flow = cf.source(arrays(count, size)).map(negate, workers=2, run_in="process")
    return len(await flow.map(len).collect())


def there_and_back_by_executor(count, size):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        return len(list(map(len, executor.map(negate, arrays(count, size)))))


@contextlib.contextmanager
def dask_cluster():
    """If it stayed up, its threads and workers would disturb the jobs after it."""
    options = {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        mapped_by_dask(100)  # the workers import what they need
        yield


def dask_executor():
    return Client.current().get_executor()


def mapped_by_dask(count):
    # Distinct items, or Dask would run them all as one call.
    steps = steps_for(10e-6)
    return len(list(dask_executor().map(lambda _: spin(steps), range(count))))


THREADS = (2_000, 30_000)

JOBS = [
    Job(
        "cheap function, 4 threads",
        on_trio(collected, lambda flow: flow.map(abs, workers=4, run_in="thread")),
        "streamable",
        lambda count: len(list(stream(range(count)).map(abs, concurrency=4))),
        THREADS,
        3.5,
        8,
    ),
    Job(
        "thread to task",
        on_trio(thread_to_task),
        "culsans",
        on_uvloop(culsans_to_task),
        THREADS,
        2,
        6,
    ),
    Job(
        "no chain, but a bare deque from a thread to a task",
        on_trio(thread_to_task_barely),
        "culsans",
        on_uvloop(culsans_to_task),
        THREADS,
    ),
    Job(
        "task to thread", on_trio(task_to_thread), "culsans", on_uvloop(culsans_to_thread), THREADS
    ),
    Job("thread source", on_trio(thread_source), "culsans", on_uvloop(culsans_to_task), THREADS),
    Job(
        "1 ms of CPU, 2 processes",
        on_trio(computed, 1e-3, lambda: "process"),
        "a plain loop",
        computed_in_a_loop,
        (1_000, 6_000),
        1.6,
        1.9,
    ),
    Job(
        "no flow, but 2 processes that each compute half",
        computed_in_halves,
        "a plain loop",
        computed_in_a_loop,
        (1_000, 6_000),
    ),
    Job(
        "10 µs of CPU, 2 processes",
        on_trio(computed, 10e-6, lambda: "process"),
        "the executor's map",
        mapped_by_processes,
        (10_000, 50_000),
        5,
        20,
    ),
    *(
        Job(
            f"{name} arrays, 2 processes",
            on_trio(there_and_back, size),
            "the executor's map",
            functools.partial(there_and_back_by_executor, size=size),
            counts,
            floor,
            4,
        )
        for name, size, counts, floor in [
            ("4 MB", 4_000_000, (100, 400), 2.5),
            ("200 kB", 200_000, (2_000, 8_000), 2),
        ]
    ),
    Job(
        "10 µs of CPU, Dask",
        on_trio(computed, 10e-6, dask_executor),
        "the executor's map",
        mapped_by_dask,
        (300, 2_000),
        5,
        20,
        setting=dask_cluster,
    ),
]
