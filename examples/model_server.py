"""A model behind HTTP, with batching, a cap for each tenant, and a clean shutdown.

    curl -H 'X-Tenant: ann' -d 'some text' http://127.0.0.1:8000/predict
    curl http://127.0.0.1:8000/metrics

The model is a STAND-IN: it blocks a thread for a while, and counts words.
"""

import argparse
import json
import signal
import time
from collections.abc import Awaitable, Callable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import prometheus_client
import trio
from hypercorn.config import Config
from hypercorn.trio import serve

import chanflow as cf
from chanflow import observe

BATCH = 8
MOST_BYTES = 1 << 16
DEADLINE_SECONDS = 10
BUSY = [("retry-after", "1")]

type Receive = Callable[[], Awaitable[Any]]


class Request(NamedTuple):
    tenant: bytes
    text: str


class Response(NamedTuple):
    status: int
    body: bytes
    headers: list[tuple[str, str]]


def as_json(status: int, headers: list[tuple[str, str]] | None = None, **fields: Any) -> Response:
    headers = [("content-type", "application/json"), *(headers or ())]
    return Response(status, json.dumps(fields).encode(), headers)


def stand_in_model(seconds: float, texts: list[str]) -> list[int]:
    """As with a GPU, a full batch takes no longer than one text."""
    time.sleep(seconds)
    return [len(text.split()) for text in texts]


class App:
    def __init__(self, model: cf.Service[Request, int]) -> None:
        self._model = model
        self._unanswered: set[trio.Event] = set()
        self._metrics = prometheus_client.CollectorRegistry()
        self._metrics.register(observe.PrometheusCollector(model))

    async def __call__(self, scope: Any, receive: Receive, send: Any) -> None:
        if scope["type"] == "lifespan":
            for _ in ("startup", "shutdown"):
                event = await receive()
                # Hypercorn cancels the requests in progress as soon as shutdown is complete.
                while event["type"] == "lifespan.shutdown" and self._unanswered:
                    await next(iter(self._unanswered)).wait()
                await send({"type": f"{event['type']}.complete"})
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        else:
            self._unanswered.add(answered := trio.Event())
            try:
                await self._answer(scope, receive, send)
            finally:
                self._unanswered.remove(answered)
                answered.set()

    async def _answer(self, scope: Any, receive: Receive, send: Any) -> None:
        if (response := await self._respond(scope, receive)) is not None:
            headers = [(name.encode(), value.encode()) for name, value in response.headers]
            headers.append((b"content-length", b"%d" % len(response.body)))
            await send(
                {"type": "http.response.start", "status": response.status, "headers": headers}
            )
            await send({"type": "http.response.body", "body": response.body})

    async def _respond(self, scope: Any, receive: Receive) -> Response | None:
        """None means that the client has gone."""
        if (scope["method"], scope["path"]) == ("GET", "/metrics"):
            page = prometheus_client.generate_latest(self._metrics)
            return Response(200, page, [("content-type", prometheus_client.CONTENT_TYPE_LATEST)])
        if (scope["method"], scope["path"]) != ("POST", "/predict"):
            return as_json(404, error="there are only POST /predict and GET /metrics")
        body, message = bytearray(), {"more_body": True}
        while message.get("more_body"):
            if (message := await receive())["type"] == "http.disconnect":
                return None
            if len(body) <= MOST_BYTES:  # the rest is read too, or the client would miss the reply
                body += message.get("body", b"")
        if len(body) > MOST_BYTES:
            return as_json(413, error=f"a text may have at most {MOST_BYTES} bytes")
        try:
            text = body.decode("utf-8-sig")
        except UnicodeDecodeError:
            return as_json(400, error="the text must be in UTF-8")
        # A real server would take the tenant from its authentication.
        tenant = dict(scope["headers"]).get(b"x-tenant", b"")
        return await self._predict_unless_gone(Request(tenant, text), receive)

    async def _predict_unless_gone(self, request: Request, receive: Receive) -> Response | None:
        async def watch() -> None:
            await receive()
            nursery.cancel_scope.cancel()

        response = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            response = await self._predict(request)
            nursery.cancel_scope.cancel()
        return response

    async def _predict(self, request: Request) -> Response:
        try:
            with trio.fail_after(DEADLINE_SECONDS):
                return as_json(200, words=await self._model.call(request), model="stand-in")
        except cf.Overloaded as error:
            return as_json(503, BUSY, error=error.reason)
        except trio.TooSlowError:
            return as_json(504, error="the model took too long")


async def main(port: int, seconds: float) -> None:
    async def predict(requests: list[Request]) -> list[int]:
        texts = [request.text for request in requests]
        return await trio.to_thread.run_sync(stand_in_model, seconds, texts)

    async def until_signalled() -> None:
        await anext(signals)

    tenant = attrgetter("tenant")
    config = Config.from_mapping(bind=[f"127.0.0.1:{port}"], graceful_timeout=DEADLINE_SECONDS + 1)
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with (
            cf.open_service(
                predict,
                workers=2,
                batch=BATCH,
                within=0.005,
                # No tenant can fill the queue, or have more than one worker's worth running.
                limits=[cf.Limit(2 * BATCH, cf.Reject(), key=tenant)],
                order=cf.RoundRobin(tenant),
                key=tenant,
                per_key=BATCH,
            ) as model,
            trio.open_nursery() as nursery,
        ):
            (url,) = await nursery.start(
                partial(serve, App(model), config, shutdown_trigger=until_signalled)
            )
            print(f"serving a stand-in model at {url}", flush=True)
    statistics = model.statistics()
    print(f"answered {statistics.completed} of {statistics.calls} requests")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--port", type=int, default=8000, help="on 127.0.0.1; 0 for any")
    parser.add_argument("--seconds", type=float, default=0.05, help="that each batch takes")
    arguments = parser.parse_args()
    trio.run(main, arguments.port, arguments.seconds)
