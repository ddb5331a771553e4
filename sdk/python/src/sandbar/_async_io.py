"""The input and output of the asynchronous client. `_sync_io` has the same names for the other client."""

import asyncio
import inspect
from asyncio import sleep as sleep
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine
from typing import IO, Any, Self, TypeVar

import httpx
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from ._failures import ConnectionFailure, response_error
from ._nodes import LIMITS

T = TypeVar("T")
Attempt = Callable[[str], Coroutine[Any, Any, T]]


class Pool:
    """Keeps separate connections for each event loop, because one loop cannot use another's connections."""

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
    """A WebSocket. Any close is a ConnectionFailure, because a reader stops at the last message of its protocol."""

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
            raise response_error(error.response.status_code, bytes(error.response.body)) from None
        except (OSError, WebSocketException) as error:
            raise ConnectionFailure(False, error) from error

    async def send(self, message: str | bytes) -> None:
        try:
            await self._connection.send(message)
        except WebSocketException as error:
            raise ConnectionFailure(True, error) from error

    async def receive(self) -> str | bytes:
        try:
            return await self._connection.recv()
        except WebSocketException as error:
            raise ConnectionFailure(True, error) from error

    def dispatch(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs `work` in a task, so that messages go on being received."""
        task = asyncio.create_task(work())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self._connection.close()


async def resolve(value: Any) -> Any:
    """Returns the result of one of the caller's functions, which may or may not be a coroutine function."""
    return await value if inspect.isawaitable(value) else value


async def iterate_upload(content: IO[bytes] | AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    if isinstance(content, AsyncIterable):
        async for chunk in content:
            yield chunk
    else:
        while chunk := await asyncio.to_thread(content.read, 1 << 20):
            yield chunk
