"""Copy a Redis stream into SQLite, in batches, as one consumer of a group.

A message is acknowledged only after its batch has been committed. What a kill leaves pending is
read again by the next run under the same consumer name, and stored once. SIGTERM drains.
"""

import argparse
import contextlib
import json
import signal
import sqlite3
import sys
from collections.abc import AsyncIterator, Generator
from functools import partial
from typing import Any, NamedTuple

import redis
import trio

import chanflow as cf

BATCH = 200
WAIT_MILLISECONDS = 200  # a blocking read can't be cancelled, so it must be short


class Message(NamedTuple):
    id: str
    fields: dict[str, str]


class Consumer(NamedTuple):
    client: redis.Redis
    stream: str
    group: str
    name: str

    def join(self) -> None:
        try:
            self.client.xgroup_create(self.stream, self.group, id="0", mkstream=True)
        except redis.ResponseError as error:
            if not str(error).startswith("BUSYGROUP"):
                raise

    def read(self, after: str) -> list[Message]:
        """After an id, its own pending messages. After ">", new ones."""
        reply: Any = self.client.xreadgroup(
            self.group, self.name, {self.stream: after}, BATCH, WAIT_MILLISECONDS
        )
        return [Message(*entry) for _, entries in reply or () for entry in entries]

    async def messages(self) -> AsyncIterator[Message]:
        await trio.to_thread.run_sync(self.join)
        after = "0"
        while True:
            messages = await trio.to_thread.run_sync(self.read, after)
            for message in messages:
                yield message
            if after != ">":
                after = messages[-1].id if messages else ">"

    async def ack(self, messages: list[Message]) -> None:
        ids = [message.id for message in messages]
        await trio.to_thread.run_sync(self.client.xack, self.stream, self.group, *ids)


@contextlib.contextmanager
def open_database(path: str) -> Generator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute(
            "CREATE TABLE IF NOT EXISTS messages (stream, id, fields, PRIMARY KEY (stream, id))"
        )
        yield database


async def consume(consumer: Consumer, path: str) -> None:
    def store(database: sqlite3.Connection, messages: list[Message]) -> None:
        rows = [(consumer.stream, each.id, json.dumps(each.fields)) for each in messages]
        with database:  # commits, which must be inside the call: its return means "done"
            database.executemany("INSERT OR IGNORE INTO messages VALUES (?, ?, ?)", rows)

    statistics = await (
        cf.source(consumer.messages(), ack=consumer.ack)
        .filter(lambda message: message.fields)  # a pending one that was deleted has none
        .batch(BATCH, within=0.2)
        .map(store, resource=partial(open_database, path), run_in="thread")
        .run(drain_on=[signal.SIGINT, signal.SIGTERM])
    )
    print(f"{statistics.outcome}, after reading {statistics.stages[0].received} messages")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="such as redis://localhost:6379")
    parser.add_argument("stream")
    parser.add_argument("database", help="the SQLite file")
    parser.add_argument("--group", default="sqlite")
    parser.add_argument("--name", default="consumer", help="unique in the group, and lasting")
    options = parser.parse_args()
    text = {"decode_responses": True, "encoding_errors": "surrogateescape"}
    try:
        with redis.Redis.from_url(options.url, socket_timeout=10, **text) as client:
            consumer = Consumer(client, options.stream, options.group, options.name)
            trio.run(consume, consumer, options.database)
    except (redis.RedisError, sqlite3.Error, ValueError) as error:
        sys.exit(f"stream_consumer: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
