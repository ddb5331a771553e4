"""A client of one cluster."""

import functools
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Self, Unpack

from .._awaiting import Pool
from .._codec import dump, load, segment
from .._generated import wire
from .._nodes import Nodes, Request
from .place import AsyncPlace
from .runs import AsyncJob, Bindings, Listener
from .sandbox import AsyncSandbox
from .transport import AsyncLink


class AsyncSandbar:
    """`url` has nodes of the cluster, nearest first: by default SANDBAR_URL, which may have commas, or else
    http://127.0.0.1:7070.

    `token` is SANDBAR_TOKEN by default. What is safe to try again is tried for `retry_for_ms`.
    """

    def __init__(
        self, url: str | Sequence[str] | None = None, token: str | None = None, *, retry_for_ms: float = 30_000
    ) -> None:
        self._link = AsyncLink(Nodes(url, token, retry_for_ms), Pool())

    def get_sandbox(self, name: str, **spec: Unpack[wire.Spec]) -> AsyncSandbox:
        """Returns a handle at once. Its first request applies the spec, and nothing through it creates the sandbox
        without that.
        """
        return AsyncSandbox(name, AsyncPlace(self._link, name, dump(wire.Spec, spec)))

    @asynccontextmanager
    async def temporary_sandbox(self, **spec: Unpack[wire.Spec]) -> AsyncIterator[AsyncSandbox]:
        """Creates a sandbox with a random name, and destroys it afterwards. Should this program die, that is deleted
        after an idle hour.
        """
        spec.setdefault("delete_after", "1h")
        box = self.get_sandbox("temporary-" + secrets.token_hex(12), **spec)
        await box.create()
        try:
            yield box
        finally:
            await box.destroy()

    async def run_code(
        self,
        code: str,
        *,
        bindings: Bindings = None,
        on_stdout: Listener = None,
        on_stderr: Listener = None,
        idempotency_key: str | None = None,
        **run: Unpack[wire.OneShot],
    ) -> wire.Result:
        """Runs code without a sandbox, in an isolate or a VM that is then thrown away."""
        return await AsyncJob(
            self._link, wire.Result, "/v1/run", dump(wire.OneShot, run) | {"code": code}, idempotency_key, bindings
        ).outcome(on_stdout, on_stderr)

    async def list_sandboxes(
        self, *, labels: Mapping[str, str] | None = None, search: str | None = None
    ) -> AsyncGenerator[wire.SandboxInfo, None]:
        """Goes through those that have all of some labels, by name."""
        async for info in self._link.pages(
            "/v1/sandboxes",
            {"label": [f"{key}={value}" for key, value in (labels or {}).items()], "search": search},
            "sandboxes",
        ):
            yield load(wire.SandboxInfo, info)

    async def list_languages(self) -> list[wire.Language]:
        return [load(wire.Language, language) async for language in self._link.pages("/v1/languages", {}, "languages")]

    async def set_secret(self, name: str, value: str, **options: Unpack[wire.SecretRequest]) -> wire.Secret:
        """Sets a secret, which a network's rules then name as ${secret:NAME}."""
        return load(
            wire.Secret,
            await self._link.call(
                Request(
                    "PUT", f"/v1/secrets/{segment(name)}", json=dump(wire.SecretRequest, options) | {"value": value}
                )
            ),
        )

    async def delete_secret(self, name: str) -> None:
        await self._link.call(Request("DELETE", f"/v1/secrets/{segment(name)}"))

    async def close(self) -> None:
        """Closes its connections."""
        await self._link.pool.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


@functools.cache
def _shared() -> AsyncSandbar:
    return AsyncSandbar()


def get_sandbox(name: str, **spec: Unpack[wire.Spec]) -> AsyncSandbox:
    """As the client's, with SANDBAR_URL and SANDBAR_TOKEN."""
    return _shared().get_sandbox(name, **spec)


def temporary_sandbox(**spec: Unpack[wire.Spec]) -> AbstractAsyncContextManager[AsyncSandbox]:
    """As the client's, with SANDBAR_URL and SANDBAR_TOKEN."""
    return _shared().temporary_sandbox(**spec)
