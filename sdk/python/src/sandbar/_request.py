"""A call of the API. The functions in `_generated.routes` make these."""

import json
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar
from urllib.parse import quote, urlencode

from ._failures import invalid

T = TypeVar("T")


@dataclass
class Request(Generic[T]):
    """A request whose result is a `T`. A query parameter that is None is not sent."""

    method: str
    path: str
    query: dict[str, Any] = field(default_factory=dict)
    json: Any = None
    # The dataclass for the response, or for each item of a list. Without one, the result is plain JSON.
    result_type: type | None = None
    # If the response is a list, this names the field that has the items.
    items_key: str = ""

    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)
    # The request may be carried out twice. A GET always may.
    repeatable: bool = False
    # The request needs its sandbox to be created, if that does not exist.
    creates_sandbox: bool = False
    # The request cannot be repeated once it has learned that its sandbox is gone, so the SDK checks that first.
    check_exists: bool = False
    # The handle's spec need not be applied first.
    skip_spec: bool = False

    def with_query(self, **parameters: Any) -> Self:
        return replace(self, query=self.query | parameters)

    def as_events(self) -> Self:
        """Asks for the response as server-sent events."""
        return replace(self, headers=self.headers | {"Accept": "text/event-stream"})

    @property
    def streamed(self) -> bool:
        """Whether the body is a stream, which can be sent only once."""
        return not (self.body is None or isinstance(self.body, bytes))

    def target(self) -> str:
        """Returns the path and the query, as they follow a node's URL."""
        query = {
            key: str(value).lower() if isinstance(value, bool) else value
            for key, value in self.query.items()
            if value is not None
        }
        return f"{self.path}?{urlencode(query, doseq=True, errors='surrogateescape')}" if query else self.path

    def content(self) -> Any:
        return self.body if self.json is None else json.dumps(self.json, allow_nan=False).encode()


def segment(name: str) -> str:
    """Encodes a name or an ID for a path. It refuses a name that a URL would take for another route."""
    if name in ("", ".", ".."):
        raise invalid(f"{name!r} cannot be a name or an ID")
    return quote(name, safe="", errors="surrogatepass")
