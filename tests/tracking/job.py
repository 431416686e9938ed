"""A program for the tests to kill: job.py IN ordered|unordered [most bytes in a file]."""

import json
import os
import random
import resource
import signal
import sys
import time

import trio

import chanflow as cf

calls = os.open("calls", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


async def ask(row):
    await trio.sleep(random.uniform(0.01, 0.03))
    if len(sys.argv) < 4:
        os.write(calls, f"{row['id']} {time.time()}\n".encode())
    return row


def dead_letter(failure):
    raise failure.error


async def main():
    ordered = sys.argv[2] == "ordered"
    await (
        cf.read_lines(sys.argv[1], resume="job.state")
        .map(json.loads)
        .map(ask, workers=cf.Auto(1, 20), retry=cf.Retry(5), on_error=dead_letter, ordered=ordered)
        .map(json.dumps)
        .write_lines("out.jsonl")
        .run(drain_on=[signal.SIGINT, signal.SIGTERM])
    )


if len(sys.argv) > 3:
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]),) * 2)
print("ready", flush=True)
trio.run(main)
