"""What a run hands to a cell, and how a cell's failure is told."""

import contextlib
import importlib
import io
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

MAX_TEXT = 100_000


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # a cell may have closed or replaced it
            stream.flush()


@contextlib.contextmanager
def given(run: dict[str, Any], names: dict[str, Any]) -> Iterator[None]:
    """Hands a cell its env, input, stdin, args and modules, and takes them back."""
    env = {name: os.environ.get(name) for name in run.get("env", {})}
    os.environ.update(run.get("env", {}))
    sys.stdin, sys.argv = (
        io.TextIOWrapper(io.BytesIO(run.get("stdin", "").encode()), "utf-8"),
        ["cell", *run.get("args", [])],
    )
    with contextlib.ExitStack() as after:
        if "input" in run:
            names["input"] = run["input"]
            after.callback(names.pop, "input", None)
        if run.get("modules"):
            folder = after.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            after.callback(forget, folder)
            for name, source in run["modules"].items():
                path = Path(folder, name if Path(name).suffix else name + ".py")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(source, "utf-8")
            sys.path.insert(0, folder)
        importlib.invalidate_caches()
        try:
            yield
        finally:
            for name, value in env.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value


def forget(folder: str) -> None:
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(folder):
            del sys.modules[name]


def as_json(value: object, default: Callable[[Any], Any] | None = None) -> str | None:
    """Returns None if JSON cannot hold all of a value."""
    try:
        text = json.dumps(value, allow_nan=False, default=default, separators=(",", ":"))
        if '":' in text:
            json.loads(text, object_pairs_hook=refuse_repeated_keys)
        return text
    except Exception:
        return None


def refuse_repeated_keys(pairs: list[tuple[str, object]]) -> None:
    """JSON's keys are strings, so 1 and "1" become the same, and a reader would keep only one of their values."""
    if len(dict(pairs)) < len(pairs):
        raise ValueError


def describe(failure: BaseException, early: bool = False) -> dict[str, str]:
    """Returns a RunError. It is early if the cell had not begun."""
    report = traceback.TracebackException.from_exception(failure)
    while report.stack and not report.stack[0].filename.startswith("cell-"):
        del report.stack[0]
    report.stack[:] = [frame for frame in report.stack if frame.filename != "<string>"]  # the kernel's
    code = (
        "syntax"
        if early and isinstance(failure, SyntaxError)
        else "memory"
        if isinstance(failure, MemoryError)
        else "exception"
    )
    return {
        "code": code,
        "name": type(failure).__name__,
        "message": str(report)[:MAX_TEXT],
        "stack": "".join(report.format())[-MAX_TEXT:],
    }
