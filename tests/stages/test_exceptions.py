"""Exceptions that cross from another process."""

import io
import pickle
import threading
import urllib.error

import attrs
import httpx
import pytest

import chanflow as cf
from chanflow._remote.errors import PackedError
from tests.stages import remote


@attrs.define
class Slotted(Exception):
    code: int = attrs.field(kw_only=True)


class Formats(LookupError, OSError):
    def __init__(self, code):
        super().__init__(f"code {code}")
        self.code = code


class Refused(ConnectionError):
    def __init__(self, *, code):
        super().__init__(code, "refused", "host")
        self.code = code


class Slots(Exception):
    __slots__ = ("code",)


class Delegates(Exception):
    def __getattr__(self, name):
        return {"code": 7}[name]


def with_code(error):
    error.code = 7
    return error


def crossed(error):
    return pickle.loads(pickle.dumps(PackedError.of(error))).unpack()


def test_the_class_the_message_and_the_attributes_are_kept():
    with_init = [remote.Frozen(7), Slotted(code=7), Formats(7), Refused(code=7)]
    for error in (*with_init, with_code(Slots()), Delegates()):
        copy = crossed(error)
        assert (type(copy), str(copy), copy.code) == (type(error), str(error), 7)
        (member,) = crossed(ExceptionGroup("group", [error])).exceptions
        assert (type(member), str(member)) == (type(error), str(error))


def test_the_fields_of_built_in_exceptions_are_kept():
    assert crossed(NameError("no", name="x")).name == "x"
    assert crossed(OSError(2, "gone", "a", None, "b")).filename2 == "b"
    assert crossed(SystemExit(3)).code == 3


def test_what_cannot_be_pickled_is_replaced_and_noted():
    class Local(KeyError):
        pass

    copy = crossed(Local(threading.Lock()))
    assert type(copy) is KeyError and "lock" in copy.args[0]
    assert "an argument" in copy.__notes__[0] and "Local" in copy.__notes__[1]


def status_error(folder):
    remote.note(folder, "called")
    httpx.Response(429, request=httpx.Request("GET", "http://127.0.0.1")).raise_for_status()


async def test_retry_knows_an_http_error_from_a_process(tmp_path):
    retry = cf.Retry(2, httpx.HTTPStatusError, backoff=0)
    with pytest.raises(httpx.HTTPStatusError) as caught:
        await cf.source([tmp_path]).for_each(status_error, run_in="process", retry=retry)
    assert caught.value.response.status_code == 429 and len(remote.notes(tmp_path)) == 2


def test_an_error_of_urllib():
    body = io.BufferedReader(io.BytesIO())  # like a response, it can't be pickled
    with urllib.error.HTTPError("url", 503, "busy", {"Retry-After": "1"}, body) as error:
        copy = crossed(error)
    assert (type(copy), copy.code, copy.headers) == (type(error), 503, error.headers)
