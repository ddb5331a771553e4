"""Commands in the background."""

import base64
import math
import re
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from .._codec import load, segment, to_bytes
from .._generated.wire import Logs, ProcessInfo
from .._nodes import Request
from .._output import STREAMS, Output, Printer
from ..errors import WaitTimeoutError
from .streams import EVENTS, events
from .transport import AsyncLink

# No request of a wait is longer, so that no proxy takes it for dead.
_SLICE_MS = 30_000


class AsyncProcess:
    """Its ID is never reused, so once the sandbox's processes are lost every call is a NotFoundError."""

    def __init__(self, link: AsyncLink, id: str, pid: int) -> None:
        self.id, self.pid = id, pid
        self._link, self._path = link, f"/processes/{segment(id)}"

    async def info(self) -> ProcessInfo:
        return load(ProcessInfo, await self._link.call(Request("GET", self._path)))

    async def wait_for_port(self, port: int, *, timeout_ms: float = 60_000) -> None:
        """Waits until a TCP port takes connections."""
        await self._wait({"port": port}, f"port {port} did not open", timeout_ms)

    async def wait_for_log(self, pattern: str | re.Pattern[str], *, timeout_ms: float = 60_000) -> str:
        """Waits for a line that has some text or matches an expression, which RE2 must understand. Returns the line."""
        log = (
            re.escape(pattern)
            if isinstance(pattern, str)
            else ("(?i)" if pattern.flags & re.IGNORECASE else "") + pattern.pattern
        )
        return str((await self._wait({"log": log}, f"no line matched {pattern!r}", timeout_ms)).get("line", ""))

    async def wait_for_exit(self, *, timeout_ms: float = math.inf) -> ProcessInfo:
        return load(ProcessInfo, await self._wait({"exit": True}, "the process did not exit", timeout_ms))

    async def _wait(self, until: dict[str, Any], failure: str, timeout_ms: float) -> Any:
        deadline = time.monotonic() + timeout_ms / 1000
        while True:
            part = math.ceil(min(max(1000 * (deadline - time.monotonic()), 1), _SLICE_MS))
            try:
                return await self._link.call(
                    Request("POST", self._path + "/wait", json=until | {"timeoutMs": part}, safe=True)
                )
            except WaitTimeoutError as error:
                if time.monotonic() >= deadline:
                    raise WaitTimeoutError(f"{failure} within {timeout_ms} ms", error.code, error.status) from None

    async def logs(self, offset: int = 0) -> Logs:
        """Returns what it has printed so far."""
        return load(Logs, await self._link.call(Request("GET", self._path + "/logs", {"offset": offset})))

    def stream_logs(self, offset: int = 0) -> AsyncGenerator[Output, None]:
        """Follows its output until it exits, and goes on at the same byte if the connection breaks."""
        printer = Printer()

        async def rest() -> AsyncGenerator[Output, None]:
            nonlocal offset
            async with aclosing(
                events(
                    await self._link.open(Request("GET", self._path + "/logs", {"offset": offset}, headers=EVENTS)),
                    "exit",
                )
            ) as log:
                async for name, chunk in log:
                    if name in STREAMS:
                        data = base64.b64decode(chunk["data"])
                        offset = chunk["offset"] + len(data)
                        yield printer.print(name, data, chunk["offset"])
            for output in printer.finish(offset):
                yield output

        return self._link.resuming(rest)

    async def write(self, data: str | bytes, *, close: bool = False) -> None:
        """Gives it input, and with `close` ends that."""
        await self._link.call(Request("POST", self._path + "/stdin", {"close": close}, body=to_bytes(data)))

    async def kill(self, signal: str = "SIGTERM") -> None:
        """Signals it and its group."""
        await self._link.call(Request("POST", self._path + "/signal", json={"signal": signal}))
