"""Requests, with failover."""

import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, TypeVar

import httpx

from .._awaiting import Attempt, Pool, Socket, sleep
from .._failures import STALL, TRANSIENT, Broken, invalid, overloaded, refusal, unavailable, unknown_outcome
from .._nodes import CONNECT, Nodes, Request, broken
from ..errors import OutcomeUnknownError

T = TypeVar("T")


class AsyncLink:
    """Carries requests to the cluster."""

    def __init__(self, nodes: Nodes, pool: Pool) -> None:
        self.nodes, self.pool = nodes, pool

    async def perform(self, request: Request, attempt: Attempt[T]) -> T:
        """Has `attempt` send the request to one node after another, until one serves it."""
        safe, keyed, patience = (
            request.safe or request.method == "GET",
            "Idempotency-Key" in request.headers,
            self.nodes.patience(),
        )
        while True:
            node, began = self.nodes.current, False
            try:
                if self.nodes.doubtful():
                    await self._probe(node)
                began = True
                answer = await attempt(node + request.target())
                self.nodes.heard()
                return answer
            except TRANSIENT as error:
                if not overloaded(error):
                    self.nodes.turn_from(node)
                if isinstance(error, OutcomeUnknownError) and (keyed or not safe):
                    raise
                if isinstance(error, Broken) and error.sent and not safe:
                    raise unknown_outcome(error) from error.__cause__
                if began and request.streamed and getattr(error, "sent", True):  # some of it has been used up
                    raise unavailable(error) from error.__cause__
                await sleep(patience.pause(error, keyed))

    async def _probe(self, node: str) -> None:
        """A node that hangs takes requests without answering."""
        try:
            await self.pool.client().get(node + "/healthz", timeout=2)
        except httpx.TransportError as error:
            raise Broken(False, error) from error

    async def _send(self, url: str, request: Request, stream: bool) -> httpx.Response:
        if not all(value.isascii() and value.isprintable() for value in request.headers.values()):
            raise invalid("an idempotency key must be printable ASCII")
        timeout = {"connect": CONNECT, "read": None, "write": None, "pool": None}
        message = httpx.Request(
            request.method,
            url,
            headers=self.nodes.headers | request.headers,
            content=request.content(),
            extensions={"timeout": timeout},
        )
        try:
            response = await self.pool.client().send(message, stream=stream)
            if not response.is_success:
                raise refusal(response.status_code, await response.aread())
        except httpx.TransportError as error:
            raise broken(error) from error
        timeout["read"] = STALL  # for the body; its start may wait for a queue or a boot
        return response

    async def call(self, request: Request) -> Any:
        """Makes a request whose answer is JSON, or empty."""
        response = await self.perform(request, lambda url: self._send(url, request, False))
        return json.loads(response.content) if response.content else None

    async def open(self, request: Request) -> httpx.Response:
        """Makes a request whose answer is read as it comes."""
        return await self.perform(request, lambda url: self._send(url, request, True))

    async def connect(self, request: Request) -> Socket:
        return await self.perform(request, lambda url: Socket.connect(url, self.nodes.headers))

    async def pages(self, path: str, query: dict[str, Any], field: str) -> AsyncGenerator[Any, None]:
        page = {"nextCursor": ""}
        while "nextCursor" in page:
            page = await self.call(Request("GET", path, query | {"cursor": page["nextCursor"] or None}))
            for item in page[field]:
                yield item

    async def resuming(self, source: Callable[[], AsyncGenerator[T, None]]) -> AsyncGenerator[T, None]:
        """Calls `source` again whenever what it returns breaks off. That must go on where the last left off."""
        patience = self.nodes.patience()
        while True:
            try:
                async with aclosing(source()) as items:
                    async for item in items:
                        patience = self.nodes.patience()
                        yield item
                return
            except TRANSIENT as error:
                if getattr(error, "status", None) == 0:  # from a series of attempts that has already given up
                    raise
                await sleep(patience.pause(error))
