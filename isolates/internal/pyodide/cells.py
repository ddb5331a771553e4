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
from pycell import MAX_TEXT, as_json, describe, flush, given

# Compiling these would take a cell up to a second.
COMMON = (
    "base64 collections csv dataclasses datetime decimal glob hashlib itertools math pathlib pprint re "
    "statistics string textwrap urllib.request"
)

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
    """Comes again and again once a run has ended, since a finalizer may swallow one. Code that is tidying up after one
    is left alone.
    """
    handled = sys.exception()
    while handled and not isinstance(handled, KeyboardInterrupt):
        handled = handled.__context__
    if interruptible and not handled:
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
    return compile(tree, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), compile(
        last, name, "eval", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    )


def show(value: object, limit: int) -> tuple[dict[str, object], str]:
    text = "" if value is None else repr(value)
    result = as_json(value) or json.dumps(text)
    if text := text[:MAX_TEXT]:
        main.__dict__["_"] = value
    return ({"text": text}, result) if len(result) <= limit else ({"text": text, "truncated": True}, json.dumps(text))


def evaluate(request: str) -> str:
    """Takes a Run, and answers with its outcome and its result, a line each."""
    global count, interruptible
    count += 1
    run, early, result = json.loads(request), True, "null"
    outcome: dict[str, object] = {}
    asyncio.set_event_loop(loop)
    try:
        with given(run, main.__dict__), outside.bound(run.get("bindings"), main.__dict__):
            try:
                interruptible = True
                statements, last = parse(run["code"].removeprefix("\ufeff"), f"cell-{count}.py")
                early = False
                execute(statements)
                outcome, result = show(execute(last), run["maxResult"])
            except MemoryError:
                reserve.clear()
                raise
            finally:
                interruptible = False
                signal.signal(signal.SIGINT, interrupt)  # in place of any that the cell has set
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


def rehearse(failing: str) -> None:
    """Has Python import, and V8 compile, what a cell and its failure need. That takes longer than an interrupted cell
    has.
    """
    global count
    os.chdir("/")  # a traceback looks for files, and the workspace is nobody's yet
    for code in (
        "[6 * 7]",
        f"try: [].pop(0)\nfinally: print(end=''); {failing}",
    ):  # the first also sets the handler, and fills the reserve
        evaluate(json.dumps({"code": code, "maxResult": 9}))
    count = 0
    del main.__dict__["_"]


def start(host: Callable[..., Any]) -> None:
    """Makes this interpreter one sandbox's own."""
    outside.host = host
    random.seed()
    rehearse("__import__('time').sleep(1)")  # which the worker interrupts
    os.chdir("/workspace")


with warnings.catch_warnings(action="ignore"):  # Pyodide has put the browser's event loop in asyncio's place
    asyncio._set_running_loop(None)
    base_policy = asyncio.events._BaseDefaultEventLoopPolicy  # type: ignore[attr-defined]
    asyncio.set_event_loop_policy(type("Policy", (base_policy,), {"_loop_factory": Loop})())
asyncio.run, time.sleep, loop = asyncio.runners.run, outside.sleep, Loop()
sys.dont_write_bytecode = True
for name in COMMON.split():
    __import__(name)
rehearse("[1][1 + 1]")
