"""What the asynchronous client does otherwise than the synchronous one. `_blocking` has the same names."""

import asyncio
import inspect
from asyncio import sleep as sleep
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine
from typing import IO, Any, Self, TypeVar

import httpx
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from ._failures import Broken, refusal
from ._nodes import LIMITS

T = TypeVar("T")
Attempt = Callable[[str], Coroutine[Any, Any, T]]


class Pool:
    """Has connections for each event loop, since no other can use them."""

    def __init__(self) -> None:
        self._clients: dict[asyncio.AbstractEventLoop, httpx.AsyncClient] = {}

    def client(self) -> httpx.AsyncClient:
        if (loop := asyncio.get_running_loop()) not in self._clients:
            self._clients = {other: client for other, client in self._clients.items() if not other.is_closed()} | {
                loop: httpx.AsyncClient(limits=LIMITS)
            }
        return self._clients[loop]

    async def close(self) -> None:
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.aclose()


class Socket:
    """A WebSocket. However it is closed, that is Broken: each protocol on it has a last message."""

    def __init__(self, connection: ClientConnection) -> None:
        self._connection = connection
        self._tasks: set[asyncio.Task[None]] = set()

    @classmethod
    async def connect(cls, url: str, headers: dict[str, str]) -> Self:
        try:
            return cls(
                await connect(
                    "ws" + url[4:],
                    additional_headers=headers,
                    max_size=None,
                    compression=None,
                    open_timeout=None,
                    ping_timeout=None,
                    close_timeout=1,
                )
            )
        except InvalidStatus as error:
            raise refusal(error.response.status_code, bytes(error.response.body)) from None
        except (OSError, WebSocketException) as error:
            raise Broken(False, error) from error

    async def send(self, message: str | bytes) -> None:
        try:
            await self._connection.send(message)
        except WebSocketException as error:
            raise Broken(True, error) from error

    async def receive(self) -> str | bytes:
        try:
            return await self._connection.recv()
        except WebSocketException as error:
            raise Broken(True, error) from error

    def beside(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Does some work while messages go on being received."""
        self._tasks.add(task := asyncio.create_task(work()))
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self._connection.close()


async def settle(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def pieces(content: IO[bytes] | AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    if isinstance(content, AsyncIterable):
        async for piece in content:
            yield piece
    else:
        while piece := await asyncio.to_thread(content.read, 1 << 20):
            yield piece
