"""Requests to one sandbox."""

from dataclasses import replace
from typing import Any, TypeVar

from .._async_io import Attempt
from .._codec import Encoded, dump
from .._generated import routes, wire
from .._request import Request, segment
from ..errors import ConflictError, NotFoundError
from .transport import AsyncSender

T = TypeVar("T")

# Bounds how often one request creates its sandbox, if something else keeps deleting the sandbox.
_MAX_CREATIONS = 3


class AsyncSandboxSender(AsyncSender):
    """Carries the requests of one sandbox's handle.

    A node would create a missing sandbox with the default spec. So if the handle has a spec, this sender forbids that,
    and creates the sandbox itself. With `never_create`, the sandbox is not created at all.
    """

    def __init__(self, cluster: AsyncSender, name: str, spec: wire.Spec, never_create: bool = False) -> None:
        super().__init__(cluster.nodes, cluster.pool)
        segment(name)  # Refuse a bad name now, and not at the first request.
        self.cluster = cluster
        self.name = name
        self._spec = dump(wire.Spec, spec)
        self._never_create = never_create
        self._spec_applied = False

    async def perform(self, request: Request[Any], attempt: Attempt[T]) -> T:
        if self._spec or self._never_create:
            request = request.with_query(existing=True)
        if request.skip_spec or not self._spec:
            return await self.cluster.perform(request, attempt)
        tries = 0
        while True:
            tries += 1
            if not self._spec_applied or request.check_exists and not await self._exists():
                await self.apply_spec()
            try:
                return await self.cluster.perform(request, attempt)
            except NotFoundError as error:
                can_repeat = request.creates_sandbox and not request.streamed and tries < _MAX_CREATIONS
                if error.code != "sandbox_not_found" or not can_repeat:
                    raise
                self._spec_applied = False  # The sandbox has been deleted since the spec was applied.

    async def _exists(self) -> bool:
        try:
            await self.cluster.call(routes.get_sandbox(self.name))
        except NotFoundError:
            return False
        return True

    async def apply_spec(self) -> wire.SandboxInfo:
        """Creates the sandbox. If the sandbox exists with another spec, this merges the handle's spec into it."""
        if self._never_create:
            return await self.cluster.call(routes.get_sandbox(self.name))
        try:
            info = await self.cluster.call(replace(routes.create_sandbox(self.name, self._spec), repeatable=True))
        except ConflictError as error:
            if error.code != "spec_conflict":
                raise
            merge = routes.update_sandbox(self.name, Encoded(self._spec), keep_network=True)
            info = await self.cluster.call(replace(merge, repeatable=True))
        self._spec_applied = True
        return info
