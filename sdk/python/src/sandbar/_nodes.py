"""A cluster's nodes, and which of them gets the next request."""

import math
import os
import time
from collections.abc import Sequence

import httpx

from ._failures import Backoff, ConnectionFailure, invalid

# There is no limit on connections, so that a request never waits for a long stream to end.
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=30)
CONNECT_SECONDS = 5.0
# If there is another node to turn to, a node that has been silent for this long gets a health check first.
_PROBE_AFTER_SECONDS = 1.0


def connection_failure(error: httpx.TransportError) -> ConnectionFailure:
    never_connected = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)
    return ConnectionFailure(not never_connected, error)


class Nodes:
    """Requests go to the same node until that node fails, and then to the next node."""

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
        self.current = self._urls[0]
        self._answered_at = -math.inf
        self._retry_for = retry_for_ms / 1000

    def needs_probe(self) -> bool:
        return len(self._urls) > 1 and time.monotonic() - self._answered_at > _PROBE_AFTER_SECONDS

    def record_answer(self) -> None:
        self._answered_at = time.monotonic()

    def move_on_from(self, node: str) -> None:
        """Moves on from a node that failed, unless another request has already done so."""
        if self.current == node:
            self._urls = [other for other in self._urls if other != node] + [node]
            self.current = self._urls[0]
            self._answered_at = -math.inf

    def new_backoff(self) -> Backoff:
        return Backoff(len(self._urls), self._retry_for)
