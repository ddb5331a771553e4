"""A handle on one sandbox."""

import re
from collections.abc import AsyncGenerator, Sequence
from typing import Any, Literal, TypeVar, Unpack

from .._codec import dump, load, segment
from .._generated import wire
from .._generated.wire import ExecResult, Result, SandboxInfo
from .._nodes import Request
from .._output import Output
from ..errors import CommandError
from .files import AsyncFiles, AsyncWatcher
from .place import AsyncPlace
from .process import AsyncProcess
from .runs import AsyncJob, Bindings, Listener, command_fields
from .terminal import AsyncTerminal

T = TypeVar("T")


class AsyncSandbox:
    """It costs nothing. The first run, command, write or terminal creates the sandbox.

    With an `idempotency_key`, a run or a command goes on if its connection breaks, and its answer is fetched through
    another.
    """

    def __init__(self, name: str, place: AsyncPlace) -> None:
        self.name, self.files, self._place = name, AsyncFiles(place), place

    async def _call(
        self, method: str, path: str, json: Any = None, *, safe: bool = False, creates: bool = False
    ) -> Any:
        return await self._place.call(Request(method, path, json=json, safe=safe, creates=creates))

    async def _list(self, kind: type[T], what: str) -> list[T]:
        return [load(kind, item) for item in (await self._call("GET", "/" + what))[what]]

    async def run_code(
        self,
        code: str,
        *,
        bindings: Bindings = None,
        on_stdout: Listener = None,
        on_stderr: Listener = None,
        idempotency_key: str | None = None,
        **run: Unpack[wire.Run],
    ) -> Result:
        """Runs a cell, in JavaScript unless `language` says otherwise. If the code fails, the result has an `error`.

        `bindings` are what it finds in `env`: each a function, a dictionary of them, or True for one that the operator
        registered.
        """
        return await AsyncJob(
            self._place, Result, "/run", dump(wire.Run, run) | {"code": code}, idempotency_key, bindings
        ).outcome(on_stdout, on_stderr)

    def run_code_stream(
        self, code: str, *, bindings: Bindings = None, idempotency_key: str | None = None, **run: Unpack[wire.Run]
    ) -> AsyncGenerator[Output | Result, None]:
        """Gives output, and then one result, whose own `stdout` and `stderr` are empty."""
        return AsyncJob(
            self._place, Result, "/run", dump(wire.Run, run) | {"code": code}, idempotency_key, bindings
        ).stream()

    async def exec(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes = "",
        on_stdout: Listener = None,
        on_stderr: Listener = None,
        idempotency_key: str | None = None,
        **options: Unpack[wire.Exec],
    ) -> ExecResult:
        """Runs a line of bash, or a program with its arguments, in the sandbox's VM."""
        return await AsyncJob(
            self._place, ExecResult, "/exec", dump(wire.Exec, options) | command_fields(command, stdin), idempotency_key
        ).outcome(on_stdout, on_stderr)

    def exec_stream(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes = "",
        idempotency_key: str | None = None,
        **options: Unpack[wire.Exec],
    ) -> AsyncGenerator[Output | ExecResult, None]:
        """As run_code_stream. Closing it early kills the command."""
        return AsyncJob(
            self._place, ExecResult, "/exec", dump(wire.Exec, options) | command_fields(command, stdin), idempotency_key
        ).stream()

    async def interrupt(self, context: str = "main") -> None:
        """Cancels the runs in progress in a context. Python keeps its variables."""
        await self._call("POST", "/interrupt", {"context": context})

    async def list_contexts(self) -> list[wire.CodeContext]:
        return await self._list(wire.CodeContext, "contexts")

    async def delete_context(self, context: str) -> None:
        await self._call("DELETE", f"/contexts/{segment(context)}")

    async def start_process(
        self, command: str | Sequence[str], *, stdin: str | bytes = "", **options: Unpack[wire.ProcessRequest]
    ) -> AsyncProcess:
        info = await self._call(
            "POST", "/processes", dump(wire.ProcessRequest, options) | command_fields(command, stdin), creates=True
        )
        return AsyncProcess(self._place, info["id"], info["pid"])

    async def get_process(self, id: str) -> AsyncProcess:
        return AsyncProcess(self._place, id, (await self._call("GET", f"/processes/{segment(id)}"))["pid"])

    async def list_processes(self) -> list[wire.ProcessInfo]:
        return await self._list(wire.ProcessInfo, "processes")

    async def watch(self, path: str = ".") -> AsyncWatcher:
        """Returns once it is watching, so no later change is missed."""
        request = Request("GET", "/watch", {"path": path})
        return AsyncWatcher(self._place, request, await self._place.open(request))

    async def git_checkout(
        self, url: str, *, branch: str = "", dir: str = "", depth: int = 0, **options: Unpack[wire.Exec]
    ) -> str:
        """Clones a repository, which the sandbox's network must allow, and returns its directory. That has its name by
        default.
        """
        dir = dir or re.split("[/:]", url.rstrip("/"))[-1].removesuffix(".git")
        flags = [f"--{name}={value}" for name, value in (("branch", branch), ("depth", depth)) if value]
        options["env"] = {"GIT_TERMINAL_PROMPT": "0"} | options.get("env", {})
        result = await self.exec(["git", "clone", "--quiet", *flags, "--", url, dir], **options)
        if result.exit_code != 0:
            ending = "timed out" if result.timed_out else f"exited with {result.exit_code}"
            error = CommandError(f"git clone {ending}: {result.stderr.strip()[-2000:]}", "command_failed")
            error.result = result
            raise error
        return dir

    async def expose_port(self, port: int, *, public: bool = False) -> wire.Port:
        """Gives a port a preview URL, which has a token unless it is public."""
        return load(wire.Port, await self._call("PUT", f"/ports/{port:d}", {"public": public}, safe=True, creates=True))

    async def unexpose_port(self, port: int) -> None:
        await self._call("DELETE", f"/ports/{port:d}", safe=True)

    async def list_ports(self) -> list[wire.Port]:
        return await self._list(wire.Port, "ports")

    async def terminal(
        self,
        session: str = "main",
        *,
        mode: Literal["control", "watch"] = "control",
        **start: Unpack[wire.TerminalRequest],
    ) -> AsyncTerminal:
        """Attaches to a session, and first starts it unless it is running or only to be watched."""
        mode = "watch" if session == "activity" else mode
        if mode != "watch":
            await self._call("PUT", f"/terminals/{segment(session)}", dump(wire.TerminalRequest, start), creates=True)
        terminal = AsyncTerminal(
            self._place, {"session": session, "mode": mode} | {key: start.get(key) for key in ("shell", "cols", "rows")}
        )
        await terminal._attach()
        return terminal

    async def create_ticket(self, **options: Unpack[wire.TicketRequest]) -> wire.Ticket:
        """Makes a ticket, with which a page attaches to one session."""
        return load(wire.Ticket, await self._call("POST", "/tickets", dump(wire.TicketRequest, options), safe=True))

    async def snapshot(self, label: str = "") -> wire.Snapshot:
        """Saves the files and the processes."""
        return load(wire.Snapshot, await self._call("POST", "/snapshots", {"label": label}))

    async def list_snapshots(self) -> list[wire.Snapshot]:
        return await self._list(wire.Snapshot, "snapshots")

    async def restore(self, id: str) -> SandboxInfo:
        return load(SandboxInfo, await self._call("POST", f"/snapshots/{segment(id)}/restore"))

    async def delete_snapshot(self, id: str) -> None:
        await self._call("DELETE", f"/snapshots/{segment(id)}")

    async def fork(self, name: str) -> "AsyncSandbox":
        """Makes a sandbox with the same spec, files and processes. Its handle never creates it again."""
        await self._call("POST", "/fork", {"name": name})
        return AsyncSandbox(name, AsyncPlace(self._place.cluster, name, {}, existing=True))

    async def create(self) -> SandboxInfo:
        """Creates it now, unless it exists, and applies its spec."""
        return load(SandboxInfo, await self._place.apply())

    async def info(self) -> SandboxInfo:
        """Describes it, without waking it."""
        return load(SandboxInfo, await self._call("GET", ""))

    async def update(self, **changes: Unpack[wire.SpecPatch]) -> SandboxInfo:
        """Merges changes into its spec. None removes a key of `env` or `labels`."""
        return load(SandboxInfo, await self._call("PATCH", "", dump(wire.SpecPatch, changes)))

    async def set_network(self, **network: Unpack[wire.Network]) -> SandboxInfo:
        """Replaces what it may reach, for open connections too."""
        return await self.update(network=network)

    async def sleep(self) -> SandboxInfo:
        return load(SandboxInfo, await self._call("POST", "/sleep"))

    async def restart(self, *, reset_system: bool = False) -> SandboxInfo:
        """Ends its runs, variables and processes."""
        return load(SandboxInfo, await self._call("POST", "/restart", {"resetSystem": reset_system}))

    async def commit(self) -> SandboxInfo:
        """Makes background writes durable now."""
        return load(SandboxInfo, await self._call("POST", "/commit", safe=True))

    async def destroy(self) -> None:
        """Deletes it, with its files and snapshots."""
        await self._call("DELETE", "", safe=True)
