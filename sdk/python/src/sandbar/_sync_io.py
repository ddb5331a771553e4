"""The input and output of the synchronous client. `_async_io` has the same names for the other client."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from time import sleep as sleep
from typing import IO, Any, Self, TypeVar

import httpx
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from ._failures import ConnectionFailure, response_error
from ._nodes import LIMITS

T = TypeVar("T")
Attempt = Callable[[str], T]


class Pool:
    """Keeps separate connections for each process, because a forked child would read its parent's responses."""

    def __init__(self) -> None:
        self._clients: dict[int, httpx.Client] = {}

    def client(self) -> httpx.Client:
        return self._clients.get(os.getpid()) or self._clients.setdefault(os.getpid(), httpx.Client(limits=LIMITS))

    def close(self) -> None:
        if client := self._clients.pop(os.getpid(), None):
            client.close()


class Socket:
    """A WebSocket. Any close is a ConnectionFailure, because a reader stops at the last message of its protocol."""

    def __init__(self, connection: ClientConnection) -> None:
        self._connection = connection

    @classmethod
    def connect(cls, url: str, headers: dict[str, str]) -> Self:
        try:
            opening = connect(
                "ws" + url[4:],
                additional_headers=headers,
                max_size=None,
                compression=None,
                open_timeout=None,
                ping_timeout=None,
                close_timeout=1,
            )
            return cls(opening.__enter__())
        except InvalidStatus as error:
            raise response_error(error.response.status_code, bytes(error.response.body)) from None
        except (OSError, WebSocketException) as error:
            raise ConnectionFailure(False, error) from error

    def send(self, message: str | bytes) -> None:
        try:
            self._connection.send(message)
        except WebSocketException as error:
            raise ConnectionFailure(True, error) from error

    def receive(self) -> str | bytes:
        try:
            return self._connection.recv()
        except WebSocketException as error:
            raise ConnectionFailure(True, error) from error

    def dispatch(self, work: Callable[[], None]) -> None:
        """Runs `work` now, in the caller's thread."""
        work()

    def close(self) -> None:
        self._connection.close()


def resolve(value: Any) -> Any:
    """Returns the result of one of the caller's functions, which must not be a coroutine function."""
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("the function is async, so it needs the client in sandbar.aio")
    return value


def iterate_upload(content: IO[bytes] | Iterable[bytes]) -> Iterator[bytes]:
    return iter(lambda: content.read(1 << 20), b"") if hasattr(content, "read") else iter(content)
