"""The asynchronous client of Sandbar, for asyncio. Its errors and wire types are those of `sandbar`."""

from ._aio.client import AsyncSandbar, get_sandbox, temporary_sandbox
from ._aio.files import AsyncFiles, AsyncWatcher
from ._aio.process import AsyncProcess
from ._aio.sandbox import AsyncSandbox
from ._aio.terminal import AsyncTerminal

__all__ = [
    "AsyncFiles",
    "AsyncProcess",
    "AsyncSandbar",
    "AsyncSandbox",
    "AsyncTerminal",
    "AsyncWatcher",
    "get_sandbox",
    "temporary_sandbox",
]
