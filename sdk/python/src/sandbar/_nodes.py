"""A cluster's nodes, and the requests that go to them."""

import json
import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

import httpx

from ._failures import Broken, Patience, invalid

# No stream waits for another's connection.
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=30)
CONNECT = 5.0
# A node that has not answered for this long is asked whether it is up, if there is another to turn to.
_TRUST = 1.0


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, Any] = field(default_factory=dict)
    json: Any = None
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)
    # It may be carried out twice. A GET always may.
    safe: bool = False
    # It would create its sandbox.
    creates: bool = False
    # It would hear too late that its sandbox is gone, so that is looked into first.
    confirm: bool = False

    @property
    def streamed(self) -> bool:
        """Whether its body can be sent only once."""
        return not (self.body is None or isinstance(self.body, bytes))

    def target(self) -> str:
        query = {
            key: str(value).lower() if isinstance(value, bool) else value
            for key, value in self.query.items()
            if value is not None
        }
        return f"{self.path}?{urlencode(query, doseq=True, errors='surrogateescape')}" if query else self.path

    def content(self) -> Any:
        return self.body if self.json is None else json.dumps(self.json, allow_nan=False).encode()


def broken(error: httpx.TransportError) -> Broken:
    return Broken(not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError), error)


class Nodes:
    """Requests go to one until that fails."""

    def __init__(self, url: str | Sequence[str] | None, token: str | None, retry_for_ms: float) -> None:
        url = (os.environ.get("SANDBAR_URL") or "http://127.0.0.1:7070") if url is None else url
        self._urls = [
            node.strip().rstrip("/") for node in (url.split(",") if isinstance(url, str) else url) if node.strip()
        ]
        token = (os.environ.get("SANDBAR_TOKEN", "") if token is None else token).strip()
        if not self._urls or not all(node.lower().startswith(("http://", "https://")) for node in self._urls):
            raise invalid(f"the nodes are {self._urls}; give URLs such as http://127.0.0.1:7070")
        if not (token and token.isascii() and token.isprintable()):
            raise invalid('set SANDBAR_TOKEN, or give a token; "sandbar dev" prints one')
        self.headers = {"Authorization": f"Bearer {token}"}
        self.current, self._heard_at, self._retry_for = self._urls[0], -math.inf, retry_for_ms / 1000

    def doubtful(self) -> bool:
        return len(self._urls) > 1 and time.monotonic() - self._heard_at > _TRUST

    def heard(self) -> None:
        self._heard_at = time.monotonic()

    def turn_from(self, node: str) -> None:
        if self.current == node:
            self._urls = [other for other in self._urls if other != node] + [node]
            self.current, self._heard_at = self._urls[0], -math.inf

    def patience(self) -> Patience:
        return Patience(len(self._urls), self._retry_for)
