"""The way to one sandbox."""

from dataclasses import replace
from typing import Any, TypeVar

from .._awaiting import Attempt
from .._codec import segment
from .._nodes import Request
from ..errors import ConflictError, NotFoundError
from .transport import AsyncLink

T = TypeVar("T")


class AsyncPlace(AsyncLink):
    """No request through it creates the sandbox without its spec, or at all if that must be `existing`."""

    def __init__(self, cluster: AsyncLink, name: str, spec: dict[str, Any], existing: bool = False) -> None:
        super().__init__(cluster.nodes, cluster.pool)
        self.cluster, self._prefix, self._spec, self._existing, self._applied = (
            cluster,
            f"/v1/sandboxes/{segment(name)}",
            spec,
            existing,
            False,
        )

    async def perform(self, request: Request, attempt: Attempt[T]) -> T:
        deletes, query = (
            request.method == "DELETE" and not request.path,
            request.query | {"existing": True} if self._spec or self._existing else request.query,
        )
        request = replace(request, path=self._prefix + request.path, query=query)
        if deletes or not self._spec:
            return await self.cluster.perform(request, attempt)
        tries = 0
        while True:
            if not self._applied or request.confirm and not await self._exists():
                await self.apply()
            try:
                return await self.cluster.perform(request, attempt)
            except NotFoundError as error:  # it has been deleted since
                if (
                    error.code != "sandbox_not_found"
                    or not request.creates
                    or request.streamed
                    or (tries := tries + 1) == 3
                ):
                    raise
                self._applied = False

    async def _exists(self) -> bool:
        try:
            return bool(await self.cluster.call(Request("GET", self._prefix)))
        except NotFoundError:
            return False

    async def apply(self) -> Any:
        try:
            info = await self.cluster.call(
                Request("GET", self._prefix)
                if self._existing
                else Request("PUT", self._prefix, json=self._spec, safe=True)
            )
        except ConflictError as error:
            if error.code != "spec_conflict":
                raise
            info = await self.cluster.call(
                Request("PATCH", self._prefix, {"keepNetwork": True}, json=self._spec, safe=True)
            )
        self._applied = True
        return info
