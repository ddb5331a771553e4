"""A sandbox's files, and their changes."""

from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from typing import IO, Self

import httpx

from .._awaiting import pieces
from .._codec import load, to_bytes
from .._generated.wire import Change, FileInfo
from .._nodes import Request
from ..errors import ConflictError, SandbarError
from .streams import chunks, events
from .transport import AsyncLink


class AsyncFiles:
    """A relative path starts at /workspace."""

    def __init__(self, link: AsyncLink) -> None:
        self._link = link

    async def read(self, path: str) -> bytes:
        return b"".join([chunk async for chunk in self.stream(path)])

    async def read_text(self, path: str, encoding: str = "utf-8") -> str:
        return (await self.read(path)).decode(encoding)

    def stream(self, path: str) -> AsyncGenerator[bytes, None]:
        """Reads a file a piece at a time. If the connection breaks it goes on at the same byte, unless the file has
        changed.
        """
        offset, etag = 0, ""

        async def rest() -> AsyncGenerator[bytes, None]:
            nonlocal offset, etag
            skip = min(offset, 1)  # the last byte comes again, since a range cannot be empty
            response = await self._link.open(
                Request(
                    "GET",
                    "/files",
                    {"path": path},
                    headers={"Range": f"bytes={offset - 1}-", "If-Range": etag} if skip else {},
                )
            )
            if skip and response.status_code != 206:
                await response.aclose()
                raise ConflictError(
                    f"{path} changed while a broken download of it was resumed; read it again", "precondition_failed"
                )
            etag = response.headers["ETag"]
            async with aclosing(chunks(response)) as body:
                async for chunk in body:
                    fresh, skip = chunk[skip:], 0
                    offset += len(fresh)
                    yield fresh

        return self._link.resuming(rest)

    async def write(
        self,
        path: str,
        content: str | bytes | IO[bytes] | AsyncIterable[bytes],
        *,
        mode: int | None = None,
        exclusive: bool = False,
    ) -> None:
        """Replaces a file at once, and makes its parents. A string is written as UTF-8. With `exclusive`, one that
        exists is a ConflictError.
        """
        body = (
            to_bytes(content)
            if isinstance(content, str)
            else bytes(content)
            if isinstance(content, bytes | bytearray | memoryview)
            else pieces(content)
        )
        query, headers = (
            {"path": path, "mode": None if mode is None else f"{mode:03o}"},
            {"If-None-Match": "*"} if exclusive else {},
        )
        await self._link.call(
            Request(
                "PUT", "/files", query, body=body, headers=headers, creates=True, confirm=not isinstance(body, bytes)
            )
        )

    async def list(self, path: str = ".") -> list[FileInfo]:
        return [load(FileInfo, entry) async for entry in self._link.pages("/dir", {"path": path}, "entries")]

    async def stat(self, path: str) -> FileInfo:
        return load(FileInfo, await self._link.call(Request("GET", "/stat", {"path": path})))

    async def exists(self, path: str) -> bool:
        try:
            return bool(await self.stat(path))
        except SandbarError as error:
            if error.code not in ("file_not_found", "not_directory", "sandbox_not_found"):
                raise
            return False

    async def mkdir(self, path: str) -> None:
        """Makes a directory and its parents."""
        await self._link.call(Request("PUT", "/dir", {"path": path}, safe=True, creates=True))

    async def rename(self, source: str, target: str) -> None:
        await self._link.call(Request("POST", "/rename", json={"from": source, "to": target}))

    async def remove(self, path: str, *, recursive: bool = False) -> None:
        await self._link.call(Request("DELETE", "/files", {"path": path, "recursive": recursive}))


class AsyncWatcher:
    """The changes at and below a path. After one of type `overflow`, as when it has had to connect again, list the
    files afresh.
    """

    def __init__(self, link: AsyncLink, request: Request, response: httpx.Response) -> None:
        self._link, self._request, self._response, self._begun = link, request, response, False
        self._changes = link.resuming(self._follow)

    async def _follow(self) -> AsyncGenerator[Change, None]:
        if self._begun:
            self._response = await self._link.open(self._request)
            yield Change(type="overflow", path=self._request.query["path"])
        self._begun = True
        async with aclosing(events(self._response)) as changes:
            async for _, change in changes:
                yield load(Change, change)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        return await anext(self._changes)

    async def close(self) -> None:
        await self._changes.aclose()
        await self._response.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
