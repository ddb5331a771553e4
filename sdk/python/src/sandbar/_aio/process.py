"""Commands in the background."""

import base64
import math
import re
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from .._codec import load, to_bytes
from .._generated import routes
from .._generated.wire import Logs, ProcessInfo
from .._output import STREAMS, Output, OutputDecoder
from ..errors import WaitTimeoutError
from .runs import MAX_PLAIN_MS
from .sandbox_sender import AsyncSandboxSender
from .streams import events


class AsyncProcess:
    """A command that runs in the background.

    Its ID is never reused, so once the sandbox's processes are lost, every method raises a NotFoundError.
    """

    def __init__(self, sender: AsyncSandboxSender, id: str, pid: int) -> None:
        self.id = id
        self.pid = pid
        self._sender = sender

    async def info(self) -> ProcessInfo:
        return load(ProcessInfo, await self._sender.call(routes.get_process(self._sender.name, self.id)))

    async def wait_for_port(self, port: int, *, timeout_ms: float = 60_000) -> None:
        """Waits until a TCP port accepts connections."""
        await self._wait({"port": port}, f"port {port} did not open", timeout_ms)

    async def wait_for_log(self, pattern: str | re.Pattern[str], *, timeout_ms: float = 60_000) -> str:
        """Waits for a line of output that contains a string or matches an expression, and returns the line.

        The expression must be valid in RE2.
        """
        log = (
            re.escape(pattern)
            if isinstance(pattern, str)
            else ("(?i)" if pattern.flags & re.IGNORECASE else "") + pattern.pattern
        )
        return (await self._wait({"log": log}, f"no line matched {pattern!r}", timeout_ms)).get("line", "")

    async def wait_for_exit(self, *, timeout_ms: float = math.inf) -> ProcessInfo:
        return load(ProcessInfo, await self._wait({"exit": True}, "the process did not exit", timeout_ms))

    async def _wait(self, until: "routes._Until", failure: str, timeout_ms: float) -> "routes._Awaited":
        """Waits in a series of short requests, because a proxy may take a long request for dead."""
        deadline = time.monotonic() + timeout_ms / 1000
        while True:
            until["timeoutMs"] = math.ceil(min(max(1000 * (deadline - time.monotonic()), 1), MAX_PLAIN_MS))
            request = routes.wait_for_process(self._sender.name, self.id, until)
            try:
                return await self._sender.call(replace(request, repeatable=True))
            except WaitTimeoutError as error:
                if time.monotonic() >= deadline:
                    raise WaitTimeoutError(f"{failure} within {timeout_ms} ms", error.code, error.status) from None

    async def logs(self, offset: int = 0) -> Logs:
        """Returns what the process has printed so far, starting at a byte offset."""
        return await self._sender.call(routes.get_logs(self._sender.name, self.id, offset=offset))

    def stream_logs(self, offset: int = 0) -> AsyncGenerator[Output, None]:
        """Follows the output until the process exits. If the connection breaks, it continues at the same byte."""
        outputs = OutputDecoder()

        async def read_from_offset() -> AsyncGenerator[Output, None]:
            nonlocal offset
            request = routes.get_logs(self._sender.name, self.id, offset=offset).as_events()
            async with aclosing(events(await self._sender.open(request), "exit")) as log:
                async for name, chunk in log:
                    if name in STREAMS:
                        data = base64.b64decode(chunk["data"])
                        offset = chunk["offset"] + len(data)
                        yield outputs.decode(name, data, chunk["offset"])
            for output in outputs.finish(offset):
                yield output

        return self._sender.resuming(read_from_offset)

    async def write(self, data: str | bytes, *, close: bool = False) -> None:
        """Writes to the process's standard input. With `close`, it then closes the standard input."""
        request = routes.write_stdin(self._sender.name, self.id, close=close)
        await self._sender.call(replace(request, body=to_bytes(data)))

    async def kill(self, signal: str = "SIGTERM") -> None:
        """Sends a signal to the process and its group."""
        await self._sender.call(routes.signal_process(self._sender.name, self.id, {"signal": signal}))
