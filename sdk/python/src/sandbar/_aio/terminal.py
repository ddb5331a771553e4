"""Terminal sessions."""

import contextlib
import json
from collections.abc import AsyncGenerator
from typing import Any, Self

from .._awaiting import Socket
from .._codec import to_bytes
from .._failures import Broken, error_of
from .._nodes import Request
from ..errors import AccessError, UnavailableError
from .transport import AsyncLink

# The statuses of the problems that end a connection. Any other is about one message.
_ENDINGS = {"unauthorized": 401, "sandbox_not_found": 404}


class AsyncTerminal:
    """A connection to a session. Iterating gives the screen and then the output, until the program exits.

    If the connection breaks, reading goes on at the same byte. Keys that were on their way may be lost.
    """

    def __init__(self, link: AsyncLink, query: dict[str, Any]) -> None:
        self.exit_code: int | None = None
        self._link, self._closed = link, False
        self._query = query | {
            "existing": True,
            "id": "none",
            "cursor": 0,
        }  # no output has this ID, so the screen comes first
        self._socket: Socket | None = None
        self._output = link.resuming(self._follow)

    async def _attach(self) -> Socket:
        self._socket = self._socket or await self._link.connect(Request("GET", "/terminal", self._query))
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
                elif message.get("problem") in _ENDINGS:
                    raise error_of(
                        {
                            "code": message["problem"],
                            "status": _ENDINGS[message["problem"]],
                            "detail": message["message"],
                        }
                    )
        finally:
            self._socket = None
            await socket.close()

    async def write(self, data: str | bytes) -> None:
        """Types."""
        if self._query["mode"] == "watch":
            raise AccessError("this connection only watches", "forbidden", 403)
        with contextlib.suppress(Broken):
            if socket := self._socket:
                return await socket.send(to_bytes(data))
        raise UnavailableError("the terminal is not connected, so nothing was typed", "unavailable")

    async def resize(self, cols: int, rows: int) -> None:
        self._query |= {"cols": cols, "rows": rows}
        with contextlib.suppress(Broken):  # the next connection will have the size
            if socket := self._socket:
                await socket.send(json.dumps({"type": "resize", "cols": cols, "rows": rows}))

    async def close(self) -> None:
        """Leaves the session running."""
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
