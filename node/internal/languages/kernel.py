"""The script of "python3 -c" in a microVM.

It gives cells to IPython, and speaks the protocol of sandbox.Interpreter in place of Jupyter's.
"""

import sys

del sys.path[0]  # until the imports are done, lest a file in the workspace stand in for one

import asyncio
import base64
import contextlib
import io
import itertools
import json
import os
import random
import signal
import site
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from pycell import MAX_TEXT, as_json, describe, flush, given
from traitlets.config import Config

Bundle = dict[str, Any]  # the forms of one thing, by media type

MAX_ARRAY = 4_000_000  # the JSON of a larger one could not fit a result, and might not fit memory
FONT_CACHE = "/var/cache/matplotlib"


class Cell:
    """What the one in progress has made."""

    interruptible = False

    def __init__(self) -> None:
        # Each has an ID if it can be updated, which is RESULT for the last expression's.
        self.displays: list[tuple[object, Bundle]] = []
        self.failures: list[BaseException] = []


RESULT = object()
cell = Cell()


class Hook(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: Bundle, md_dict: object = None) -> None:
        cell.displays.append((RESULT, format_dict))

    def finish_displayhook(self) -> None:
        self._is_active = False


class Publisher(DisplayPublisher):
    def publish(
        self, data: Bundle, *_: object, transient: Bundle | None = None, update: bool = False, **__: object
    ) -> None:
        name = (transient or {}).get("display_id")
        if update and any(other == name for other, _ in cell.displays):
            cell.displays = [(other, data if other == name else shown) for other, shown in cell.displays]
        else:
            cell.displays.append((name, data))

    def clear_output(self, wait: bool = False) -> None:
        cell.displays.clear()


class Compiler(CachingCompiler):
    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        return f"cell-{number}.py"


class Shell(InteractiveShell):
    def transform_cell(self, raw_cell: str) -> str:
        """Puts back the blank lines that IPython takes from the start, so that errors name the cell's own lines."""
        blank = list(itertools.takewhile(str.isspace, raw_cell.splitlines(keepends=True)))
        return "\n" * len(blank) + str(super().transform_cell(raw_cell))

    def showtraceback(self, exc_tuple: Any = None, *_: object, **__: object) -> None:
        if failure := (exc_tuple or sys.exc_info())[1]:
            cell.failures.append(failure)

    def showsyntaxerror(self, *_: object, **__: object) -> None:
        self.showtraceback()

    def showindentationerror(self) -> None:
        self.showtraceback()

    def enable_gui(self, gui: object = None) -> None:
        """There is no screen, and %matplotlib inline needs none."""

    def ask_exit(self) -> None:
        raise SystemExit

    def system(self, cmd: str) -> None:
        """IPython's own uses a terminal, which would join the two streams and change line ends."""
        flush()
        self.user_ns["_exit_code"] = subprocess.call(["bash", "-c", self.var_expand(cmd, depth=1)])


def interrupt(*_: object) -> None:
    if cell.interruptible:
        raise KeyboardInterrupt


def plain(value: Any) -> Any:
    """Turns numpy's numbers and arrays into Python's, for JSON."""
    if type(value).__module__ != "numpy" or value.size > MAX_ARRAY:
        raise TypeError
    return value.tolist()


def outputs() -> Iterator[dict[str, object]]:
    for number, (name, bundle) in enumerate(cell.displays, 1):
        text = str(bundle.get("text/plain", ""))[:MAX_TEXT]
        rich = {kind: data for kind, data in bundle.items() if kind != "text/plain"}
        for kind, data in (rich or ({} if name is RESULT else bundle)).items():
            if isinstance(data, bytes):
                data = base64.b64encode(data).decode()
            elif not isinstance(data, str) or kind.endswith("json"):
                data = as_json(data, plain) or "null"
            elif kind in ("image/png", "image/jpeg", "image/gif", "application/pdf"):
                data = "".join(data.split())  # which IPython has encoded, in lines
            yield {"mimeType": kind, "data": data, "text": text, "display": 0 if name is RESULT else number}


def evaluate(run: dict[str, Any], limit: int) -> tuple[dict[str, object], str]:
    """Returns a cell's outcome, and its result as JSON."""
    signal.signal(signal.SIGINT, interrupt)
    count, result, early = shell.execution_count, None, False
    try:
        with given(run, shell.user_ns):
            try:
                cell.interruptible = True
                done = shell.run_cell(run["code"].removeprefix("\ufeff"), store_history=True)
                failure, early = done.error_before_exec or done.error_in_exec, done.error_before_exec is not None
                result = as_json(done.result, plain)
            finally:
                cell.interruptible = False
    except BaseException as error:
        failure = error
    if isinstance(failure, KeyboardInterrupt):
        with contextlib.suppress(Exception):  # or the next cell that awaits would go on with this one
            for task in asyncio.all_tasks(asyncio.get_event_loop_policy().get_event_loop()):
                task.cancel()
    for other in cell.failures:
        if other is not failure:
            print(describe(other)["stack"], file=sys.stderr)

    text = next((str(bundle.get("text/plain", "")) for name, bundle in cell.displays if name is RESULT), "")
    result = result or json.dumps(text or None)
    outcome: dict[str, object] = {"executionCount": count, "text": text[:MAX_TEXT]}
    if len(result) > limit:
        result, outcome["truncated"] = json.dumps(text[:MAX_TEXT]), True
    if failure and not (isinstance(failure, SystemExit) and not failure.code):
        outcome["error"] = describe(failure, early)
    outcome["outputs"] = kept = []
    for output in outputs():
        if (size := len(json.dumps(output))) <= limit:
            limit -= size
            kept.append(output)
        else:
            outcome["truncated"] = True
    return outcome, result


def begin(run: dict[str, Any]) -> None:
    """Makes this process the sandbox's own. Until now it may have been in a snapshot that many start from."""
    random.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    sys.path.insert(0, "")
    if (own := site.getusersitepackages()) not in sys.path:  # as it is not until pip has made it
        sys.path.insert(
            next((i for i, entry in enumerate(sys.path) if entry.endswith("-packages")), len(sys.path)), own
        )
    with contextlib.suppress(OSError):
        os.chdir(os.path.join("/workspace", run.get("cwd", "")))


def serve() -> None:
    global cell
    own, answers = os.getpid(), [open(os.dup(fd), "wb") for fd in (1, 2)]
    os.set_inheritable(3, False)
    for number, line in enumerate(open(3, "rb")):
        request, cell, before = json.loads(line), Cell(), sum(os.times()[:4])
        outcome: dict[str, object] = {}
        result = ""
        if number == 0:
            exec(request.get("setup", ""), {})
        else:
            if number == 1:
                begin(request["run"])
            outcome, result = evaluate(request["run"], request["maxResult"])
        flush()
        if os.getpid() != own:  # a cell has forked
            os._exit(0)
        outcome["cpuMs"] = 1000 * (sum(os.times()[:4]) - before)
        for stream, answer in zip(answers, (f"{json.dumps(outcome)}\n{result}", "")):
            stream.write((request["mark"] + answer + request["mark"]).encode())
            stream.flush()


signal.signal(signal.SIGINT, interrupt)
os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
if os.access(FONT_CACHE, os.W_OK):
    os.environ["MPLCONFIGDIR"] = FONT_CACHE
assert isinstance(sys.stdout, io.TextIOWrapper)
sys.stdout.reconfigure(line_buffering=True)
warnings.filterwarnings("ignore", "To exit: use")
settings = Config(
    {
        "HistoryManager": {"enabled": False},
        "InteractiveShell": {"colors": "NoColor", "display_page": True, "cache_size": 20},
    }
)
shell = Shell.instance(
    config=settings,
    ipython_dir=tempfile.mkdtemp(prefix="ipython-"),
    displayhook_class=Hook,
    display_pub_class=Publisher,
    compiler_class=Compiler,
)
serve()
