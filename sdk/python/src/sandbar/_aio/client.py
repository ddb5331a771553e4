"""A client of one cluster."""

import functools
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Self, Unpack

from .._async_io import Pool
from .._codec import dump
from .._generated import routes, wire
from .._nodes import Nodes
from .runs import AsyncJob, Bindings, Listener
from .sandbox import AsyncSandbox
from .sandbox_sender import AsyncSandboxSender
from .transport import AsyncSender


class AsyncSandbar:
    """A client of one cluster, with one token.

    `url` has nodes of the cluster, nearest first. By default they come from SANDBAR_URL, which may list several with
    commas. Without that variable, the node is http://127.0.0.1:7070. `token` is SANDBAR_TOKEN by default.
    The client retries a request that is safe to repeat for `retry_for_ms`.
    """

    def __init__(
        self, url: str | Sequence[str] | None = None, token: str | None = None, *, retry_for_ms: float = 30_000
    ) -> None:
        self._sender = AsyncSender(Nodes(url, token, retry_for_ms), Pool())

    def get_sandbox(self, name: str, **spec: Unpack[wire.Spec]) -> AsyncSandbox:
        """Returns a handle, and makes no request.

        The handle's first request applies the spec, and the handle never creates the sandbox without the spec.
        """
        return AsyncSandbox(name, AsyncSandboxSender(self._sender, name, spec))

    @asynccontextmanager
    async def temporary_sandbox(self, **spec: Unpack[wire.Spec]) -> AsyncIterator[AsyncSandbox]:
        """Creates a sandbox with a random name, and destroys the sandbox at the end of the block.

        If this program dies first, the cluster deletes the sandbox after an idle hour.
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
        post = routes.run_once(dump(wire.OneShot, run, {"code": code}))
        job = AsyncJob(self._sender, post, idempotency_key, bindings, routes.run_once_with_bindings())
        return await job.result(on_stdout, on_stderr)

    def list_sandboxes(
        self, *, labels: Mapping[str, str] | None = None, search: str | None = None
    ) -> AsyncGenerator[wire.SandboxInfo, None]:
        """Goes through the sandboxes that have all the given labels, in order of name."""
        label = [f"{key}={value}" for key, value in (labels or {}).items()]
        return self._sender.items(routes.list_sandboxes(label=label, search=search))

    async def list_languages(self) -> list[wire.Language]:
        return await self._sender.collect(routes.list_languages())

    async def set_secret(self, name: str, value: str, **options: Unpack[wire.SecretRequest]) -> wire.Secret:
        """Creates or replaces a secret. A network's rules refer to the secret as ${secret:NAME}."""
        return await self._sender.call(routes.set_secret(name, dump(wire.SecretRequest, options, {"value": value})))

    async def delete_secret(self, name: str) -> None:
        await self._sender.call(routes.delete_secret(name))

    async def close(self) -> None:
        """Closes the client's connections."""
        await self._sender.pool.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


@functools.cache
def _shared() -> AsyncSandbar:
    return AsyncSandbar()


def get_sandbox(name: str, **spec: Unpack[wire.Spec]) -> AsyncSandbox:
    """Calls the method of this name on the client that SANDBAR_URL and SANDBAR_TOKEN describe."""
    return _shared().get_sandbox(name, **spec)


def temporary_sandbox(**spec: Unpack[wire.Spec]) -> AbstractAsyncContextManager[AsyncSandbox]:
    """Calls the method of this name on the client that SANDBAR_URL and SANDBAR_TOKEN describe."""
    return _shared().temporary_sandbox(**spec)
