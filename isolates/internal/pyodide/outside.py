"""What Python reaches beyond its isolate: time, the gate, and the run's bindings."""

import contextlib
import http.client
import io
import itertools
import json
import signal
from collections.abc import Iterator
from typing import Any

from pyodide.ffi import JsException, to_js  # type: ignore[import-not-found]

host: Any = None  # until the interpreter is a sandbox's
transfers = itertools.count(1)


def call(op: str, args: object, body: bytes = b"") -> tuple[Any, bytes]:
    try:
        head, data = host(op, json.dumps(args), to_js(body))
    except JsException as error:
        failure = OSError(error.message)
        failure.code = getattr(error, "code", None)  # type: ignore[attr-defined]
    else:
        return json.loads(head or "null"), data.to_bytes()
    if host("interrupted", "", "")[0]:
        signal.raise_signal(signal.SIGINT)
    raise failure


def sleep(seconds: float) -> None:
    if not seconds >= 0:
        raise ValueError("sleep length must be non-negative")
    call("sleep", min(seconds, 3600.0) * 1000.0)


class Answer(io.RawIOBase):
    """A transfer's answer, as HTTP/1.1 has it."""

    def __init__(self, request: dict[str, object], body: bytes) -> None:
        self.id, self.done = next(transfers), True
        head, data = call("out", request | {"op": "request", "id": self.id, "length": len(body)}, body)
        lines = [f"HTTP/1.1 {head['status']} {head['statusText']}", *map(": ".join, head["headers"]), "", ""]
        self.come, self.done = io.BytesIO("\r\n".join(lines).encode("latin-1") + data), head["done"]

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (size := self.come.readinto(buffer)) and not self.done:
            head, data = call("out", {"op": "read", "id": self.id})
            self.come, self.done = io.BytesIO(data), head["done"]
        return size

    def close(self) -> None:
        if not self.done:
            self.done = True
            with contextlib.suppress(OSError):  # it has ended with its run
                call("out", {"op": "close", "id": self.id})
        super().close()


class Socket:
    """Takes the place of a connection's. A request goes to the gate whole, when its answer is asked for."""

    def __init__(self, connection: http.client.HTTPConnection) -> None:
        name = f"[{connection.host}]" if ":" in connection.host else connection.host
        self.origin = f"{'https' if isinstance(connection, http.client.HTTPSConnection) else 'http'}://{name}"
        if connection.port != connection.default_port:
            self.origin += f":{connection.port}"
        self.sent = io.BytesIO()

    def sendall(self, data: bytes) -> None:
        self.sent.write(data)

    def makefile(self, _: str) -> io.BufferedReader:
        sent, self.sent = self.sent, io.BytesIO()
        sent.seek(0)
        method, target, _ = sent.readline().decode("latin-1").split()
        headers = http.client.parse_headers(sent)
        body = b"".join(chunks(sent)) if headers["transfer-encoding"] else sent.read()
        del headers["connection"]
        return io.BufferedReader(
            Answer({"method": method, "url": self.origin + target, "headers": headers.items()}, body)
        )

    def close(self) -> None:
        pass


def chunks(body: io.BytesIO) -> Iterator[bytes]:
    while size := int(body.readline(), 16):
        yield body.read(size + 2)[:size]


def connect(self: http.client.HTTPConnection) -> None:
    self.sock = Socket(self)


class Binding:
    """env, or one of its members. The node refuses what the run was not handed."""

    def __init__(self, *path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> "Binding":
        if name.startswith("_") or len(self._path) == 2:
            raise AttributeError(name)
        return Binding(*self._path, name)

    def __call__(self, *args: object) -> object:
        request = dict(zip(("op", "binding", "method"), ("call", *self._path)))
        return json.loads(call("out", request, json.dumps(args, allow_nan=False).encode())[1] or "null")


@contextlib.contextmanager
def bound(bindings: list[str] | None, names: dict[str, Any]) -> Iterator[None]:
    if bindings:
        names["env"] = Binding()
    try:
        yield
    finally:
        if isinstance(names.get("env"), Binding):
            del names["env"]


http.client.HTTPConnection.connect = http.client.HTTPSConnection.connect = connect  # type: ignore[method-assign]
