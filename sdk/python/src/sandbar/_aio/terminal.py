"""Terminal sessions."""

import contextlib
import json
from collections.abc import AsyncGenerator
from typing import Any, Self

from .._async_io import Socket
from .._codec import to_bytes
from .._failures import ConnectionFailure, error_of
from .._generated import routes
from ..errors import AccessError, UnavailableError
from .sandbox_sender import AsyncSandboxSender

# The problems that end a connection, with their HTTP statuses. Any other problem is about a single message.
_FATAL_PROBLEMS = {"unauthorized": 401, "sandbox_not_found": 404}


class AsyncTerminal:
    """A connection to a session. Iterating gives the current screen and then the output, until the program exits.

    If the connection breaks, the output continues at the same byte, but keystrokes that were on their way may be lost.
    """

    def __init__(self, sender: AsyncSandboxSender, query: dict[str, Any]) -> None:
        self.exit_code: int | None = None
        self._sender = sender
        self._closed = False
        # The query is for the next connection. No output has the ID "none", so the node starts with the whole screen.
        self._query: dict[str, Any] = query | {"id": "none", "cursor": 0}
        self._socket: Socket | None = None
        self._output = sender.resuming(self._follow)

    async def _attach(self) -> Socket:
        if not self._socket:
            request = routes.attach_terminal(self._sender.name, **self._query).with_query(existing=True)
            self._socket = await self._sender.connect(request)
        return self._socket

    async def _follow(self) -> AsyncGenerator[bytes, None]:
        if self._closed:
            return
        socket = await self._attach()
        position: dict[str, Any] = {}
        try:
            while self.exit_code is None and not self._closed:
                frame = await socket.receive()
                if not isinstance(frame, str):
                    self._query |= position
                    yield frame
                    continue
                message = json.loads(frame)
                if message["type"] in ("chunk", "ready"):
                    position = {"id": message.get("id", self._query["id"]), "cursor": message["cursor"]}
                if message["type"] == "ready":
                    self._query |= position
                elif message["type"] == "exit":
                    self.exit_code = message["code"]
                elif message.get("problem") in _FATAL_PROBLEMS:
                    raise error_of(
                        {
                            "code": message["problem"],
                            "status": _FATAL_PROBLEMS[message["problem"]],
                            "detail": message["message"],
                        }
                    )
        finally:
            self._socket = None
            await socket.close()

    async def write(self, data: str | bytes) -> None:
        """Types into the session."""
        if self._query["mode"] == "watch":
            raise AccessError("this connection only watches", "forbidden", 403)
        with contextlib.suppress(ConnectionFailure):
            if socket := self._socket:
                return await socket.send(to_bytes(data))
        raise UnavailableError("the terminal is not connected, so nothing was typed", "unavailable")

    async def resize(self, cols: int, rows: int) -> None:
        self._query |= {"cols": cols, "rows": rows}
        with contextlib.suppress(ConnectionFailure):  # The next connection will send the size.
            if socket := self._socket:
                await socket.send(json.dumps({"type": "resize", "cols": cols, "rows": rows}))

    async def close(self) -> None:
        """Detaches, and leaves the session running."""
        self._closed = True
        if socket := self._socket:
            await socket.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        return await anext(self._output)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
