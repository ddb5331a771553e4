"""A sandbox's files, and their changes."""

from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing
from dataclasses import replace
from typing import IO, Self

import httpx

from .._async_io import iterate_upload
from .._codec import load, to_bytes
from .._generated import routes
from .._generated.wire import Change, FileInfo
from ..errors import ConflictError, SandbarError
from .sandbox_sender import AsyncSandboxSender
from .streams import chunks, events


class AsyncFiles:
    """A sandbox's files. A relative path starts at /workspace."""

    def __init__(self, sender: AsyncSandboxSender) -> None:
        self._sender = sender

    async def read(self, path: str) -> bytes:
        return b"".join([chunk async for chunk in self.stream(path)])

    async def read_text(self, path: str, encoding: str = "utf-8") -> str:
        return (await self.read(path)).decode(encoding)

    def stream(self, path: str) -> AsyncGenerator[bytes, None]:
        """Reads a file in chunks.

        If the connection breaks, the stream continues at the same byte. If the file has changed by then, the stream
        raises a ConflictError.
        """
        offset = 0
        etag = ""

        async def read_from_offset() -> AsyncGenerator[bytes, None]:
            nonlocal offset, etag
            # A range cannot be empty, so a resumed download starts one byte early. That byte is skipped.
            skip = min(offset, 1)
            headers = {"Range": f"bytes={offset - 1}-", "If-Range": etag} if skip else {}
            response = await self._sender.open(replace(routes.read_file(self._sender.name, path=path), headers=headers))
            if skip and response.status_code != 206:
                await response.aclose()
                raise ConflictError(
                    f"{path} changed while a broken download of it was resumed; read it again", "precondition_failed"
                )
            etag = response.headers["ETag"]
            async with aclosing(chunks(response)) as body:
                async for chunk in body:
                    fresh = chunk[skip:]
                    skip = 0
                    offset += len(fresh)
                    yield fresh

        return self._sender.resuming(read_from_offset)

    async def write(
        self,
        path: str,
        content: str | bytes | IO[bytes] | AsyncIterable[bytes],
        *,
        mode: int | None = None,
        exclusive: bool = False,
    ) -> None:
        """Replaces a file atomically, and creates its parent directories.

        A string is written as UTF-8. With `exclusive`, a file that already exists raises a ConflictError.
        """
        if isinstance(content, str):
            content = to_bytes(content)
        body = bytes(content) if isinstance(content, bytes | bytearray | memoryview) else iterate_upload(content)
        request = replace(
            routes.write_file(self._sender.name, path=path, mode=None if mode is None else f"{mode:03o}"),
            body=body,
            headers={"If-None-Match": "*"} if exclusive else {},
            creates_sandbox=True,
            check_exists=not isinstance(body, bytes),
        )
        await self._sender.call(request)

    async def list(self, path: str = ".") -> list[FileInfo]:
        return await self._sender.collect(routes.list_dir(self._sender.name, path=path))

    async def stat(self, path: str) -> FileInfo:
        return await self._sender.call(routes.stat_file(self._sender.name, path=path))

    async def exists(self, path: str) -> bool:
        try:
            return bool(await self.stat(path))
        except SandbarError as error:
            if error.code not in ("file_not_found", "not_directory", "sandbox_not_found"):
                raise
            return False

    async def mkdir(self, path: str) -> None:
        """Makes a directory and its parents."""
        request = routes.make_dir(self._sender.name, path=path)
        await self._sender.call(replace(request, repeatable=True, creates_sandbox=True))

    async def rename(self, source: str, target: str) -> None:
        await self._sender.call(routes.rename_file(self._sender.name, {"from": source, "to": target}))

    async def remove(self, path: str, *, recursive: bool = False) -> None:
        await self._sender.call(routes.delete_file(self._sender.name, path=path, recursive=recursive))


class AsyncWatcher:
    """The changes at and below a path.

    A change of type `overflow` means that changes were lost, as after a broken connection; list the files again then.
    """

    def __init__(self, sender: AsyncSandboxSender, path: str, response: httpx.Response) -> None:
        self._sender = sender
        self._path = path
        self._response = response
        self._begun = False
        self._changes = sender.resuming(self._follow)

    async def _follow(self) -> AsyncGenerator[Change, None]:
        if self._begun:
            self._response = await self._sender.open(routes.watch(self._sender.name, path=self._path))
            yield Change(type="overflow", path=self._path)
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
