"""Runs cells in Pyodide. Nothing here returns to JavaScript's event loop: a wait is a call that blocks.

All but start and evaluate runs once for each worker, before the snapshot that its isolates start from.
"""

import ast
import asyncio
import contextlib
import inspect
import json
import linecache
import os
import random
import signal
import sys
import time
import types
import warnings
from collections.abc import Callable
from typing import Any

import _sandbar_outside as outside  # type: ignore[import-not-found]
from pycell import MAX_TEXT, describe, flush, given

# Compiling these would take a cell up to a second.
COMMON = "base64 collections csv dataclasses datetime decimal glob hashlib itertools math pathlib pprint re statistics string textwrap urllib.request"

main = sys.modules["__main__"] = types.ModuleType("__main__")
count = 0
interruptible = False
# Given up when a cell has filled the memory, so that its failure can be told and the next cell compiled.
RESERVE = 2 << 20
reserve: list[bytes] = []


class Loop(asyncio.BaseEventLoop):
    """There are no sockets and no threads, so timers are all that it waits for."""

    def __init__(self) -> None:
        super().__init__()
        self._selector = self

    def select(self, timeout: float | None) -> list[object]:
        if timeout != 0:
            time.sleep(3600 if timeout is None else timeout)
        return []

    def _process_events(self, _: object) -> None:
        pass

    def _write_to_self(self) -> None:
        pass


def interrupt(*_: object) -> None:
    if interruptible:
        raise KeyboardInterrupt


def execute(code: types.CodeType) -> object:
    value = eval(code, main.__dict__)
    return loop.run_until_complete(value) if code.co_flags & inspect.CO_COROUTINE else value


def parse(source: str, name: str) -> tuple[types.CodeType, types.CodeType]:
    """Returns a cell's statements, and its last expression."""
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    tree, last = ast.parse(source, name), ast.parse("None", mode="eval")
    if tree.body and isinstance(final := tree.body[-1], ast.Expr) and not source.rstrip().endswith(";"):
        last.body = final.value
        tree.body.pop()
    return compile(tree, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), compile(last, name, "eval", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def show(value: object, limit: int) -> tuple[dict[str, object], str]:
    text = "" if value is None else repr(value)
    try:
        result = json.dumps(value, allow_nan=False, separators=(",", ":"))
    except Exception:
        result = json.dumps(text)
    if text := text[:MAX_TEXT]:
        main.__dict__["_"] = value
    return ({"text": text}, result) if len(result) <= limit else ({"text": text, "truncated": True}, json.dumps(text))


def evaluate(request: str) -> str:
    """Takes a Run, and answers with its outcome and its result, a line each."""
    global count, interruptible
    count += 1
    run, early, result = json.loads(request), True, "null"
    outcome: dict[str, object] = {}
    signal.signal(signal.SIGINT, interrupt)
    asyncio.set_event_loop(loop)
    try:
        with given(run, main.__dict__), outside.bound(run.get("bindings"), main.__dict__):
            try:
                interruptible = True
                outside.sleep(0)  # which fails if the run has ended, and so the one interrupt has been missed
                statements, last = parse(run["code"].removeprefix("\ufeff"), f"cell-{count}.py")
                early = False
                execute(statements)
                outcome, result = show(execute(last), run["maxResult"])
            except MemoryError:
                reserve.clear()
                raise
            finally:
                interruptible = False
    except BaseException as failure:
        if not isinstance(failure, SystemExit) or failure.code:
            outcome["error"] = describe(failure, early)
        if isinstance(failure, KeyboardInterrupt):
            with contextlib.suppress(Exception):  # or the next cell that awaits would go on with this one
                for task in asyncio.all_tasks(loop):
                    task.cancel()
    else:
        with contextlib.suppress(MemoryError):
            reserve[:] = reserve or [bytes(RESERVE)]
    flush()
    return f"{json.dumps(outcome | {'executionCount': count})}\n{result}"


def start(host: Callable[..., Any]) -> None:
    """Makes this interpreter one sandbox's own."""
    global count
    outside.host = host
    random.seed()
    signal.signal(signal.SIGINT, interrupt)
    reserve.append(bytes(RESERVE))
    # V8 compiles what a cell needs on first use, for each interpreter in part. No caller should wait for that.
    evaluate(json.dumps({"code": "print(end=''); [6 * 7]", "maxResult": 9}))
    count = 0
    del main.__dict__["_"]
    os.chdir("/workspace")


with warnings.catch_warnings(action="ignore"):  # Pyodide has put the browser's event loop in asyncio's place
    asyncio._set_running_loop(None)
    asyncio.set_event_loop_policy(type("Policy", (asyncio.events._BaseDefaultEventLoopPolicy,), {"_loop_factory": Loop})())  # type: ignore[attr-defined]
asyncio.run, time.sleep, loop = asyncio.runners.run, outside.sleep, Loop()
sys.dont_write_bytecode = True
for name in COMMON.split():
    __import__(name)
