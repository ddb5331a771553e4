"""What the synchronous client does otherwise than the asynchronous one. `_awaiting` has the same names."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from time import sleep as sleep
from typing import IO, Any, Self, TypeVar

import httpx
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from ._failures import Broken, refusal
from ._nodes import LIMITS

T = TypeVar("T")
Attempt = Callable[[str], T]


class Pool:
    """Has connections for each process, since a forked one would read its parent's answers."""

    def __init__(self) -> None:
        self._clients: dict[int, httpx.Client] = {}

    def client(self) -> httpx.Client:
        return self._clients.get(os.getpid()) or self._clients.setdefault(os.getpid(), httpx.Client(limits=LIMITS))

    def close(self) -> None:
        if client := self._clients.pop(os.getpid(), None):
            client.close()


class Socket:
    """A WebSocket. However it is closed, that is Broken: each protocol on it has a last message."""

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
            raise refusal(error.response.status_code, bytes(error.response.body)) from None
        except (OSError, WebSocketException) as error:
            raise Broken(False, error) from error

    def send(self, message: str | bytes) -> None:
        try:
            self._connection.send(message)
        except WebSocketException as error:
            raise Broken(True, error) from error

    def receive(self) -> str | bytes:
        try:
            return self._connection.recv()
        except WebSocketException as error:
            raise Broken(True, error) from error

    def beside(self, work: Callable[[], None]) -> None:
        """Does the work now, in the caller's thread."""
        work()

    def close(self) -> None:
        self._connection.close()


def settle(value: Any) -> Any:
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("the function is async, so it needs the client in sandbar.aio")
    return value


def pieces(content: IO[bytes] | Iterable[bytes]) -> Iterator[bytes]:
    return iter(lambda: content.read(1 << 20), b"") if hasattr(content, "read") else iter(content)
