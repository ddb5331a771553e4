"""Runs and commands."""

import base64
import contextlib
import json
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Literal, TypeVar

from .._awaiting import Socket, settle, sleep
from .._codec import load, to_bytes
from .._failures import Broken, error_of, invalid, unknown_outcome
from .._generated.wire import ExecResult, Result
from .._nodes import Request
from .._output import STREAMS, Output, Printer
from ..errors import UnavailableError
from .streams import EVENTS, events
from .transport import AsyncLink

R = TypeVar("R", Result, ExecResult)
Listener = Callable[[str], object] | None
Bindings = Mapping[str, Callable[..., Any] | Mapping[str, Callable[..., Any]] | Literal[True]] | None

# As in a node's own JSON answers.
_MAX_KEPT = 1 << 20


def command_fields(command: str | Sequence[str], stdin: str | bytes) -> dict[str, Any]:
    """A string is a line for bash, and a list is a program with its arguments."""
    fields: dict[str, Any] = {"command": command} if isinstance(command, str) else {"argv": list(command)}
    return fields | {"stdinBase64": base64.b64encode(to_bytes(stdin)).decode()} if stdin else fields


class AsyncJob(Generic[R]):
    """A run or an exec."""

    def __init__(
        self,
        link: AsyncLink,
        kind: type[R],
        path: str,
        fields: dict[str, Any],
        key: str | None,
        bindings: Bindings = None,
    ) -> None:
        granted: dict[str, Any] = {}
        for name, binding in (bindings or {}).items():
            granted |= (
                {f"{name}.{method}": function for method, function in binding.items()}
                if isinstance(binding, Mapping)
                else {name: binding}
            )
        self._functions = {name: function for name, function in granted.items() if function is not True}
        if key and self._functions:
            raise invalid(
                "a run that calls your functions ends with its connection, so it cannot have an idempotency_key"
            )
        self._link = link
        self._kind: type[R] = kind
        fields = fields | {"bindings": list(granted)} if granted else fields
        self._request = Request(
            "POST", path, json=fields, headers={"Idempotency-Key": key} if key else {}, safe=bool(key), creates=True
        )

    async def outcome(self, on_stdout: Listener, on_stderr: Listener) -> R:
        # A plain request is the faster, but only a stream has heartbeats for a long wait.
        if (
            self._kind is Result
            and self._request.json.get("timeoutMs", 0) <= 30_000
            and not (self._functions or on_stdout or on_stderr)
        ):
            return load(self._kind, await self._link.call(self._request))
        kept: dict[str, list[str]] = {stream: [] for stream in STREAMS}
        room = dict.fromkeys(STREAMS, _MAX_KEPT)
        async with aclosing(self.stream()) as stream:
            async for event in stream:
                if not isinstance(event, Output):
                    return replace(
                        event,
                        stdout="".join(kept["stdout"]),
                        stderr="".join(kept["stderr"]),
                        truncated=event.truncated or min(room.values()) < 0,
                    )
                if room[event.stream] > 0:
                    kept[event.stream].append(event.text[: room[event.stream]])
                room[event.stream] -= len(event.text)
                if event.text and (listener := on_stdout if event.stream == "stdout" else on_stderr):
                    await settle(listener(event.text))
        raise AssertionError("a stream ends with its result")

    async def stream(self) -> AsyncGenerator[Output | R, None]:
        printer, patience, delivered = Printer(), self._link.nodes.patience(), dict.fromkeys(STREAMS, 0)
        broke = False
        while True:
            received = dict.fromkeys(STREAMS, 0)  # a repeat starts from the first byte
            try:
                source = await self._begin()
            except UnavailableError as error:
                if broke:
                    raise unknown_outcome(error) from error
                raise
            try:
                async with aclosing(source):
                    async for name, data in source:
                        if name == "result":
                            for output in printer.finish():
                                yield output
                            yield load(self._kind, data)
                            return
                        if name in STREAMS:
                            whole = base64.b64decode(data["data"])
                            fresh = whole[max(delivered[name] - received[name], 0) :]
                            received[name] += len(whole)
                            delivered[name] += len(fresh)
                            if fresh:
                                yield printer.print(name, fresh)
            except (Broken, UnavailableError) as error:
                if isinstance(error, Broken) and not self._request.safe:
                    raise unknown_outcome(error) from error.__cause__
                if isinstance(error, UnavailableError) and any(delivered.values()):
                    raise
                broke |= isinstance(error, Broken)
                await sleep(patience.pause(error, True))

    async def _begin(self) -> AsyncGenerator[tuple[Any, Any], None]:
        if not self._functions:
            return events(
                await self._link.open(replace(self._request, headers=self._request.headers | EVENTS)), "result"
            )
        text = self._request.content().decode()
        return self._converse(await self._link.connect(replace(self._request, safe=True, confirm=True)), text)

    async def _converse(self, socket: Socket, run: str) -> AsyncGenerator[tuple[str, Any], None]:
        try:
            await socket.send(run)
            while True:
                message = json.loads(await socket.receive())
                if message["type"] == "error":
                    raise error_of(message["error"])
                if message["type"] == "call":
                    socket.beside(partial(self._answer, socket, message))
                else:
                    yield message["type"], message.get("result", message)
        finally:
            await socket.close()

    async def _answer(self, socket: Socket, call: dict[str, Any]) -> None:
        name = f"{call['binding']}.{call['method']}".removesuffix(".")
        try:
            if name not in self._functions:
                raise TypeError(f"{name} is not a function")
            answer = json.dumps(
                {"id": call["id"], "result": await settle(self._functions[name](*call["args"]))}, allow_nan=False
            )
        except Exception as error:
            answer = json.dumps({"id": call["id"], "error": str(error) or type(error).__name__})
        with contextlib.suppress(Broken):  # whoever receives will hear of it
            await socket.send(answer)
