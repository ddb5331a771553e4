"""Runs and commands."""

import base64
import contextlib
import json
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Literal, TypeVar, cast

from .._async_io import Socket, resolve, sleep
from .._codec import load, to_bytes
from .._failures import ConnectionFailure, as_outcome_unknown, error_of, invalid
from .._generated.wire import ExecResult, Result
from .._output import STREAMS, Output, OutputDecoder
from .._request import Request
from ..errors import UnavailableError
from .streams import events
from .transport import AsyncSender

R = TypeVar("R", Result, ExecResult)
Listener = Callable[[str], object] | None
Bindings = Mapping[str, Callable[..., Any] | Mapping[str, Callable[..., Any]] | Literal[True]] | None

# How much of each output a result holds. A node's own JSON responses have the same limit.
_MAX_KEPT = 1 << 20
# The longest wait that is sent as a plain request. A plain request is faster than a stream, but only a stream has
# heartbeats, without which a proxy may take a long wait for a dead connection.
MAX_PLAIN_MS = 30_000


def command_fields(command: str | Sequence[str], stdin: str | bytes) -> dict[str, Any]:
    """Returns a command's fields. A string is a line for bash, and a list is a program with its arguments."""
    fields: dict[str, Any] = {"command": command} if isinstance(command, str) else {"argv": list(command)}
    return fields | {"stdinBase64": base64.b64encode(to_bytes(stdin)).decode()} if stdin else fields


def _flatten(bindings: Bindings) -> dict[str, Any]:
    """Returns each binding under a name such as "db" or "db.query"."""
    flat: dict[str, Any] = {}
    for name, binding in (bindings or {}).items():
        if isinstance(binding, Mapping):
            flat |= {f"{name}.{method}": function for method, function in binding.items()}
        else:
            flat[name] = binding
    return flat


class AsyncJob(Generic[R]):
    """One run or one command.

    The job is sent as `post`. If the code can call the caller's functions, the job instead opens the WebSocket of
    `upgrade`, and sends the body of `post` over that.
    """

    def __init__(
        self,
        sender: AsyncSender,
        post: Request[R],
        key: str | None,
        bindings: Bindings = None,
        upgrade: Request[None] | None = None,
    ) -> None:
        granted = _flatten(bindings)
        self._functions = {name: function for name, function in granted.items() if function is not True}
        if key and self._functions:
            raise invalid(
                "a run that calls your functions ends with its connection, so it cannot have an idempotency_key"
            )
        self._sender = sender
        self._upgrade = upgrade if self._functions else None
        self._request: Request[R] = replace(
            post,
            json=post.json | {"bindings": list(granted)} if granted else post.json,
            headers={"Idempotency-Key": key} if key else {},
            repeatable=bool(key),
            creates_sandbox=True,
        )

    async def result(self, on_stdout: Listener, on_stderr: Listener) -> R:
        """Carries out the job, and returns the result with the output in it."""
        is_brief_run = self._request.result_type is Result and self._request.json.get("timeoutMs", 0) <= MAX_PLAIN_MS
        if is_brief_run and not (self._functions or on_stdout or on_stderr):
            return await self._sender.call(self._request)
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
                    await resolve(listener(event.text))
        raise AssertionError("a stream ends with its result")

    async def stream(self) -> AsyncGenerator[Output | R, None]:
        """Carries out the job, and yields its output and then its result.

        The job is started again only where that cannot run it twice: with an idempotency key, or after a node has
        refused the job.
        """
        outputs = OutputDecoder()
        backoff = self._sender.nodes.new_backoff()
        delivered = dict.fromkeys(STREAMS, 0)
        may_have_run = False
        while True:
            received = dict.fromkeys(STREAMS, 0)  # A node replays a repeated request from the first byte.
            try:
                source = await self._start()
            except UnavailableError as error:
                if may_have_run:
                    raise as_outcome_unknown(error) from error
                raise
            try:
                async with aclosing(source):
                    async for name, data in source:
                        if name == "result":
                            for output in outputs.finish():
                                yield output
                            yield load(cast(type[R], self._request.result_type), data)
                            return
                        if name in STREAMS:
                            whole = base64.b64decode(data["data"])
                            fresh = whole[max(delivered[name] - received[name], 0) :]
                            received[name] += len(whole)
                            delivered[name] += len(fresh)
                            if fresh:
                                yield outputs.decode(name, fresh)
            except (ConnectionFailure, UnavailableError) as error:
                if isinstance(error, ConnectionFailure) and not self._request.repeatable:
                    raise as_outcome_unknown(error) from error.__cause__
                if isinstance(error, UnavailableError) and any(delivered.values()):
                    raise
                may_have_run |= isinstance(error, ConnectionFailure)
                await sleep(backoff.next_pause(error, True))

    async def _start(self) -> AsyncGenerator[tuple[Any, Any], None]:
        if not self._upgrade:
            return events(await self._sender.open(self._request.as_events()), "result")
        run = self._request.content().decode()
        socket = await self._sender.connect(replace(self._upgrade, creates_sandbox=True, check_exists=True))
        return self._serve_socket(socket, run)

    async def _serve_socket(self, socket: Socket, run: str) -> AsyncGenerator[tuple[str, Any], None]:
        """Sends the run, answers the code's calls, and yields the run's output and result."""
        try:
            await socket.send(run)
            while True:
                message = json.loads(await socket.receive())
                if message["type"] == "error":
                    raise error_of(message["error"])
                if message["type"] == "call":
                    socket.dispatch(partial(self._call_binding, socket, message))
                else:
                    yield message["type"], message.get("result", message)
        finally:
            await socket.close()

    async def _call_binding(self, socket: Socket, call: dict[str, Any]) -> None:
        name = f"{call['binding']}.{call['method']}".removesuffix(".")
        try:
            if name not in self._functions:
                raise TypeError(f"{name} is not a function")
            answer = json.dumps(
                {"id": call["id"], "result": await resolve(self._functions[name](*call["args"]))}, allow_nan=False
            )
        except Exception as error:
            answer = json.dumps({"id": call["id"], "error": str(error) or type(error).__name__})
        with contextlib.suppress(ConnectionFailure):  # The next receive fails too, and reports the failure.
            await socket.send(answer)
