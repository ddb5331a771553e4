"""Requests, with failover."""

import json
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, TypeVar, cast

import httpx

from .._async_io import Attempt, Pool, Socket, sleep
from .._codec import load
from .._failures import (
    STALL_SECONDS,
    TRANSIENT,
    ConnectionFailure,
    as_outcome_unknown,
    as_unavailable,
    invalid,
    is_overloaded,
    response_error,
)
from .._nodes import CONNECT_SECONDS, Nodes, connection_failure
from .._request import Request
from ..errors import OutcomeUnknownError

T = TypeVar("T")


def _convert(request: Request[Any], value: Any) -> Any:
    return value if request.result_type is None else load(request.result_type, value)


class AsyncSender:
    """Carries requests to the cluster."""

    def __init__(self, nodes: Nodes, pool: Pool) -> None:
        self.nodes = nodes
        self.pool = pool

    async def perform(self, request: Request[Any], attempt: Attempt[T]) -> T:
        """Has `attempt` send the request to one node after another, until a node serves the request."""
        repeatable = request.repeatable or request.method == "GET"
        has_key = "Idempotency-Key" in request.headers
        backoff = self.nodes.new_backoff()
        while True:
            node = self.nodes.current
            attempted = False
            try:
                if self.nodes.needs_probe():
                    await self._probe(node)
                attempted = True
                answer = await attempt(node + request.target())
                self.nodes.record_answer()
                return answer
            except TRANSIENT as error:
                if not is_overloaded(error):
                    self.nodes.move_on_from(node)
                # With a key, the node has recorded this outcome, and a repeat would get the same.
                if isinstance(error, OutcomeUnknownError) and (has_key or not repeatable):
                    raise
                if isinstance(error, ConnectionFailure) and error.sent and not repeatable:
                    raise as_outcome_unknown(error) from error.__cause__
                # Part of a streamed body has been used up, so the body cannot be sent again.
                if attempted and request.streamed and getattr(error, "sent", True):
                    raise as_unavailable(error) from error.__cause__
                await sleep(backoff.next_pause(error, has_key))

    async def _probe(self, node: str) -> None:
        """Checks a node's health, because a node that hangs accepts requests and never answers."""
        try:
            await self.pool.client().get(node + "/healthz", timeout=2)
        except httpx.TransportError as error:
            raise ConnectionFailure(False, error) from error

    async def _send(self, url: str, request: Request[Any], stream: bool) -> httpx.Response:
        if not all(value.isascii() and value.isprintable() for value in request.headers.values()):
            raise invalid("an idempotency key must be printable ASCII")
        timeout = {"connect": CONNECT_SECONDS, "read": None, "write": None, "pool": None}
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
                raise response_error(response.status_code, await response.aread())
        except httpx.TransportError as error:
            raise connection_failure(error) from error
        # Only the body has a timeout. The start of a response may wait for a queue, or for a VM to boot.
        timeout["read"] = STALL_SECONDS
        return response

    async def _call_json(self, request: Request[Any]) -> Any:
        response = await self.perform(request, lambda url: self._send(url, request, False))
        return json.loads(response.content) if response.content else None

    async def call(self, request: Request[T]) -> T:
        """Makes a request whose response is JSON, or empty."""
        return cast(T, _convert(request, await self._call_json(request)))

    async def open(self, request: Request[Any]) -> httpx.Response:
        """Makes a request whose response is read as it arrives."""
        return await self.perform(request, lambda url: self._send(url, request, True))

    async def connect(self, request: Request[Any]) -> Socket:
        return await self.perform(request, lambda url: Socket.connect(url, self.nodes.headers))

    async def items(self, request: Request[list[T]]) -> AsyncGenerator[T, None]:
        """Goes through every page of a list."""
        while True:
            page = await self._call_json(request)
            for item in page[request.items_key]:
                yield _convert(request, item)
            if "nextCursor" not in page:
                return
            request = request.with_query(cursor=page["nextCursor"])

    async def collect(self, request: Request[list[T]]) -> list[T]:
        """Returns a whole list."""
        return [item async for item in self.items(request)]

    async def resuming(self, source: Callable[[], AsyncGenerator[T, None]]) -> AsyncGenerator[T, None]:
        """Calls `source` again whenever its connection breaks. Each call must continue where the last stopped."""
        backoff = self.nodes.new_backoff()
        while True:
            try:
                async with aclosing(source()) as items:
                    async for item in items:
                        backoff = self.nodes.new_backoff()
                        yield item
                return
            except TRANSIENT as error:
                if getattr(error, "status", None) == 0:  # A series of attempts has already given up.
                    raise
                await sleep(backoff.next_pause(error))
