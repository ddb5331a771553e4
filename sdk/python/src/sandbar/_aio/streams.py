"""Responses that are read as they arrive."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import httpx

from .._failures import ConnectionFailure, error_of


async def chunks(response: httpx.Response) -> AsyncGenerator[bytes, None]:
    try:
        async for chunk in response.aiter_bytes():
            yield chunk
    except httpx.TransportError as error:
        raise ConnectionFailure(True, error) from error
    finally:
        await response.aclose()


async def events(response: httpx.Response, last: str = "") -> AsyncGenerator[tuple[str, Any], None]:
    """Reads a node's server-sent events, up to the one named `last`. An `error` event is raised."""
    unfinished = bytearray()
    name = ""
    final = None
    async with aclosing(chunks(response)) as body:
        async for chunk in body:
            unfinished += chunk
            if b"\n" not in chunk:
                continue
            *lines, unfinished = unfinished.split(b"\n")
            for line in lines:
                if line.startswith(b"event: "):
                    name = line[7:].decode()
                elif not line.startswith(b"data: "):
                    pass
                elif name == "error":
                    raise error_of(json.loads(line[6:]))
                elif name == last:
                    final = json.loads(line[6:])
                else:
                    yield name, json.loads(line[6:])
    # The last event is held back until the body has ended, so that the connection can be used again.
    if final is None:
        raise ConnectionFailure(True, "the stream ended early")
    yield last, final
